// Elementwise ops and copies, between tensors with any strides.
//
// An elementwise op is an epilogue with no kernel in front of it, so a chain of them is one launch, and a copy or a
// cast is the empty chain. The host orders the axes as the output lies in memory, and merges those that it can.
#pragma once

#include "epilogue.cuh"

struct MapParams {
    Domain domain;
    Tensor x;
    Output output;
};

template <class T, class Epilogue>
DEVICE void map(const MapParams& p) {
    constexpr int N = Epilogue::VECTOR;
    int index = thread_index();
    if (index < p.domain.count) {
        Position at = position_in<N>(p.domain, index);
        Epilogue::store(p.output, at, load_broadcast<typename Epilogue::Value, T, N>(p.x, at));
    }
}

// For indices and divisors, which the host cannot see without waiting for the GPU.
struct CheckParams {
    Domain domain;
    Tensor x;
    Scalar low;
    Scalar high;
    int32 inside;  // whether the elements must be within the bounds, or without
    int32* fault;
};

template <class T>
DEVICE void check_range(const CheckParams& p) {
    int index = thread_index();
    if (index < p.domain.count) {
        float64 x = convert<float64>(*address_of<T>(p.x, position_in(p.domain, index)));
        if ((x >= value_of<float64>(p.low) && x <= value_of<float64>(p.high)) != bool(p.inside)) {
            atomicMax(p.fault, 1);
        }
    }
}

struct WhereParams {
    Domain domain;
    Tensor condition;
    Tensor a;
    Tensor b;
    Tensor y;
};

template <class T>
DEVICE void where(const WhereParams& p) {
    int index = thread_index();
    if (index < p.domain.count) {
        Position at = position_in(p.domain, index);
        bool condition = load<bool, bool, 1>(p.condition, at)[0];
        *address_of<T>(p.y, at) = condition ? *address_of<T>(p.a, at) : *address_of<T>(p.b, at);
    }
}

// A copy whose source runs along w and whose target runs along c. Either the reads or the writes of `map` would be
// scattered, so a block turns a square over in shared memory, and both are adjacent.
constexpr int SQUARE = 32;

struct TransposeParams {
    Domain squares;
    Tensor x;
    Tensor y;
    int32 width;
    int32 channels;
};

template <class T>
DEVICE void transpose(const TransposeParams& p) {
    __shared__ T square[SQUARE][SQUARE + 1];  // the extra column puts each element of a column in another bank
    Position corner = position_in(p.squares, blockIdx.x);
    int lane = threadIdx.x % SQUARE;
    Position at = corner;
    for (int line = threadIdx.x / SQUARE; line < SQUARE; line += blockDim.x / SQUARE) {
        at.w = corner.w * SQUARE + lane;
        at.c = corner.c * SQUARE + line;
        if (at.w < p.width && at.c < p.channels) {
            square[line][lane] = *address_of<T>(p.x, at);
        }
    }
    __syncthreads();
    for (int line = threadIdx.x / SQUARE; line < SQUARE; line += blockDim.x / SQUARE) {
        at.w = corner.w * SQUARE + line;
        at.c = corner.c * SQUARE + lane;
        if (at.w < p.width && at.c < p.channels) {
            *address_of<T>(p.y, at) = square[lane][line];
        }
    }
}
