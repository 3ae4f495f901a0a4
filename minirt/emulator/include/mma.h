// The WMMA API, for row-major matrices. A fragment's layout is not the GPU's, which the API keeps hidden anyway.
//
// A lane owns half a column of the result, and holds all the operands of that. So no lane needs another.
#pragma once

#include <cuda_fp16.h>

#include <type_traits>

namespace nvcuda::wmma {

struct matrix_a;
struct matrix_b;
struct accumulator;
struct row_major;
enum layout_t { mem_row_major };

namespace precision {
struct tf32;
}

template <class Use, int M, int N, int K, class T, class Layout = void>
struct fragment {
    static_assert(M == 16 && N == 16);
    static constexpr int ROWS = std::is_same_v<Use, matrix_b> ? K : 8;
    static constexpr int COLUMNS = std::is_same_v<Use, matrix_a> ? K : 1;
    float share[ROWS][COLUMNS];

    template <class Element>
    static Element* corner(Element* matrix, unsigned stride) {
        if (uintptr_t(matrix) % 32 || stride * sizeof(Element) % 16) {
            emulator::fail("misaligned matrix");
        }
        int row = std::is_same_v<Use, matrix_b> ? 0 : threadIdx.x % 32 / 16 * 8;
        return matrix + row * stride + (std::is_same_v<Use, matrix_a> ? 0 : threadIdx.x % 16);
    }
};

inline float as_operand(__half x) {
    return __half2float(x);
}

// A tensor core ignores the last 13 bits.
inline float as_operand(float x) {
    return __builtin_bit_cast(float, __builtin_bit_cast(uint32_t, x) & ~0x1fffu);
}

inline float __float_to_tf32(float x) {
    return x != x ? NAN : as_operand(__builtin_bit_cast(float, __builtin_bit_cast(uint32_t, x) + 0x1000));
}

template <class Fragment>
void fill_fragment(Fragment& sums, float x) {
    for (auto& row : sums.share) {
        row[0] = x;
    }
}

template <class Fragment, class Element>
__attribute__((noinline, no_sanitize("alignment", "bounds", "thread"))) void load_matrix_sync(
    Fragment& operand, const Element* matrix, unsigned stride
) {
    const Element* corner = Fragment::corner(matrix, stride);
    for (int i = 0; i < Fragment::ROWS; i++) {
        for (int j = 0; j < Fragment::COLUMNS; j++) {
            operand.share[i][j] = as_operand(corner[i * stride + j]);
        }
    }
}

template <class Fragment>
void store_matrix_sync(float* matrix, const Fragment& sums, unsigned stride, layout_t) {
    for (int i = 0; i < Fragment::ROWS; i++) {
        Fragment::corner(matrix, stride)[i * stride] = sums.share[i][0];
    }
}

template <class Sums, class A, class B>
__attribute__((noinline, no_sanitize("alignment", "bounds", "thread"))) void mma_sync(
    Sums& result, const A& a, const B& b, const Sums& start
) {
    for (int i = 0; i < A::ROWS; i++) {
        float sum = start.share[i][0];
        for (int k = 0; k < A::COLUMNS; k++) {
            sum += a.share[i][k] * b.share[k][0];
        }
        result.share[i][0] = sum;
    }
}

}  // namespace nvcuda::wmma
