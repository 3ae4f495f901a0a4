// Depthwise convolution, channels last.
//
// Each channel has a filter of its own, so there is no sum over channels to share, and memory sets the speed. A thread
// takes a vector of neighbouring channels, and neighbouring threads the next ones, so every access of a warp is one
// run of memory. The overlap between windows is left to the caches, and within a thread to registers.
//
// Quantized bytes become floats as they are loaded, in which their sums are still whole numbers.
//
// w: [1][d][h][w][channels], as the op has it; beside bytes it is float32
#pragma once

#include "epilogue.cuh"
#include "window.cuh"

struct DepthwiseParams {
    Tensor x;
    Tensor w;
    Output output;
    Window window;
    Divisor multiplier;
    int32 width;  // of the output
    int32 zero_point;
};

template <class T> struct Weights { using Type = T; };
template <> struct Weights<int8> { using Type = float32; };
template <> struct Weights<uint8> { using Type = float32; };
template <class T> using Weight = typename Weights<T>::Type;
template <class T> using Real = Wide<Weight<T>>;

template <class T, int N>
DEVICE Vector<Real<T>, N> load_or_zero(const DepthwiseParams& p, const Position& cell) {
    Vector<Real<T>, N> x = {};
    if (is_inside(p.window, cell)) {
        x = load<Real<T>, T, N>(p.x, cell);
        if constexpr (sizeof(T) == 1) {
            x = each_lane([&](Real<T> lane) { return lane - p.zero_point; }, x);
        }
    }
    return x;
}

// Any window, one output pixel to a thread. With a multiplier the vector is one channel.
template <class T, class Epilogue>
KERNEL void depthwise(Position at, const DepthwiseParams& p) {
    constexpr int N = Epilogue::VECTOR;
    Vector<Real<T>, N> sum = {};
    for_each_tap(p.window, at, [&](Position cell, Position tap) {
        cell.c = at.c / p.multiplier;
        accumulate(sum, load_or_zero<T, N>(p, cell), load<Real<T>, Weight<T>, N>(p.w, tap));
    });
    Epilogue::store(p.output, at, sum);
}

// The common square windows, undilated. Knowing the size unrolls the loops, so many loads are in flight at once, and
// a run of PIXELS outputs in a row loads each input and each weight only once. `at.w` counts those runs.
template <class T, int SIZE, int STRIDE, int PIXELS, class Epilogue>
KERNEL void depthwise_square(Position at, const DepthwiseParams& p) {
    constexpr int N = Epilogue::VECTOR;
    constexpr int SPAN = (PIXELS - 1) * STRIDE + SIZE;
    at.w *= PIXELS;
    Position corner = cell_under(p.window, at, 0, 0, 0);
    corner.c = at.c / p.multiplier;
    Vector<Real<T>, N> sums[PIXELS] = {};
#pragma unroll
    for (int h = 0; h < SIZE; h++) {
        Vector<Real<T>, N> row[SPAN];
#pragma unroll
        for (int w = 0; w < SPAN; w++) {
            row[w] = load_or_zero<T, N>(p, {corner.n, corner.d, corner.h + h, corner.w + w, corner.c});
        }
#pragma unroll
        for (int w = 0; w < SIZE; w++) {
            Vector<Real<T>, N> weight = load<Real<T>, Weight<T>, N>(p.w, {0, 0, h, w, at.c});
#pragma unroll
            for (int pixel = 0; pixel < PIXELS; pixel++) {
                accumulate(sums[pixel], row[pixel * STRIDE + w], weight);
            }
        }
    }
#pragma unroll
    for (int pixel = 0; pixel < PIXELS; pixel++) {
        if (at.w + pixel < p.width) {
            Epilogue::store(p.output, {at.n, at.d, at.h, at.w + pixel, at.c}, sums[pixel]);
        }
    }
}
