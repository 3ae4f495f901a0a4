// Convolution and matmul as one tiled matrix product: y[rows][columns] = x[rows][depth] w[depth][columns].
//
// In a convolution a row is an output pixel, a column an output channel, and the depth runs over the window's taps and
// the input channels of each. That x is implicit: an element is fetched from the image when it is needed. A filter,
// [taps][in / groups][out], already is the matrix w. One launch does many products: the groups, or a matmul's batch.
//
// A block owns a tile of y and walks along the depth a slab at a time. Data is reused at two levels: the block loads a
// slab of x and of w into shared memory once, and each thread keeps a small tile of sums in registers, so an element
// that it reads from the slab feeds a whole row or column of them. While one slab is multiplied the next is on its way
// from global memory, and there are two buffers, so a step needs only one barrier.
//
// A small map has too few tiles to fill the GPU. Then the depth is cut into the Slices of common.cuh (split-K).
//
// The microkernel, which multiplies a slab, is a RegisterTile or the WarpTile of tensor_cores.cuh.
#pragma once

#include "epilogue.cuh"
#include "tensor_cores.cuh"
#include "window.cuh"

struct GemmParams {
    Tensor x;
    Tensor w;  // the pixel strides lead to a product's matrix, and `c` along its rows
    int32 w_depth_stride;
    Tensor gate;  // a factor for each image and channel of x: the last step of a squeeze-and-excite block
    Tensor bias;  // may be null
    Output output;
    Window window;
    Domain pixels;
    Divisor channels;  // under each tap
    int32 rows;        // these three of one product
    int32 columns;
    int32 depth;
    int32 row_step;  // these three from one product to the next
    int32 column_step;
    int32 channel_step;
    Divisor column_tiles;
    Divisor row_tiles;
    Slices slices;
    uint32 padding;  // for Int8x4: the zero point in each byte,
    uint32 flip;     // and the bits that make uint8 signed
};

// Four 8-bit channels in one word. To the product they are a single element, multiplied by one dp4a instruction.
struct Int8x4 {
    int32 word;
};

DEVICE int32 multiply_add(Int8x4 a, Int8x4 b, int32 sum) {
    return __dp4a(a.word, b.word, sum);
}

template <class T>
DEVICE T multiply_add(T a, T b, T sum) {
    return a * b + sum;
}

// A thread's rows come in runs of up to 4, and so do its columns. The runs of neighbouring threads are adjacent, so
// that a warp reads shared memory without bank conflicts.
template <class T, class Sum, int ROWS, int COLUMNS, int DEPTH, int THREAD_ROWS, int THREAD_COLUMNS>
struct RegisterTile : TileShape<Sum, ROWS, COLUMNS, DEPTH, THREAD_ROWS, THREAD_COLUMNS> {
    static constexpr int ROW_RUN = THREAD_ROWS < 4 ? THREAD_ROWS : 4;
    static constexpr int COLUMN_RUN = 4;
    static constexpr int DOWN = ROWS / THREAD_ROWS;
    static constexpr int ACROSS = COLUMNS / THREAD_COLUMNS;

    struct alignas(16) Slab {
        Wide<T> x[DEPTH][ROWS + 4];  // transposed, so that a thread's rows are a vector. The 4 spreads the banks
        Wide<T> w[DEPTH][COLUMNS];

        template <int N>
        DEVICE void put_x(int row, int k, const Vector<T, N>& run) {
#pragma unroll
            for (int lane = 0; lane < N; lane++) {
                x[k + lane][row] = convert<Wide<T>>(run[lane]);
            }
        }

        template <int N>
        DEVICE void put_w(int k, int column, const Vector<T, N>& run) {
            store_vector(&w[k][column], convert_lanes<Wide<T>>(run));
        }
    };

    Vector<Sum, COLUMN_RUN> sums[THREAD_ROWS][THREAD_COLUMNS / COLUMN_RUN] = {};

    // Where in the tile this thread's i-th row and j-th column are.
    static DEVICE int row(int i) {
        return (i / ROW_RUN * DOWN + threadIdx.x / ACROSS) * ROW_RUN + i % ROW_RUN;
    }

    static DEVICE int column(int j) {
        return (j / COLUMN_RUN * ACROSS + threadIdx.x % ACROSS) * COLUMN_RUN + j % COLUMN_RUN;
    }

