// What a .cu file needs to compile with g++ instead of nvcc. driver.cpp runs the result.
#pragma once

#include <math.h>
#include <stdint.h>
#include <stdio.h>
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
#define __syncwarp(...) emulator::warp_barrier(__LINE__ __VA_OPT__(,) __VA_ARGS__)
#define __threadfence emulator::fence
// The quick functions are as exact as the others here.
#define __expf expf
#define __logf logf
#define __powf powf
#define __sinf sinf
#define __cosf cosf
#define __fmaf_rn fmaf
#define __popc __builtin_popcount

namespace emulator {

constexpr int WARP = 32;
constexpr int MOST_THREADS = 1024;
constexpr int POISON = 0xff;  // repeated, it is NaN in every float type
constexpr uint64_t ABSENT = ~0ull;  // what a lane gives that takes no part in a shuffle

void barrier(int line);
void warp_barrier(int line, unsigned lanes = ~0u);
void fence();
void fail(const char* why);
void atomic(const void* address, size_t bytes);
int lane();
uint64_t exchange(unsigned lanes, uint64_t offer, int source);

// Only one thread runs at a time.
template <class T, class Update>
__attribute__((no_sanitize("thread"))) T update(T* address, Update next) {
    atomic(address, sizeof(T));
    T old = *address;
    *address = next(old);
    return old;
}

// A lane keeps its own if the source lies beyond its group of `width` lanes.
template <class T>
T shuffle(unsigned lanes, T x, int source, int width) {
    uint64_t bits = 0;
    memcpy(&bits, &x, sizeof(T));
    bits = exchange(lanes, bits, source >= 0 && source / width == lane() / width ? source : lane());
    memcpy(&x, &bits, sizeof(T));
    return x;
}

}  // namespace emulator

constexpr int warpSize = emulator::WARP;

#define SHUFFLE(name, source)                                       \
    template <class T>                                              \
    T name(unsigned lanes, T x, int n, int width = warpSize) {      \
        int lane = emulator::lane();                                \
        return emulator::shuffle(lanes, x, source, width);          \
    }

SHUFFLE(__shfl_sync, lane / width * width + (n & (width - 1)))
SHUFFLE(__shfl_down_sync, lane + n)
SHUFFLE(__shfl_up_sync, lane - n)
SHUFFLE(__shfl_xor_sync, lane ^ n)

inline unsigned __ballot_sync(unsigned lanes, bool vote) {
    unsigned votes = 0;
    for (int source = 0; source < warpSize; source++) {
        votes |= unsigned(emulator::exchange(lanes, vote, source) == 1) << source;
    }
    return votes;
}

inline bool __any_sync(unsigned lanes, bool vote) {
    return __ballot_sync(lanes, vote);
}

inline bool __all_sync(unsigned lanes, bool vote) {
    return !__ballot_sync(lanes, !vote);
}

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

#define ATOMIC(name, result)                                                       \
    template <class T, class U>                                                    \
    T name(T* address, U operand) {                                                \
        return emulator::update(address, [x = T(operand)](T old) { return result; }); \
    }

ATOMIC(atomicAdd, old + x)
ATOMIC(atomicInc, old >= x ? 0 : old + 1)
ATOMIC(atomicMax, max(old, x))
ATOMIC(atomicMin, min(old, x))
ATOMIC(atomicExch, x)

inline float __fdividef(float a, float b) {
    return a / b;
}

inline float rsqrtf(float x) {
    return 1 / sqrtf(x);
}

// So that reading them is no access to be checked.
#ifndef CONSTANT_IN_A_THREAD
#define CONSTANT_IN_A_THREAD const
#endif
extern CONSTANT_IN_A_THREAD dim3 threadIdx, blockIdx, blockDim, gridDim;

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

namespace emulator {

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
    char* image_start;
    char* shared_start;
    char* shared_end;
};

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
constexpr Kernel describe(void (*)(Parameters...), char* image_start, char* shared_start, char* shared_end) {
    using Own = Signature<Parameters...>;
    auto run = [](const char* arguments) {
        Own::template call<KERNEL>(arguments, std::index_sequence_for<Parameters...>());
    };
    return {run, Own::end_of(sizeof...(Parameters)), image_start, shared_start, shared_end};
}

}  // namespace emulator

extern "C" __attribute__((visibility("hidden"))) char __ehdr_start[], __bss_start[], _end[];

#define EMULATE_FOR(...) \
    extern "C" __attribute__((visibility("default"))) const emulator::Target emulator_target = {__VA_ARGS__};

#define EMULATE(name)                                                                          \
    extern "C" __attribute__((visibility("default"))) const emulator::Kernel emulated_##name = \
        emulator::describe<name>(name, __ehdr_start, __bss_start, _end);
