// Exercise 14: the product of lesson 13 with EACH x EACH outputs for a thread. A block makes TILE x TILE of them.

constexpr int SIDE = 16;  // a block has SIDE x SIDE threads
constexpr int EACH = 4;
constexpr int TILE = SIDE * EACH;

__global__ void matmul(const float* a, const float* b, const float* bias, float* c, int m, int k, int n) {
    __shared__ float from_a[TILE][SIDE], from_b[SIDE][TILE];
    // This thread's outputs are in the tile's rows i, i + SIDE and so on, and in its columns j, j + SIDE and so on.
    int i = threadIdx.y, j = threadIdx.x, top = blockIdx.x * TILE, left = blockIdx.y * TILE;
    float sums[EACH][EACH] = {};
    for (int start = 0; start < k; start += SIDE) {
        // Each thread fetches EACH elements of A and as many of B, or zeros beyond their edges.
        // BEGIN SOLUTION
        for (int part = 0; part < EACH; part++) {
            int row = top + i + part * SIDE, column = left + j + part * SIDE;
            from_a[row - top][j] = row < m && start + j < k ? a[row * k + start + j] : 0;
            from_b[i][column - left] = start + i < k && column < n ? b[(start + i) * n + column] : 0;
        }
        // END SOLUTION
        __syncthreads();
        for (int step = 0; step < SIDE; step++) {
            float column_of_a[EACH], row_of_b[EACH];
            // Read this step's factors from shared memory into those two. Then add all their products to the sums.
            // BEGIN SOLUTION
            for (int part = 0; part < EACH; part++) {
                column_of_a[part] = from_a[i + part * SIDE][step];
                row_of_b[part] = from_b[step][j + part * SIDE];
            }
            for (int down = 0; down < EACH; down++) {
                for (int across = 0; across < EACH; across++) {
                    sums[down][across] += column_of_a[down] * row_of_b[across];
                }
            }
            // END SOLUTION
        }
        __syncthreads();
    }
    for (int down = 0; down < EACH; down++) {
        for (int across = 0; across < EACH; across++) {
            int row = top + i + down * SIDE, column = left + j + across * SIDE;
            if (row < m && column < n) {
                c[row * n + column] = sums[down][across] + (bias ? bias[column] : 0);
            }
        }
    }
}
