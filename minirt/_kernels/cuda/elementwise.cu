// Elementwise ops and copies, between tensors with any strides.
//
// An elementwise op is an epilogue with no kernel in front of it, so a chain of them is one launch, and a copy or a
// cast is the empty chain. The host orders the axes as the output lies in memory, and merges those that it can.
#pragma once

#include "epilogue.cuh"

template <class T, class Epilogue>
KERNEL void map(Position at, const Tensor& x, const Output& output) {
    Epilogue::store(output, at, load_broadcast<typename Epilogue::Value, T, Epilogue::VECTOR>(x, at));
}

// For indices and divisors, which the host cannot see without waiting for the GPU. `inside` says whether the elements
// must be within the bounds, or without.
template <class T>
KERNEL void check_range(Position at, const Tensor& x, float64 low, float64 high, int32 inside, int32* fault) {
    float64 element = convert<float64>(*address_of<T>(x, at));
    if ((element >= low && element <= high) != bool(inside)) {
        atomicMax(fault, 1);
    }
}

template <class T>
KERNEL void where(Position at, const Tensor& condition, const Tensor& a, const Tensor& b, const Tensor& y) {
    *address_of<T>(y, at) = load<bool, bool, 1>(condition, at)[0] ? *address_of<T>(a, at) : *address_of<T>(b, at);
}

// A copy whose source runs along w and whose target runs along c. Either the reads or the writes of `map` would be
// scattered, so a block turns a square over in shared memory, and both are adjacent.
constexpr int SQUARE = 32;

template <class T>
KERNEL void transpose(const Domain& squares, const Tensor& x, const Tensor& y, int32 width, int32 channels) {
    __shared__ T square[SQUARE][SQUARE + 1];  // the extra column puts each element of a column in another bank
    Position corner = position_in(squares, blockIdx.x);
    int lane = threadIdx.x % SQUARE;
    Position at = corner;
    for (int line = threadIdx.x / SQUARE; line < SQUARE; line += blockDim.x / SQUARE) {
        at.w = corner.w * SQUARE + lane;
        at.c = corner.c * SQUARE + line;
        if (at.w < width && at.c < channels) {
            square[line][lane] = *address_of<T>(x, at);
        }
    }
    __syncthreads();
    for (int line = threadIdx.x / SQUARE; line < SQUARE; line += blockDim.x / SQUARE) {
        at.w = corner.w * SQUARE + line;
        at.c = corner.c * SQUARE + lane;
        if (at.w < width && at.c < channels) {
            *address_of<T>(y, at) = square[lane][line];
        }
    }
}
