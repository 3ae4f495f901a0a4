// Exercise 16: the sum of each row of x [rows][length]. A block of THREADS threads takes one row.

constexpr int THREADS = 256;
constexpr int WARP = 32;
constexpr unsigned ALL_LANES = 0xffffffff;

// All the lanes of a warp call this together. Lane 0 gets the sum of their values.
__device__ float warp_sum(float value) {
    // __shfl_down_sync(ALL_LANES, value, gap) gives the value of the lane that is `gap` further on.
    // BEGIN SOLUTION
    for (int gap = WARP / 2; gap > 0; gap /= 2) {
        value += __shfl_down_sync(ALL_LANES, value, gap);
    }
    // END SOLUTION
    return value;
}

__global__ void sum_rows(const float* x, float* y, int length) {
    __shared__ float of_warps[THREADS / WARP];
    // Each thread adds up a share of the row, then each warp its threads, and then one warp the warps.
    // BEGIN SOLUTION
    float total = 0;
    for (int i = threadIdx.x; i < length; i += THREADS) {
        total += x[blockIdx.x * length + i];
    }
    total = warp_sum(total);
    if (threadIdx.x % WARP == 0) {
        of_warps[threadIdx.x / WARP] = total;
    }
    __syncthreads();
    if (threadIdx.x < WARP) {
        total = warp_sum(threadIdx.x < THREADS / WARP ? of_warps[threadIdx.x] : 0);
    }
    if (threadIdx.x == 0) {
        y[blockIdx.x] = total;
    }
    // END SOLUTION
}
