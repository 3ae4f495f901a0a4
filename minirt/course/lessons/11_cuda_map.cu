// Exercise 11: ReLU, with a thread for each element. The grid has as many blocks of 256 threads as that takes.

__global__ void relu(const float* x, float* y, int count) {
    // Find this thread's element from blockIdx, blockDim and threadIdx. The last block has threads to spare.
    // A NaN must stay one, which fmaxf does not see to.
    // BEGIN SOLUTION
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < count) {
        float value = x[i];
        y[i] = value < 0 ? 0 : value;
    }
    // END SOLUTION
}
