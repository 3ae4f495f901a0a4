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

// Folds the cells of each window with Maximum or Add. An average divides in its epilogue.
template <class T, class Function, class Epilogue>
KERNEL void pool(Position at, const Tensor& x, const Output& output, const Window& window, Scalar start) {
    using Value = typename Epilogue::Value;
    constexpr int N = Epilogue::VECTOR;
    auto fold = [](Value a, Value b) { return Function::apply(a, b); };
    Vector<Value, N> neutral = splat<N>(value_of<Value>(start));
    Vector<Value, N> result = neutral;
    Vector<Value, N> part = neutral;
    int cells = 0;
    for_each_tap(window, at, [&](Position cell, Position) {
        if (is_inside(window, cell)) {
            part = each_lane(fold, part, load<Value, T, N>(x, cell));
        }
        if (++cells % PART_CELLS == 0) {
            result = each_lane(fold, result, part);
            part = neutral;
        }
    });
    Epilogue::store(output, at, each_lane(fold, result, part));
}

DEVICE int pixel_number(const Window& window, const Position& cell) {
    return (cell.d * window.h.length + cell.h) * window.w.length + cell.w;
}

// The index of each window's first maximum, which NaN always is; -1 for a window of padding alone.
template <class T, class Epilogue>
KERNEL void max_pool_indices(Position at, const Tensor& x, const Output& output, const Window& window) {
    Wide<T> best = 0;
    int winner = -1;
    for_each_tap(window, at, [&](Position cell, Position) {
        if (is_inside(window, cell)) {
            Wide<T> element = convert<Wide<T>>(*address_of<T>(x, cell));
            if (winner < 0 || element > best || (element != element && best == best)) {
                best = element;
                winner = pixel_number(window, cell);
            }
        }
    });
    Epilogue::store(output, at, splat<1>(winner));
}

// The window whose tap meets an input cell, or -1 if there is none.
DEVICE int window_over(const WindowAxis& axis, int windows, int cell, int tap) {
    int start = cell + axis.before - tap * axis.dilation;
    if (start < 0 || take_digit(start, axis.stride) != 0 || start >= windows) {
        return -1;
    }
    return start;
}

// `shares` has for each window the index of its maximum, or the divisor of its average. `end` is the gradient's shape.
template <class T, bool MAXIMUM, class Epilogue>
KERNEL void pool_gradient(
    Position at, const Tensor& gradient, const Tensor& shares, const Output& output, const Window& window, Position end
) {
    using Value = typename Epilogue::Value;
    constexpr int N = Epilogue::VECTOR;
    auto add_share = [&](Value sum, Value whole, int32 share) {
        return sum + (!MAXIMUM ? whole / share : share == pixel_number(window, at) ? whole : 0);
    };
    Position over = at;
    Vector<Value, N> sum = {};
    for (int d = 0; d < window.d.taps.value; d++) {
        over.d = window_over(window.d, end.d, at.d, d);
        for (int h = 0; h < window.h.taps.value && over.d >= 0; h++) {
            over.h = window_over(window.h, end.h, at.h, h);
            for (int w = 0; w < window.w.taps.value && over.h >= 0; w++) {
                over.w = window_over(window.w, end.w, at.w, w);
                if (over.w >= 0) {
                    Vector<Value, N> whole = load<Value, T, N>(gradient, over);
                    sum = each_lane(add_share, sum, whole, load_broadcast<int32, int32, N>(shares, over));
                }
            }
        }
    }
    Epilogue::store(output, at, sum);
}

// Unpooling sees each tensor as [n][1][1][pixels][c]. Several inputs may name one output, and the last must win. So
// first each claims its output with an integer maximum, whose result does not depend on who comes first.
// `claims` has the output's shape, with that many `pixels`, and starts as -1.
template <class Index>
KERNEL void unpool_claim(Position at, const Tensor& indices, const Tensor& claims, int32 pixels) {
    Position target = at;
    target.w = *address_of<Index>(indices, at);
    if (is_below(target.w, pixels)) {  // otherwise the run fails
        atomicMax(address_of<int32>(claims, target), at.w);
    }
}

template <class T>
KERNEL void unpool_collect(Position at, const Tensor& x, const Tensor& claims, const Tensor& y) {
    Position source = at;
    source.w = *address_of<int32>(claims, at);
    *address_of<T>(y, at) = source.w < 0 ? 0 : *address_of<T>(x, source);
}
