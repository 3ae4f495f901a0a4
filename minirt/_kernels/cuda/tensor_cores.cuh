// The microkernel of gemm.cu for tensor cores: float16, or float32 rounded to TF32's 10 bits. Sums are float32.
//
// A whole warp multiplies 16x16 fragments with one call. Which lane holds which element is the GPU's secret, so at the
// end each fragment goes through shared memory, and a lane takes 2 rows of 4 sums from it. From there on gemm.cu sees
// no difference from a RegisterTile.
#pragma once

#include <mma.h>

#include "common.cuh"

namespace wmma = nvcuda::wmma;

template <class T>
struct Factor {
    using Type = T;
    static constexpr int DEPTH = 16;

    static DEVICE T rounded(T x) {
        return x;
    }
};

#if __CUDA_ARCH__ >= 800
template <>
struct Factor<float32> {
    using Type = wmma::precision::tf32;
    static constexpr int DEPTH = 8;

    // A tensor core would cut the low bits off, which shrinks every product.
    static DEVICE float32 rounded(float32 x) {
        return wmma::__float_to_tf32(x);
    }
};
#endif

// What gemm.cu knows of either microkernel: a block's share of y, the depth of a slab, and a thread's share.
template <class Sum_, int ROWS_, int COLUMNS_, int DEPTH_, int THREAD_ROWS_, int THREAD_COLUMNS_>
struct TileShape {
    using Sum = Sum_;
    static constexpr int ROWS = ROWS_;
    static constexpr int COLUMNS = COLUMNS_;
    static constexpr int DEPTH = DEPTH_;
    static constexpr int THREAD_ROWS = THREAD_ROWS_;
    static constexpr int THREAD_COLUMNS = THREAD_COLUMNS_;
    static constexpr int THREADS = ROWS / THREAD_ROWS * COLUMNS / THREAD_COLUMNS;
};

template <class T, class Sum, int ROWS, int COLUMNS, int DEPTH, int THREAD_ROWS, int THREAD_COLUMNS>
struct WarpTile : TileShape<Sum, ROWS, COLUMNS, DEPTH, THREAD_ROWS, THREAD_COLUMNS> {
    static constexpr int SIDE = 16;
    static constexpr int STEP = Factor<T>::DEPTH;
    static constexpr int DOWN = THREAD_ROWS / 2;  // a warp's fragments
    static constexpr int ACROSS = THREAD_COLUMNS / 4;
    static constexpr int WARPS_ACROSS = COLUMNS / (SIDE * ACROSS);
    // The padding spreads the rows of a fragment over the banks.
    static constexpr int X_STRIDE = DEPTH + 16 / sizeof(T);
    static constexpr int W_STRIDE = COLUMNS + 8;

    struct alignas(32) Slab {
        T x[ROWS][X_STRIDE];
        T w[DEPTH][W_STRIDE];

        template <int N>
        static DEVICE void put(T* target, Vector<T, N> run) {
#pragma unroll
            for (int lane = 0; lane < N; lane++) {
                run[lane] = Factor<T>::rounded(run[lane]);
            }
            store_vector(target, run);
        }

        template <int N>
        DEVICE void put_x(int row, int k, const Vector<T, N>& run) {
            put(&x[row][k], run);
        }

        template <int N>
        DEVICE void put_w(int k, int column, const Vector<T, N>& run) {
            put(&w[k][column], run);
        }
    };

    wmma::fragment<wmma::accumulator, SIDE, SIDE, STEP, Sum> fragments[DOWN][ACROSS];
    Vector<Sum, 4> sums[THREAD_ROWS][ACROSS];

    DEVICE WarpTile() {
#pragma unroll
        for (int i = 0; i < DOWN * ACROSS; i++) {
            wmma::fill_fragment(fragments[i / ACROSS][i % ACROSS], 0.0f);
        }
    }

    static DEVICE int warp_row() {
        return threadIdx.x / 32 / WARPS_ACROSS * DOWN * SIDE;
    }

    static DEVICE int warp_column() {
        return threadIdx.x / 32 % WARPS_ACROSS * ACROSS * SIDE;
    }

    static DEVICE int row(int i) {
        return warp_row() + 8 * i + threadIdx.x % 32 / 4;
    }

    static DEVICE int column(int j) {
        return warp_column() + j / 4 * SIDE + threadIdx.x % 4 * 4 + j % 4;
    }

    DEVICE void multiply(const Slab& slab) {
#pragma unroll
        for (int k = 0; k < DEPTH; k += STEP) {
            wmma::fragment<wmma::matrix_b, SIDE, SIDE, STEP, typename Factor<T>::Type, wmma::row_major> w[ACROSS];
#pragma unroll
            for (int j = 0; j < ACROSS; j++) {
                wmma::load_matrix_sync(w[j], &slab.w[k][warp_column() + j * SIDE], W_STRIDE);
            }
#pragma unroll
            for (int i = 0; i < DOWN; i++) {
                wmma::fragment<wmma::matrix_a, SIDE, SIDE, STEP, typename Factor<T>::Type, wmma::row_major> x;
                wmma::load_matrix_sync(x, &slab.x[warp_row() + i * SIDE][k], X_STRIDE);
#pragma unroll
                for (int j = 0; j < ACROSS; j++) {
                    wmma::mma_sync(fragments[i][j], x, w[j], fragments[i][j]);
                }
            }
        }
    }

    // Fills `sums`. The slabs are no longer needed, so each warp takes room for a fragment there.
    DEVICE void finish(Slab (&slabs)[2]) {
        static_assert(WarpTile::THREADS / 32 * SIDE * SIDE * sizeof(Sum) <= sizeof(slabs));
        Sum* room = reinterpret_cast<Sum*>(slabs) + threadIdx.x / 32 * SIDE * SIDE;
        __syncthreads();
#pragma unroll
        for (int index = 0; index < DOWN * ACROSS; index++) {
            int i = index / ACROSS;
            int j = index % ACROSS;
            wmma::store_matrix_sync(room, fragments[i][j], SIDE, wmma::mem_row_major);
            __syncwarp();
#pragma unroll
            for (int half = 0; half < 2; half++) {
                sums[2 * i + half][j] = load_vector<4>(room + half * 8 * SIDE + threadIdx.x % 32 * 4);
            }
            __syncwarp();
        }
    }
};
