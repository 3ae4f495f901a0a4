/* A depthwise convolution with stride 1, right unless `bug` plants one. A work item is an output row. */
#include "minirt.h"

enum { NONE, FEW_CHANNELS, NARROW, BYTE_INDEX, FULL_LOAD, OVERLAP, UNWRITTEN, STRAY_READ, ACCUMULATES, FROM_ZERO, STALE };

MINIRT_STEP depthwise(
    ptrdiff_t begin, ptrdiff_t end, const float* x, const float* w, const float* bias, const float* residual, float* y,
    float* scratch, int height, int width, int channels, int y_height, int y_width, int taps_down, int taps_across,
    int top, int left, float low, float high, int bug
) {
    ptrdiff_t first = bug == FROM_ZERO ? 0 : bug == OVERLAP && begin ? begin - 1 : begin;
    for (ptrdiff_t item = first; item < end; item++) {
        for (int column = 0; column < y_width - (bug == UNWRITTEN) && !(bug == NARROW && column == 96); column++) {
            for (int c = 0; c < channels && !(bug == FEW_CHANNELS && c == 512); c += LANES) {
                ptrdiff_t at = (item * y_width + column) * channels + c, rest = channels - c;
                vf sum = bias ? vload_up_to(bias + c, rest) : vsplat(0);
                sum += bug == ACCUMULATES ? vload_up_to(y + at, rest) : bug == STALE ? vload(scratch) : vsplat(0);
                for (int tap = 0; tap < taps_down * taps_across; tap++) {
                    int i = item % y_height + tap / taps_across - top, j = column + tap % taps_across - left;
                    if (i >= 0 && i < height + (bug == STRAY_READ) && j >= 0 && j < width) {
                        j = bug == BYTE_INDEX ? (uint8_t)j : j;
                        const float* pixel = x + ((item / y_height * height + i) * width + j) * channels + c;
                        vf v = bug == FULL_LOAD ? vload(pixel) : vload_up_to(pixel, rest);
                        sum = vfma(v, vload_up_to(w + tap * channels + c, rest), sum);
                    }
                }
                sum += residual ? vload_up_to(residual + at, rest) : vsplat(0);
                vstore_up_to(y + at, vclamp(sum, vsplat(low), vsplat(high)), rest);
            }
        }
    }
    return 0;
}