    DEVICE void multiply(const Slab& slab) {
#pragma unroll
        for (int k = 0; k < DEPTH; k++) {
            Vector<Wide<T>, ROW_RUN> x[THREAD_ROWS / ROW_RUN];
            Vector<Wide<T>, COLUMN_RUN> w[THREAD_COLUMNS / COLUMN_RUN];
#pragma unroll
            for (int i = 0; i < THREAD_ROWS; i += ROW_RUN) {
                x[i / ROW_RUN] = load_vector<ROW_RUN>(&slab.x[k][row(i)]);
            }
#pragma unroll
            for (int j = 0; j < THREAD_COLUMNS; j += COLUMN_RUN) {
                w[j / COLUMN_RUN] = load_vector<COLUMN_RUN>(&slab.w[k][column(j)]);
            }
#pragma unroll
            for (int i = 0; i < THREAD_ROWS; i++) {
#pragma unroll
                for (int j = 0; j < THREAD_COLUMNS; j++) {
                    Sum& sum = sums[i][j / COLUMN_RUN][j % COLUMN_RUN];
                    sum = multiply_add(x[i / ROW_RUN][i % ROW_RUN], w[j / COLUMN_RUN][j % COLUMN_RUN], sum);
                }
            }
        }
    }

    DEVICE void finish(Slab (&)[2]) {}
};

#if __CUDA_ARCH__ < 800  // TF32 came with Ampere
template <int ROWS, int COLUMNS, int DEPTH, int THREAD_ROWS, int THREAD_COLUMNS>
struct WarpTile<float32, float32, ROWS, COLUMNS, DEPTH, THREAD_ROWS, THREAD_COLUMNS>
    : RegisterTile<float32, float32, ROWS, COLUMNS, DEPTH, THREAD_ROWS, THREAD_COLUMNS> {};
#endif

// What a block works on. Rows and columns count within its product.
struct Assignment {
    int product;
    int row;
    int column;
    int depth_start;
    int depth_end;
};

template <class Tile>
DEVICE Assignment assignment(const GemmParams& p) {
    int index = blockIdx.x;
    Assignment block;
    block.column = take_digit(index, p.column_tiles) * Tile::COLUMNS;
    block.row = take_digit(index, p.row_tiles) * Tile::ROWS;
    block.product = index;
    block.depth_start = blockIdx.y * p.slices.length;
    block.depth_end = minimum(block.depth_start + p.slices.length, p.depth);
    return block;
}

// Carries this thread's share of a slab of x from the image, through registers, to shared memory. The thread serves a
// few fixed rows at one depth, so it finds their pixels once, and works out only one tap for each slab.
//
// Without WINDOWED a row of x is a pixel's channels: a pointwise convolution, or a matmul.
template <class T, class Tile, int VECTOR, bool WINDOWED, bool GATED>
struct PatchLoader {
    static constexpr int LANES = Tile::DEPTH / VECTOR;
    static constexpr int ROWS_AT_ONCE = Tile::THREADS / LANES;
    static constexpr int LOADS = (Tile::ROWS + ROWS_AT_ONCE - 1) / ROWS_AT_ONCE;
    static_assert(Tile::THREADS % LANES == 0 && (Tile::ROWS % ROWS_AT_ONCE == 0 || LOADS == 1));

    Position corners[LOADS];
    int offsets[LOADS];
    Vector<T, VECTOR> held[LOADS];
    Vector<T, VECTOR> gates[LOADS];

    DEVICE PatchLoader(const GemmParams& p, const Assignment& block) {
#pragma unroll
        for (int i = 0; i < LOADS; i++) {
            // A row beyond the end repeats the last one. Its sums are never stored.
            int row = minimum<int>(block.row + i * ROWS_AT_ONCE + threadIdx.x / LANES, p.rows - 1);
            Position pixel = position_in(p.pixels, block.product * p.row_step + row);
            pixel.c = block.product * p.channel_step;
            corners[i] = WINDOWED ? cell_under(p.window, pixel, 0, 0, 0) : pixel;
            offsets[i] = offset_of(p.x, corners[i]);
        }
    }

