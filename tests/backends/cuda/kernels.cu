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

#include <cuda_runtime.h>

__global__ void unused_read(const float* x, float* y, int count) {
    volatile float v = x[own_index()];
    if (own_index() < count) {
        y[own_index()] = -x[own_index()];
    }
}

__global__ void far_read(const float* x, float* y, int count) {
    if (own_index() < count) {
        y[own_index()] = -x[own_index() + 1000000000];
    }
}

__global__ void clear(float* y, int count) {
    if (own_index() < count) {
        y[own_index()] = 0;
    }
}

// Each blockIdx.y adds a share.
__global__ void plain_shares(const float* x, float* y, int count) {
    if (own_index() < count) {
        y[own_index()] += -0.5f * x[own_index()];
    }
}

__global__ void atomic_shares(const float* x, float* y, int count) {
    const float shares[] = {0.1f, 0.2f, 0.7f};
    if (own_index() < count) {
        atomicAdd(y + own_index(), -shares[blockIdx.y] * x[own_index()]);
    }
}

// Each element travels to other lanes and back.
__global__ void shuffled(const float* x, float* y, int count) {
    int lane = threadIdx.x % warpSize;
    float own = own_index() < count ? x[own_index()] : 0;
    float back = __shfl_xor_sync(~0u, __shfl_sync(~0u, own, 31 - lane), 31);
    float moved = __shfl_up_sync(~0u, __shfl_down_sync(~0u, back, 1, 8), 1, 8);
    unsigned inside = __ballot_sync(~0u, own_index() < count);
    if (inside >> lane & 1) {
        y[own_index()] = -__shfl_sync(inside, lane % 8 ? moved : back, lane) * __expf(0);
    }
}

__global__ void strided(const float* x, float* y, int count) {
    int i = threadIdx.x % 32 * 2 + threadIdx.x / 32;
    y[i] = -x[i];
}
