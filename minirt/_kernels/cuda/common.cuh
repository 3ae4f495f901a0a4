// What every kernel shares: element types, vectors, and how a thread finds its element.
//
// Every tensor is seen as five axes [n][d][h][w][c] with any strides, which count elements. A stride of 0 broadcasts.
// So one kernel reads a dense image, some channels of a larger one, or a channels-first one, and a tensor of another
// rank just has axes of size 1. Indices are 32 bits wide: the host refuses a tensor that needs more.
//
// A KERNEL is a function template, for whose instances the host writes the __global__ functions. It reads the
// parameters from these files, and the structs among them, which therefore hold only plain fields. A kernel that starts
// with `Position at` has a thread for each position: see `at_own_position`.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#define DEVICE __device__ __forceinline__
#define KERNEL DEVICE

// Element types go by their NumPy names.
using float16 = __half;
using bfloat16 = __nv_bfloat16;
using float32 = float;
using float64 = double;
using int8 = signed char;
using int16 = short;
using int32 = int;
using int64 = long long;
using uint8 = unsigned char;
using uint16 = unsigned short;
using uint32 = unsigned;
using uint64 = unsigned long long;

template <class A, class B> constexpr bool is_same = false;
template <class A> constexpr bool is_same<A, A> = true;
template <class T> constexpr bool is_float = is_same<T, float32> || is_same<T, float64>;

// The type that arithmetic on T is done in. The 16-bit floats are only for storage.
template <class T> struct Widened { using Type = T; };
template <> struct Widened<float16> { using Type = float32; };
template <> struct Widened<bfloat16> { using Type = float32; };
template <class T> using Wide = typename Widened<T>::Type;

template <class To, class From>
DEVICE To convert(From x) {
    if constexpr (is_same<To, From>) {
        return x;
    } else if constexpr (is_same<From, float16>) {
        return convert<To>(__half2float(x));
    } else if constexpr (is_same<From, bfloat16>) {
        return convert<To>(__bfloat162float(x));
    } else if constexpr (is_same<To, float16>) {
        return is_same<From, float32> ? __float2half(float32(x)) : __double2half(float64(x));
    } else if constexpr (is_same<To, bfloat16>) {
        return __float2bfloat16(float32(x));
    } else if constexpr (is_float<From> && !is_float<To> && !is_same<To, bool> && !is_same<To, uint64>) {
        return To(int64(x));  // wraps to a narrow type, where the GPU's own conversion would saturate
    } else {
        return To(x);
    }
}

// N neighbouring channels, aligned so that one instruction moves them.
template <class T, int N>
struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Vector {
    T lanes[N];

    DEVICE T& operator[](int lane) {
        return lanes[lane];
    }

    DEVICE const T& operator[](int lane) const {
        return lanes[lane];
    }
};

// A vector with `function` of the others in each lane. The loop is unrolled, so all of them stay in registers.
template <int N, class Function, class... T>
DEVICE auto each_lane(Function function, const Vector<T, N>&... vectors) {
    Vector<decltype(function(vectors[0]...)), N> result;
#pragma unroll
    for (int lane = 0; lane < N; lane++) {
        result[lane] = function(vectors[lane]...);
    }
    return result;
}

template <int N, class T>
DEVICE Vector<T, N> splat(T x) {
    return each_lane<N>([x] { return x; });
}

template <class To, class From, int N>
DEVICE Vector<To, N> convert_lanes(const Vector<From, N>& x) {
    return each_lane([](From lane) { return convert<To>(lane); }, x);
}

template <class T, int N>
DEVICE void accumulate(Vector<T, N>& sum, const Vector<T, N>& x, const Vector<T, N>& w) {
    sum = each_lane([](T sum, T x, T w) { return sum + x * w; }, sum, x, w);
}

template <int N, class T>
DEVICE Vector<T, N> load_vector(const T* address) {
    return *reinterpret_cast<const Vector<T, N>*>(address);
}

template <int N, class T>
DEVICE void store_vector(T* address, const Vector<T, N>& x) {
    *reinterpret_cast<Vector<T, N>*>(address) = x;
}

// A number of whichever type the kernel computes in.
struct Scalar {
    uint64 bits;
};

template <class T>
DEVICE T value_of(Scalar scalar) {
    T value;
    memcpy(&value, &scalar.bits, sizeof(T));
    return value;
}