    DEVICE void fetch(const GemmParams& p, int start, int end) {
        int k = start + threadIdx.x % LANES * VECTOR;
        Position shift = {0, 0, 0, 0, k};
        if constexpr (WINDOWED) {
            int tap = k;
            shift.c = take_digit(tap, p.channels);
            shift.w = take_digit(tap, p.window.w.taps) * p.window.w.dilation;
            shift.h = take_digit(tap, p.window.h.taps) * p.window.h.dilation;
            shift.d = tap * p.window.d.dilation;
        }
        int offset = offset_of(p.x, shift);
#pragma unroll
        for (int i = 0; i < LOADS; i++) {
            Position cell = {0, corners[i].d + shift.d, corners[i].h + shift.h, corners[i].w + shift.w, 0};
            held[i] = gates[i] = {};
            if constexpr (is_same<T, Int8x4>) {
                held[i] = splat<VECTOR>(Int8x4{int32(p.padding)});
            }
            if (k < end && (!WINDOWED || is_inside(p.window, cell))) {
                held[i] = load_vector<VECTOR>(static_cast<const T*>(p.x.data) + (offsets[i] + offset));
                if constexpr (GATED) {
                    gates[i] = load<T, T, VECTOR>(p.gate, {corners[i].n, 0, 0, 0, corners[i].c + shift.c});
                }
            }
        }
    }

    // Arithmetic on x comes only here. In `fetch` it would wait for the loads.
    DEVICE void deposit(const GemmParams& p, typename Tile::Slab& slab) {
        if (Tile::ROWS < ROWS_AT_ONCE && threadIdx.x / LANES >= Tile::ROWS) {
            return;  // a low tile has more threads than loads
        }
#pragma unroll
        for (int i = 0; i < LOADS; i++) {
            if constexpr (GATED) {
                auto gated = [](T x, T gate) { return convert<T>(convert<Wide<T>>(x) * convert<Wide<T>>(gate)); };
                held[i] = each_lane(gated, held[i], gates[i]);
            } else if constexpr (is_same<T, Int8x4>) {
                held[i] = each_lane([&](T x) { return T{int32(x.word ^ p.flip)}; }, held[i]);
            }
            slab.put_x(i * ROWS_AT_ONCE + threadIdx.x / LANES, threadIdx.x % LANES * VECTOR, held[i]);
        }
    }
};

// The same for w. The thread serves one fixed column at a few depths.
template <class T, class Tile, int VECTOR>
struct WeightLoader {
    static constexpr int LANES = Tile::COLUMNS / VECTOR;
    static constexpr int DEPTH_AT_ONCE = Tile::THREADS / LANES;
    static constexpr int LOADS = (Tile::DEPTH + DEPTH_AT_ONCE - 1) / DEPTH_AT_ONCE;
    static_assert(Tile::THREADS % LANES == 0);

    int top;
    Vector<T, VECTOR> held[LOADS];

    DEVICE WeightLoader(const GemmParams& p, const Assignment& block) {
        int column = minimum<int>(block.column + threadIdx.x % LANES * VECTOR, p.columns - VECTOR);
        Position at = position_in(p.pixels, block.product * p.row_step);
        at.c = block.product * p.column_step + column;
        top = offset_of(p.w, at);
    }

    DEVICE void fetch(const GemmParams& p, int start, int end) {
#pragma unroll
        for (int i = 0; i < LOADS; i++) {
            int k = i * DEPTH_AT_ONCE + threadIdx.x / LANES;
            held[i] = {};
            if (k < Tile::DEPTH && start + k < end) {
                held[i] = load_vector<VECTOR>(static_cast<const T*>(p.w.data) + (top + (start + k) * p.w_depth_stride));
            }
        }
    }

    DEVICE void deposit(typename Tile::Slab& slab) const {
#pragma unroll
        for (int i = 0; i < LOADS; i++) {
            int k = i * DEPTH_AT_ONCE + threadIdx.x / LANES;
            if (k < Tile::DEPTH) {
                slab.put_w(k, threadIdx.x % LANES * VECTOR, held[i]);
            }
        }
    }
};

