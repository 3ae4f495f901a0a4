// Pooling over 1, 2 or 3 axes, its gradients, the indices of its maxima, and unpooling. Channels last.
//
// A thread computes one element, or one vector of channels, of what the kernel writes. So the gradients gather, where
// the textbook scatters: an input cell visits the windows that cover it. That needs no float atomics, and the order of
// each sum is fixed.
//
// An index is the row-major number of a pixel within its image.
#pragma once

#include "epilogue.cuh"
#include "window.cuh"

constexpr int PART_CELLS = 1024;  // a longer sum goes in parts, so that it does not drift

struct PoolParams {
    Domain domain;
    Tensor x;
    Output output;
    Window window;
    Scalar start;
};

// Folds the cells of each window with Maximum or Add. An average divides in its epilogue.
template <class T, class Function, class Epilogue>
DEVICE void pool(const PoolParams& p) {
    using Value = typename Epilogue::Value;
    constexpr int N = Epilogue::VECTOR;
    int index = thread_index();
    if (index >= p.domain.count) {
        return;
    }
    Position at = position_in<N>(p.domain, index);
    Vector<Value, N> result = splat<N>(value_of<Value>(p.start));
    Vector<Value, N> start = result;
    Vector<Value, N> part = start;
    auto fold = [](Vector<Value, N>& into, const Vector<Value, N>& x) {
#pragma unroll
        for (int lane = 0; lane < N; lane++) {
            into[lane] = Function::apply(into[lane], x[lane]);
        }
    };
    int cells = 0;
    for_each_tap(p.window, at, [&](Position cell, Position) {
        if (is_inside(p.window, cell)) {
            fold(part, load<Value, T, N>(p.x, cell));
        }
        if (++cells % PART_CELLS == 0) {
            fold(result, part);
            part = start;
        }
    });
    fold(result, part);
    Epilogue::store(p.output, at, result);
}

DEVICE int pixel_number(const Window& window, const Position& cell) {
    return (cell.d * window.h.length + cell.h) * window.w.length + cell.w;
}

// The index of each window's first maximum, which NaN always is; -1 for a window of padding alone.
template <class T, class Epilogue>
DEVICE void max_pool_indices(const PoolParams& p) {
    int index = thread_index();
    if (index >= p.domain.count) {
        return;
    }
    Position at = position_in(p.domain, index);
    Wide<T> best = 0;
    int winner = -1;
    for_each_tap(p.window, at, [&](Position cell, Position) {
        if (is_inside(p.window, cell)) {
            Wide<T> x = convert<Wide<T>>(*address_of<T>(p.x, cell));
            if (winner < 0 || x > best || (x != x && best == best)) {
                best = x;
                winner = pixel_number(p.window, cell);
            }
        }
    });
    Epilogue::store(p.output, at, splat<1>(winner));
}

struct PoolGradParams {
    Domain domain;
    Tensor gradient;
    Tensor shares;  // for each window: the index of its maximum, or the divisor of its average
    Output output;
    Window window;
    int32 windows[3];  // along d, h and w
};

// The window whose tap meets an input cell, or -1 if there is none.
DEVICE int window_over(const WindowAxis& axis, int windows, int cell, int tap) {
    int start = cell + axis.before - tap * axis.dilation;
    if (start < 0 || take_digit(start, axis.stride) != 0 || start >= windows) {
        return -1;
    }
    return start;
}

template <class T, bool MAXIMUM, class Epilogue>
DEVICE void pool_gradient(const PoolGradParams& p) {
    using Value = typename Epilogue::Value;
    constexpr int N = Epilogue::VECTOR;
    int index = thread_index();
    if (index >= p.domain.count) {
        return;
    }
    Position at = position_in<N>(p.domain, index);
    Position over = at;
    Vector<Value, N> sum = {};
    for (int d = 0; d < p.window.d.taps.value; d++) {
        over.d = window_over(p.window.d, p.windows[0], at.d, d);
        for (int h = 0; h < p.window.h.taps.value && over.d >= 0; h++) {
            over.h = window_over(p.window.h, p.windows[1], at.h, h);
            for (int w = 0; w < p.window.w.taps.value && over.h >= 0; w++) {
                over.w = window_over(p.window.w, p.windows[2], at.w, w);
                if (over.w < 0) {
                    continue;
                }
                Vector<Value, N> gradient = load<Value, T, N>(p.gradient, over);
                Vector<int32, N> shares = load_broadcast<int32, int32, N>(p.shares, over);
#pragma unroll
                for (int lane = 0; lane < N; lane++) {
                    if constexpr (MAXIMUM) {
                        sum[lane] += shares[lane] == pixel_number(p.window, at) ? gradient[lane] : 0;
                    } else {
                        sum[lane] += gradient[lane] / shares[lane];
                    }
                }
            }
        }
    }
    Epilogue::store(p.output, at, sum);
}

// Unpooling sees each tensor as [n][1][1][pixels][c]. Several inputs may name one output, and the last must win. So
// first each claims its output with an integer maximum, whose result does not depend on who comes first.
struct UnpoolParams {
    Domain domain;
    Tensor x;
    Tensor indices;
    Tensor claims;  // starts as -1
    Tensor y;
    int32 pixels;  // of an output image
};

template <class Index>
DEVICE void unpool_claim(const UnpoolParams& p) {
    int index = thread_index();
    if (index < p.domain.count) {
        Position source = position_in(p.domain, index);
        Position target = source;
        target.w = *address_of<Index>(p.indices, source);
        if (is_below(target.w, p.pixels)) {  // otherwise the run fails
            atomicMax(address_of<int32>(p.claims, target), source.w);
        }
    }
}

template <class T>
DEVICE void unpool_collect(const UnpoolParams& p) {
    int index = thread_index();
    if (index < p.domain.count) {
        Position target = position_in(p.domain, index);
        Position source = target;
        source.w = *address_of<int32>(p.claims, target);
        *address_of<T>(p.y, target) = source.w < 0 ? 0 : *address_of<T>(p.x, source);
    }
}