// A GPU has no integer division, so the host turns each divisor into a multiplication and a shift
// (Granlund and Montgomery's method). It is exact for 0 <= n < 2^31.
struct Divisor {
    int32 value;
    uint32 multiplier;
    uint32 shift;
};

DEVICE int operator/(int n, const Divisor& divisor) {
    return (__umulhi(n, divisor.multiplier) + n) >> divisor.shift;
}

// Takes the last digit, in base `divisor`, off `n`.
DEVICE int take_digit(int& n, const Divisor& divisor) {
    int quotient = n / divisor;
    int digit = n - quotient * divisor.value;
    n = quotient;
    return digit;
}

struct Position {
    int32 n;
    int32 d;
    int32 h;
    int32 w;
    int32 c;
};

// The positions that a launch covers, numbered in row-major order. `c` counts vectors.
struct Domain {
    int32 count;
    Divisor d;
    Divisor h;
    Divisor w;
    Divisor c;
};

template <int VECTOR = 1>
DEVICE Position position_in(const Domain& domain, int index) {
    Position at;
    at.c = take_digit(index, domain.c) * VECTOR;
    at.w = take_digit(index, domain.w);
    at.h = take_digit(index, domain.h);
    at.d = take_digit(index, domain.d);
    at.n = index;
    return at;
}

// As unsigned, a negative number is huge, so one comparison checks both ends.
DEVICE bool is_below(int index, int length) {
    return uint32(index) < uint32(length);
}

DEVICE int thread_index() {
    return blockIdx.x * blockDim.x + threadIdx.x;
}

// Gives each thread one position of a domain, with N channels. The last block may have threads to spare.
template <int N, auto kernel, class... Arguments>
DEVICE void at_own_position(const Domain& domain, const Arguments&... arguments) {
    if (thread_index() < domain.count) {
        kernel(position_in<N>(domain, thread_index()), arguments...);
    }
}

struct Tensor {
    void* data;
    int32 n;  // the strides
    int32 d;
    int32 h;
    int32 w;
    int32 c;
};

DEVICE int offset_of(const Tensor& tensor, const Position& at) {
    return at.n * tensor.n + at.d * tensor.d + at.h * tensor.h + at.w * tensor.w + at.c * tensor.c;
}

template <class T>
DEVICE T* address_of(const Tensor& tensor, const Position& at) {
    return static_cast<T*>(tensor.data) + offset_of(tensor, at);
}

// N channels from `at` on, as type To. The host asks for N > 1 only where they are adjacent and aligned.
template <class To, class T, int N>
DEVICE Vector<To, N> load(const Tensor& tensor, const Position& at) {
    if constexpr (is_same<T, bool>) {  // NumPy takes any byte but 0 for true, and C++ only 1
        return convert_lanes<To>(convert_lanes<bool>(load_vector<N>(address_of<uint8>(tensor, at))));
    } else {
        return convert_lanes<To>(load_vector<N>(address_of<T>(tensor, at)));
    }
}

// The same for a tensor whose channels may all be one element.
template <class To, class T, int N>
DEVICE Vector<To, N> load_broadcast(const Tensor& tensor, const Position& at) {
    if (N > 1 && tensor.c == 0) {
        return splat<N>(load<To, T, 1>(tensor, at)[0]);
    }
    return load<To, T, N>(tensor, at);
}

// A long sum with few results cannot fill the GPU. So it is cut into slices, one for each blockIdx.y. Every block
// writes its partial results, and the last one to arrive adds them all up, always in the same order. That takes no
// second launch, and unlike atomic sums it gives the same bits on every run.
struct Slices {
    int32 length;  // of each
    void* partials;
    uint32* arrivals;  // for each blockIdx.x. The last arrival sets it back to 0
};

// Every thread of the block must call this, after it has written its partial results.
DEVICE bool is_last_slice(const Slices& slices) {
    __shared__ bool is_last;
    __threadfence();  // whoever sees the new count also sees the partial results
    __syncthreads();
    if (threadIdx.x == 0) {
        is_last = atomicInc(slices.arrivals + blockIdx.x, gridDim.y - 1) == gridDim.y - 1;
    }
    __syncthreads();
    __threadfence();
    return is_last;
}
