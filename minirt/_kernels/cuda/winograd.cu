// Winograd convolution F(4x4, 3x3): a 4x4 tile of outputs from 36 multiplications instead of 144.
//
//     tile = A' [(G filter G') * (B' patch B)] A
//
// The 6x6 patch and the filter are taken to 36 points, where convolving is multiplying. Summed over the input
// channels, each point is a matrix product, so gemm.cu does all 36 in one launch between the two transforms here. The
// host transforms the filter. A thread transforms one channel of one tile, so a warp's accesses are adjacent.
//
// The transforms mix a whole patch, so one NaN or one huge pixel would spoil outputs that never see it. A first kernel
// screens the patches, as winograd/float_tiles.pxi explains, and the last computes an uneven one's tile directly.
//
// points: [36][tiles][channels]
#pragma once

#include "epilogue.cuh"
#include "team.cuh"
#include "window.cuh"

struct WinogradParams {
    Domain tiles;
    float32* points;
    Tensor x;
    Window window;
    Output output;
    int32 height;  // of the output
    int32 width;
    int32 channels;  // of the input
    Divisor outputs;
    uint8* is_even;  // for each tile
    float32* gains;  // what each input channel's squares count for
    float32 most_ratio;
    float32* filter;  // [3][3][in][out]
};

DEVICE Position in_tile(const Position& tile, int row = 0, int column = 0) {
    return {tile.n, tile.d, 4 * tile.h + row, 4 * tile.w + column, tile.c};
}

// A warp takes a patch.
KERNEL void winograd_screen(const WinogradParams& p) {
    using Warp = Team<32, true>;
    bool exists = Warp::line() < p.tiles.count;
    Position corner = in_tile(position_in(p.tiles, exists ? Warp::line() : 0));
    auto energy_of = [&](Position cell) {
        float energy = 0;
        for (cell.c = Warp::member(); cell.c < p.channels && is_inside(p.window, cell); cell.c += Warp::SIZE) {
            float x = *address_of<float>(p.x, cell);
            energy += x * x * p.gains[cell.c];
        }
        return energy;
    };
    float total = 0;
    for (int i = 0; i < 36; i++) {
        total += energy_of(cell_under(p.window, corner, 0, i / 6, i % 6));
    }
    total = Warp::combine<Add>(total);
    bool is_even = total - total == 0;  // finite
    for (int i = 0; i < 4; i++) {
        Position cell = cell_under(p.window, corner, 0, 2 + i / 2, 2 + i % 2);
        cell.h = minimum(cell.h, p.window.h.length - 1);
        cell.w = minimum(cell.w, p.window.w.length - 1);
        is_even &= total <= p.most_ratio * Warp::combine<Add>(energy_of(cell));
    }
    if (exists && Warp::member() == 0) {
        p.is_even[Warp::line()] = is_even;
    }
}

DEVICE float direct_sum(const WinogradParams& p, const Position& at) {
    float sum = 0;
    for_each_tap(p.window, at, [&](Position cell, Position tap) {
        const float* w = p.filter + (3 * tap.h + tap.w) * p.channels * p.outputs.value + at.c;
        float part = 0;
        for (cell.c = 0; cell.c < p.channels && is_inside(p.window, cell); cell.c++) {
            part += *address_of<float>(p.x, cell) * w[cell.c * p.outputs.value];
        }
        sum += part;
    });
    return sum;
}

// B' times a vector, in place, for the points 0, 1, -1, 2, -2 and infinity.
DEVICE void to_points(float& x0, float& x1, float& x2, float& x3, float& x4, float& x5) {
    float even_at_one = x4 - 4 * x2;
    float odd_at_one = x3 - 4 * x1;
    float even_at_two = x4 - x2;
    float odd_at_two = 2 * (x3 - x1);
    x0 = 4 * x0 - 5 * x2 + x4;
    x5 = 4 * x1 - 5 * x3 + x5;
    x1 = even_at_one + odd_at_one;
    x2 = even_at_one - odd_at_one;
    x3 = even_at_two + odd_at_two;
    x4 = even_at_two - odd_at_two;
}

// A' times a vector. The four results replace the first four entries.
DEVICE void from_points(float& x0, float& x1, float& x2, float& x3, float x4, float x5) {
    float even_at_one = x1 + x2;
    float odd_at_one = x1 - x2;
    float even_at_two = x3 + x4;
    float odd_at_two = x3 - x4;
    x0 = x0 + even_at_one + even_at_two;
    x1 = odd_at_one + 2 * odd_at_two;
    x2 = even_at_one + 4 * even_at_two;
    x3 = odd_at_one + 8 * odd_at_two + x5;
}

KERNEL void winograd_input(Position at, const WinogradParams& p) {
    float m[6][6];
#pragma unroll
    for (int i = 0; i < 6; i++) {
#pragma unroll
        for (int j = 0; j < 6; j++) {
            Position cell = cell_under(p.window, in_tile(at), 0, i, j);
            m[i][j] = is_inside(p.window, cell) ? *address_of<float>(p.x, cell) : 0;
        }
        to_points(m[i][0], m[i][1], m[i][2], m[i][3], m[i][4], m[i][5]);
    }
#pragma unroll
    for (int j = 0; j < 6; j++) {
        to_points(m[0][j], m[1][j], m[2][j], m[3][j], m[4][j], m[5][j]);
#pragma unroll
        for (int i = 0; i < 6; i++) {
            p.points[(6 * i + j) * p.tiles.count * p.channels + thread_index()] = m[i][j];
        }
    }
}

template <class Epilogue>
KERNEL void winograd_output(Position at, const WinogradParams& p) {
    if (!p.is_even[thread_index() / p.outputs]) {
        for (int i = 0; i < 16; i++) {
            Position pixel = in_tile(at, i / 4, i % 4);
            if (pixel.h < p.height && pixel.w < p.width) {
                Epilogue::store(p.output, pixel, splat<1>(direct_sum(p, pixel)));
            }
        }
        return;
    }
    float m[6][6];
#pragma unroll
    for (int j = 0; j < 6; j++) {
#pragma unroll
        for (int i = 0; i < 6; i++) {
            m[i][j] = p.points[(6 * i + j) * p.tiles.count * p.outputs.value + thread_index()];
        }
        from_points(m[0][j], m[1][j], m[2][j], m[3][j], m[4][j], m[5][j]);
    }
#pragma unroll
    for (int i = 0; i < 4; i++) {
        from_points(m[i][0], m[i][1], m[i][2], m[i][3], m[i][4], m[i][5]);
#pragma unroll
        for (int j = 0; j < 4; j++) {
            Position pixel = in_tile(at, i, j);
            if (pixel.h < p.height && pixel.w < p.width) {
                Epilogue::store(p.output, pixel, splat<1>(m[i][j]));
            }
        }
    }
}
