// Kernels as a user would write them, some with planted bugs. Each takes (x, y, count) unless it says otherwise.
// __global__ void in_a_comment(int n)

__device__ int own_index() {
    return blockIdx.x * blockDim.x + threadIdx.x;
}

extern "C" __global__ void __launch_bounds__(64)
leaky_relu(const float* __restrict__ x, bool unused, double alpha, float* y, const float* absent, long long count) {
    int i = own_index();
    if (i < count && !absent) {
        y[i] = x[i] < 0 ? alpha * x[i] : x[i];
    }
}

// These two pass each element through the shared memory of the next thread.
__global__ void with_barrier(const float* x, float* y, int count) {
    __shared__ float held[64];
    int next = (threadIdx.x + 1) % 64;
    int i = blockIdx.x * 64 + next;
    held[next] = i < count ? -x[i] : 0;
    __syncthreads();
    if (own_index() < count) {
        y[own_index()] = held[threadIdx.x];
    }
}

__global__ void without_barrier(const float* x, float* y, int count) {
    __shared__ float held[64];
    int next = (threadIdx.x + 1) % 64;
    int i = blockIdx.x * 64 + next;
    held[next] = i < count ? -x[i] : 0;
    if (own_index() < count) {
        y[own_index()] = held[threadIdx.x];
    }
}

__global__ void past_the_end(const float* x, float* y, int count) {
    if (own_index() <= count) {
        y[own_index()] = -x[own_index()];
    }
}

__global__ void divergent(const float* x, float* y, int count) {
    if (own_index() < count) {
        __syncthreads();
        y[own_index()] = -x[own_index()];
    }
}

__global__ void misaligned(const float* x, float* y, int count) {
    float4 four = *reinterpret_cast<const float4*>(x + own_index() % 2);
    if (own_index() < count) {
        y[own_index()] = four.x == 12345 ? 0 : -x[own_index()];
    }
}

__global__ void beyond_shared(const float* x, float* y, int count) {
    __shared__ float held[32];
    if (own_index() < count) {
        held[threadIdx.x] = -x[own_index()];
        y[own_index()] = held[threadIdx.x];
    }
}
