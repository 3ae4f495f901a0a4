// What a .cu file needs to compile with g++ instead of nvcc. driver.cpp runs the result.
#pragma once

#include <math.h>
#include <stdint.h>
#include <string.h>

#include <utility>

#define __global__
#define __device__
#define __host__
#define __grid_constant__
#define __launch_bounds__(...)
#define __forceinline__ inline
#define __align__(bytes) __attribute__((aligned(bytes)))
// Blocks run one after another, so one copy serves them all. Nothing else lands in .bss, which a launch poisons.
#define __shared__ static
#define __syncthreads() emulator::barrier(__LINE__)
#define __syncwarp() emulator::warp_barrier(__LINE__)

struct dim3 {
    unsigned x, y, z;
};

struct alignas(16) float4 {
    float x, y, z, w;
};

struct alignas(8) float2 {
    float x, y;
};

inline float4 make_float4(float x, float y, float z, float w) {
    return {x, y, z, w};
}

template <class A, class B>
auto min(A a, B b) {
    return b < a || a != a ? b : a;
}

template <class A, class B>
auto max(A a, B b) {
    return b > a || a != a ? b : a;
}

template <class T>
T __ldg(const T* address) {
    return *address;
}

// Only one thread runs at a time.
template <class T>
T atomicAdd(T* address, T x) {
    return std::exchange(*address, *address + x);
}

inline unsigned atomicInc(unsigned* address, unsigned highest) {
    return std::exchange(*address, *address >= highest ? 0 : *address + 1);
}

inline void __threadfence() {}

inline float rsqrtf(float x) {
    return 1 / sqrtf(x);
}

extern dim3 threadIdx, blockIdx, blockDim, gridDim;

inline unsigned __umulhi(unsigned a, unsigned b) {
    return uint64_t(a) * b >> 32;
}

inline float __fmul_rn(float a, float b) {
    return a * b;
}

inline double __dmul_rn(double a, double b) {
    return a * b;
}

inline int __dp4a(int a, int b, int sum) {
    for (int shift = 0; shift < 32; shift += 8) {
        sum += int8_t(a >> shift) * int8_t(b >> shift);
    }
    return sum;
}

inline int atomicMax(int* address, int x) {
    return std::exchange(*address, x > *address ? x : *address);
}

namespace emulator {

constexpr int MOST_THREADS = 1024;
constexpr int POISON = 0xff;  // repeated, it is NaN in every float type

void barrier(int line);
void warp_barrier(int line);
void fail(const char* why);

// What a module was compiled with, and for.
struct Target {
    int toolkit;
    int capability;
    bool is_ptx;
};

// What the driver finds under the name emulated_<kernel>.
struct Kernel {
    void (*run_thread)(const char* arguments);
    size_t argument_bytes;
    char* shared_start;
    char* shared_end;
};

// Gives what went wrong, or null.
const char* run(const Kernel& kernel, dim3 grid, dim3 block, const char* arguments, bool backwards);

// Reads the arguments as CUDA packs them: in order, each at its own alignment.
template <class... Parameters>
struct Signature {
    static constexpr size_t end_of(size_t count) {
        size_t sizes[] = {sizeof(Parameters)..., 0};
        size_t alignments[] = {alignof(Parameters)..., 0};
        size_t end = 0;
        for (size_t index = 0; index < count; index++) {
            end += -end % alignments[index] + sizes[index];
        }
        return end;
    }

    template <auto KERNEL, size_t... INDEX>
    static void call(const char* arguments, std::index_sequence<INDEX...>) {
        KERNEL(*reinterpret_cast<const Parameters*>(arguments + end_of(INDEX + 1) - sizeof(Parameters))...);
    }
};

template <auto KERNEL, class... Parameters>
constexpr Kernel describe(void (*)(Parameters...), char* shared_start, char* shared_end) {
    using Own = Signature<Parameters...>;
    auto run = [](const char* arguments) {
        Own::template call<KERNEL>(arguments, std::index_sequence_for<Parameters...>());
    };
    return {run, Own::end_of(sizeof...(Parameters)), shared_start, shared_end};
}

}  // namespace emulator

extern "C" __attribute__((visibility("hidden"))) char __bss_start[], _end[];

#define EMULATE_FOR(...) \
    extern "C" __attribute__((visibility("default"))) const emulator::Target emulator_target = {__VA_ARGS__};

#define EMULATE(name)                                                                          \
    extern "C" __attribute__((visibility("default"))) const emulator::Kernel emulated_##name = \
        emulator::describe<name>(name, __bss_start, _end);
