// Kernels that read their input at computed positions: resize, pad, gather and the resampler.
//
// Resizing and padding treat each axis on its own, so the host tabulates, for every output position along an axis,
// the input cells that it reads. All the modes and coordinate conventions end there, and one launch does all axes.
//
// cells, weights: [outputs along the axis][taps]
#pragma once

#include "epilogue.cuh"

struct Table {
    const int32* cells;  // null for an axis that stays as it is
    const void* weights;
    int32 taps;
};

struct Tables {
    Table axes[5];
};

DEVICE int cell_of(const Table& table, int output, int tap = 0) {
    return table.cells ? table.cells[output * table.taps + tap] : output;
}

// Each output copies one input, or is `fill` where a table says -1.
template <class T, class Epilogue>
KERNEL void pick(Position at, const Tensor& x, const Output& output, const Tables& tables, Scalar fill) {
    constexpr int N = Epilogue::VECTOR;
    Position cell;
    cell.n = cell_of(tables.axes[0], at.n);
    cell.d = cell_of(tables.axes[1], at.d);
    cell.h = cell_of(tables.axes[2], at.h);
    cell.w = cell_of(tables.axes[3], at.w);
    cell.c = cell_of(tables.axes[4], at.c);
    bool outside = (cell.n | cell.d | cell.h | cell.w | cell.c) < 0;
    Epilogue::store(output, at, outside ? splat<N>(value_of<T>(fill)) : load<T, T, N>(x, cell));
}

// The weighted sum over the taps of axis AXIS and, within each, of the axes after it. The earlier axes led to `start`.
template <class Value, int N, int AXIS, class T>
DEVICE Vector<Value, N> blend_from(const Position& at, const Tensor& x, const Tables& tables, const T* start) {
    if constexpr (AXIS == 5) {
        return convert_lanes<Value>(load_vector<N>(start));
    } else {
        const Table& table = tables.axes[AXIS];
        const int outputs[] = {at.n, at.d, at.h, at.w, at.c};
        const int strides[] = {x.n, x.d, x.h, x.w, x.c};
        Vector<Value, N> sum = {};
#pragma unroll 1
        for (int tap = 0; tap < table.taps; tap++) {
            const T* line = start + cell_of(table, outputs[AXIS], tap) * strides[AXIS];
            Vector<Value, N> inner = blend_from<Value, N, AXIS + 1>(at, x, tables, line);
            Value weight = table.cells ? static_cast<const Value*>(table.weights)[outputs[AXIS] * table.taps + tap] : 1;
            accumulate(sum, splat<N>(weight), inner);
        }
        return sum;
    }
}

template <class T, class Epilogue>
KERNEL void blend(Position at, const Tensor& x, const Output& output, const Tables& tables) {
    const T* start = static_cast<const T*>(x.data);
    Epilogue::store(output, at, blend_from<typename Epilogue::Value, Epilogue::VECTOR, 0>(at, x, tables, start));
}

// Gathers along w. An index that is out of range fails the run, and reads nothing.
template <class T, class Index, int N>
KERNEL void gather(Position at, const Tensor& x, const void* indices, const Tensor& y, int32 length) {
    Position cell = at;
    cell.w = static_cast<const Index*>(indices)[at.w];
    cell.w += cell.w < 0 ? length : 0;
    if (is_below(cell.w, length)) {
        store_vector(address_of<T>(y, at), load<T, T, N>(x, cell));
    }
}

// Bilinear samples at the (x, y) pairs of `warp`, [n][1][1][samples][2]. The image, of shape `end`, lies among zeros.
template <class T, class Epilogue>
KERNEL void resampler(Position at, const Tensor& x, const Tensor& warp, const Output& output, Position end) {
    using Value = Wide<T>;
    constexpr int N = Epilogue::VECTOR;
    Value across = convert<Value>(*address_of<T>(warp, {at.n, 0, 0, at.w, 0}));
    Value down = convert<Value>(*address_of<T>(warp, {at.n, 0, 0, at.w, 1}));
    Vector<Value, N> sum = {};
#pragma unroll
    for (int corner = 0; corner < 4; corner++) {
        Value row = floor(down) + corner / 2;
        Value column = floor(across) + corner % 2;
        // Compared as floats, so that NaN and positions beyond any integer are outside too.
        if (row >= 0 && row < end.h && column >= 0 && column < end.w) {
            Value weight = (1 - fabs(down - row)) * (1 - fabs(across - column));
            accumulate(sum, splat<N>(weight), load<Value, T, N>(x, {at.n, 0, int(row), int(column), at.c}));
        }
    }
    Epilogue::store(output, at, sum);
}