// Gives whether this block now has the sums of all the slices.
//
// partials: [blockIdx.x][slice][a thread's runs of 4 sums][thread]
template <class Tile>
DEVICE bool join_slices(const Slices& slices, Tile& tile) {
    using Sum = typename Tile::Sum;
    using Run = Vector<Sum, 4>;
    constexpr int ACROSS = Tile::THREAD_COLUMNS / 4;
    constexpr int RUNS = Tile::THREAD_ROWS * ACROSS;
    Run* partials = static_cast<Run*>(slices.partials) + (blockIdx.x * gridDim.y * RUNS * Tile::THREADS + threadIdx.x);
#pragma unroll
    for (int i = 0; i < RUNS; i++) {
        partials[(blockIdx.y * RUNS + i) * Tile::THREADS] = tile.sums[i / ACROSS][i % ACROSS];
        tile.sums[i / ACROSS][i % ACROSS] = {};
    }
    if (!is_last_slice(slices)) {
        return false;
    }
#pragma unroll(RUNS < 4 ? 4 : 1)
    for (int slice = 0; slice < gridDim.y; slice++) {
#pragma unroll
        for (int i = 0; i < RUNS; i++) {
            Run& sum = tile.sums[i / ACROSS][i % ACROSS];
            Run run = partials[(slice * RUNS + i) * Tile::THREADS];
            sum = each_lane([](Sum a, Sum b) { return a + b; }, sum, run);
        }
    }
    return true;
}

// As a stage of the epilogue, the bias would be loaded again for every row, since any store might have changed it.
template <class Bias, class Tile>
DEVICE void add_bias(const GemmParams& p, const Assignment& block, Tile& tile) {
#pragma unroll
    for (int j = 0; j < Tile::THREAD_COLUMNS; j++) {
        int channel = block.product * p.column_step + minimum(block.column + Tile::column(j), p.columns - 1);
        auto bias = load<typename Tile::Sum, Bias, 1>(p.bias, {0, 0, 0, 0, channel})[0];
#pragma unroll
        for (int i = 0; i < Tile::THREAD_ROWS; i++) {
            tile.sums[i][j / 4][j % 4] += bias;
        }
    }
}

template <class Epilogue, class Tile>
DEVICE void store_tile(const GemmParams& p, const Assignment& block, const Tile& tile) {
    constexpr int VECTOR = Epilogue::VECTOR;
#pragma unroll
    for (int i = 0; i < Tile::THREAD_ROWS; i++) {
        int row = block.row + Tile::row(i);
        Position at = position_in(p.pixels, block.product * p.row_step + row);
#pragma unroll
        for (int j = 0; j < Tile::THREAD_COLUMNS; j += VECTOR) {
            int column = block.column + Tile::column(j);
            if (row < p.rows && column < p.columns) {
                Vector<typename Tile::Sum, VECTOR> result;
#pragma unroll
                for (int lane = 0; lane < VECTOR; lane++) {
                    result[lane] = tile.sums[i][j / 4][j % 4 + lane];
                }
                at.c = block.product * p.column_step + column;
                Epilogue::store(p.output, at, result);
            }
        }
    }
}

template <class T, class Bias, class Tile, int X_VECTOR, int W_VECTOR, bool WINDOWED, bool GATED, class Epilogue>
KERNEL void gemm(const GemmParams& p) {
    __shared__ typename Tile::Slab slabs[2];
    Assignment block = assignment<Tile>(p);
    PatchLoader<T, Tile, X_VECTOR, WINDOWED, GATED> x(p, block);
    WeightLoader<T, Tile, W_VECTOR> w(p, block);
    Tile tile;

    x.fetch(p, block.depth_start, block.depth_end);
    w.fetch(p, block.depth_start, block.depth_end);
    int buffer = 0;
    for (int k = block.depth_start; k < block.depth_end; k += Tile::DEPTH) {
        // This buffer was last read two steps ago, and every thread has passed a barrier since.
        x.deposit(p, slabs[buffer]);
        w.deposit(slabs[buffer]);
        __syncthreads();
        x.fetch(p, k + Tile::DEPTH, block.depth_end);
        w.fetch(p, k + Tile::DEPTH, block.depth_end);
        tile.multiply(slabs[buffer]);
        buffer ^= 1;
    }
    tile.finish(slabs);
    if (gridDim.y > 1 && !join_slices(p.slices, tile)) {
        return;
    }
    if (p.bias.data) {
        add_bias<Bias>(p, block, tile);
    }
    store_tile<Epilogue>(p, block, tile);
}
