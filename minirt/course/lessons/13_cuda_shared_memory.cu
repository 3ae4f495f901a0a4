// Exercise 13: C[m, n] = A[m, k] @ B[k, n] + bias. A block of TILE x TILE threads makes one tile of C.

constexpr int TILE = 16;

__global__ void matmul(const float* a, const float* b, const float* bias, float* c, int m, int k, int n) {
    __shared__ float from_a[TILE][TILE], from_b[TILE][TILE];
    int i = threadIdx.y, j = threadIdx.x, row = blockIdx.x * TILE + i, column = blockIdx.y * TILE + j;
    float total = 0;
    for (int start = 0; start < k; start += TILE) {
        // Each thread fetches one element of A and one of B, or a zero beyond their edges. Then each adds TILE products.
        // That takes two barriers, and all threads must reach them, also those with no output of their own.
        // BEGIN SOLUTION
        from_a[i][j] = row < m && start + j < k ? a[row * k + start + j] : 0;
        from_b[i][j] = start + i < k && column < n ? b[(start + i) * n + column] : 0;
        __syncthreads();
        for (int step = 0; step < TILE; step++) {
            total += from_a[i][step] * from_b[step][j];
        }
        __syncthreads();
        // END SOLUTION
    }
    if (row < m && column < n) {
        c[row * n + column] = total + (bias ? bias[column] : 0);
    }
}
