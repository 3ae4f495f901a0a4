# Winograd's transforms for floats, whether the GEMM between them multiplies floats or rounds them to int16.
#
# F(4) mixes a whole patch, so each output's rounding error is relative to the patch and not to its own window. One NaN
# or one huge pixel would spoil outputs that never see it. So each patch is *screened* while it is transformed: its
# energy, the sum of its squares, is held against that of the four pixels at its centre, of which every window has one.
# If the patch has far more, or is not finite, a note sends the tile the direct way. F(2) keeps its windows apart, and
# goes that way only for numbers that are not finite or could overflow.

from libc.math cimport INFINITY

from minirt._kernels.elementwise.epilogue cimport Epilogue, run_stages
from minirt._kernels.executor.step cimport StepFunction, bind
from minirt._kernels.simd cimport (
    iload, ishift_left, opaque, vclamp, vfrom_integers, vi, vload_up_to, vstore_up_to, vtotal,
)
from minirt._kernels.winograd.transforms cimport backward, forward

cdef struct FloatWinograd:
    Winograd shared
    Ref gains                   # [plane][in] what a channel's squares count for, padded by a vector
    float most_ratio            # of the energies of a patch and of a pixel at its centre
    bint is_rounded             # the weights are pairs of int16, after a row of their scales
    size_t direct_gemm          # a DenseGemm of floats
    Py_ssize_t direct_scratch   # where a panel, [output][its sums] and [output][its window] lie, in the scratch
    Ref bias                    # padded by a panel
    Ref residual
    Py_ssize_t residual_stride  # in floats
    Epilogue epilogue

# The outputs of a tile that lie within the map.
cdef struct Outputs:
    char* y
    const float* residual       # NULL for none
    Py_ssize_t rows
    Py_ssize_t columns


cdef inline float balanced() noexcept nogil:
    """Near 1 / sqrt(2), where F(4) magnifies an error least, and of so few bits that its powers are exact."""
    return 45.0 / 64


cdef inline vf float_to_points(
    const int m, const float a, const Winograd* p, const char** pixels,
    Py_ssize_t channel, Py_ssize_t lanes, char* target,
) noexcept nogil:
    """B' d B for a vector of channels. Gives each one's energy."""
    cdef vf[6][6] half
    cdef vf[6] line, out
    cdef vf energy = vsplat(0), squares
    cdef Py_ssize_t i, j, point_stride = opaque(p.input_point_stride)
    for j in range(m + 2):
        for i in range(m + 2):
            line[i] = vload_up_to(<const float*>pixels[i * 6 + j] + channel, lanes)
            squares = vfma(line[i], line[i], squares) if i else line[i] * line[i]
        energy += squares
        forward(m, a, line, out)
        for i in range(m + 2):
            half[i][j] = out[i]
    for i in range(m + 2):
        forward(m, a, half[i], out)
        for j in range(m + 2):
            vstore(<float*>target, out[j])
            target += point_stride
    return energy


cdef inline Py_ssize_t central(const int m, Py_ssize_t which, Py_ssize_t start, Py_ssize_t length) noexcept nogil:
    """One of a patch's two middle rows or columns, or the nearest that is no padding."""
    return min(max(start + m // 2 + which, 0), length - 1) - start


cdef inline bint float_patch(
    const int m, const float a, const FloatWinograd* f, const Frame* frame, TileOrigin origin, char* target
) noexcept nogil:
    """Transforms a patch, and tells whether it is even enough."""
    cdef const Winograd* p = &f.shared
    cdef const char* pixels[36]
    cdef const float* centre[4]
    cdef const float* gains = <const float*>address(frame, f.gains)
    cdef vf[4] central_energy
    cdef vf energy = vsplat(0), squares, x
    cdef Py_ssize_t tap, vector, channel, lanes, i, row, column
    for i in range(4):
        central_energy[i] = vsplat(0)
    for tap in range(p.planes):
        find_pixels(m, p, frame, origin, tap, pixels)
        for i in range(4):
            row = central(m, i // 2, origin.row - p.before[1], p.x_extent[1])
            column = central(m, i % 2, origin.column - p.before[2], p.x_extent[2])
            centre[i] = <const float*>pixels[row * 6 + column]
        for vector in range(ceil_div(p.in_channels, LANES)):
            channel = vector * LANES
            lanes = p.in_channels - channel
            if lanes >= LANES:
                squares = float_to_points(m, a, p, pixels, channel, LANES, target + 4 * channel)
            else:
                squares = float_to_points(m, a, p, pixels, channel, p.in_channels % LANES, target + 4 * channel)
            energy = vfma(squares, vload(gains + channel), energy)
            for i in range(4 if m == 4 else 0):
                x = vload_up_to(centre[i] + channel, lanes)
                central_energy[i] = vfma(x * x, vload(gains + channel), central_energy[i])
        target += 4 * p.in_channels
        gains += p.in_channels
    cdef float total = vtotal(energy), least = INFINITY
    for i in range(4):
        least = min(least, vtotal(central_energy[i]))
    return total < INFINITY and (m == 2 or total <= f.most_ratio * least)


cdef inline char* note_of(const Winograd* p, const Tiles* tiles, Py_ssize_t index) noexcept nogil:
    return tiles.inputs + p.points * p.input_point_stride + index * p.input_tile_stride


cdef inline void float_inputs(
    const int m, const float a, const Winograd* p, const Frame* frame, const Tiles* tiles
) noexcept nogil:
    cdef TileOrigin origin = origin_of(m, p, tiles.first)
    cdef Py_ssize_t index
    for index in range(tiles.count):
        note_of(p, tiles, index)[0] = float_patch(
            m, a, <const FloatWinograd*>p, frame, origin, tiles.inputs + index * p.input_tile_stride
        )
        advance(m, p, &origin, 1, tiles.first + index + 1)


cdef inline void store_output(
    const FloatWinograd* f, Outputs outputs, Py_ssize_t pixel, Py_ssize_t channel, vf y, Py_ssize_t lanes
) noexcept nogil:
    if outputs.residual:
        y += vload_up_to(outputs.residual + pixel * f.residual_stride + channel, lanes)
    y = vclamp(y, vsplat(f.epilogue.low), vsplat(f.epilogue.high))
    vstore_up_to(<float*>(outputs.y + pixel * f.shared.y_stride) + channel, y, lanes)


cdef inline void float_from_points(
    const int m, const float a, const FloatWinograd* f, const char* source, vf bias,
    Outputs outputs, Py_ssize_t channel, Py_ssize_t lanes,
) noexcept nogil:
    """A' r A for a vector of channels."""
    cdef vf[4][6] half
    cdef vf[6] line, out
    cdef FloatWinograd own   # copies, which the compiler knows that no store can change
    cdef Py_ssize_t i, j, width = opaque(f.shared.y_extent[2]), point_stride = opaque(f.shared.result_point_stride)
    own.shared.y_stride = opaque(f.shared.y_stride)
    own.residual_stride = opaque(f.residual_stride)
    own.epilogue.low = f.epilogue.low
    own.epilogue.high = f.epilogue.high
    for i in range(m + 2):
        for j in range(m + 2):
            line[j] = vload(<const float*>source + channel)
            source += point_stride
        backward(m, a, line, out)
        for j in range(m):
            half[j][i] = out[j]
    for j in range(outputs.columns):
        if a == 1:   # every output then has this point once
            half[j][1] += bias
        backward(m, a, half[j], out)
        for i in range(m):
            if i < outputs.rows:
                store_output(&own, outputs, i * width + j, channel, out[i] if a == 1 else out[i] + bias, lanes)


cdef inline void float_tile(
    const int m, const float a, const FloatWinograd* f, const Frame* frame, const char* source, Outputs outputs
) noexcept nogil:
    """Whole vectors of whole tiles get loops with constant bounds."""
    cdef const float* biases = <const float*>address(frame, f.bias)
    cdef Py_ssize_t channels = f.shared.out_channels, vector, channel
    cdef vf bias
    for vector in range(ceil_div(channels, LANES)):
        channel = vector * LANES
        bias = vload(biases + channel)
        if channel + LANES > channels or outputs.rows < m or outputs.columns < m:
            float_from_points(m, a, f, source, bias, outputs, channel, channels - channel)
        elif outputs.residual:
            float_from_points(m, a, f, source, bias, Outputs(outputs.y, outputs.residual, m, m), channel, LANES)
        else:
            float_from_points(m, a, f, source, bias, Outputs(outputs.y, NULL, m, m), channel, LANES)


cdef inline vf weights_at(const FloatWinograd* f, const char* columns, Py_ssize_t k) noexcept nogil:
    """A vector of row k, from where it starts in a panel."""
    cdef Py_ssize_t row_bytes = 4 * f.shared.nr
    if not f.is_rounded:
        return vload(<const float*>(columns + (1 + k) * row_bytes))
    cdef vi pairs = iload(columns + (1 + k // 2) * row_bytes)
    return vfrom_integers((pairs if k % 2 else ishift_left(pairs, 16)) >> 16) * vload(<const float*>columns)


cdef void restore_filters(
    int m, float a, const FloatWinograd* f, const Frame* frame, Py_ssize_t column, float* panel
) noexcept nogil:
    """Undoes G w G' for a panel, so that no layer keeps its weights twice.

    A filter is a polynomial: its first tap shows at 0, its last at infinity, and its middle one between a and -a.
    """
    cdef const Winograd* p = &f.shared
    cdef const char* weights = address(frame, p.weights) + column * p.column_bytes
    cdef Py_ssize_t point_stride = ceil_div(p.out_channels, p.nr) * p.nr * p.column_bytes
    cdef Py_ssize_t depth = p.planes * p.in_channels, vector, k, i, j, point
    cdef vf first = vsplat(4 * a * a * a * a if m == 4 else 1), middle = vsplat(-3 * a * a * a if m == 4 else 1)
    cdef vf[4] line
    cdef vf[3][4] half
    cdef float* taps
    memcpy(panel, address(frame, f.bias) + 4 * column, 4 * p.nr)
    for k in range(depth):
        for vector in range(p.nr // LANES):
            for i in range(4):
                for j in range(4):
                    point = (m + 1 if i == 3 else i) * (m + 2) + (m + 1 if j == 3 else j)
                    line[j] = weights_at(f, weights + point * point_stride + vector * sizeof(vf), k)
                half[0][i] = first * line[0]
                half[1][i] = middle * (line[1] - line[2])
                half[2][i] = line[3]
            for j in range(3):
                taps = panel + (1 + j * depth + k) * p.nr + vector * LANES
                vstore(taps, first * half[j][0])
                vstore(taps + 3 * depth * p.nr, middle * (half[j][1] - half[j][2]))
                vstore(taps + 6 * depth * p.nr, half[j][3])


cdef void direct_tile(
    int m, float a, const FloatWinograd* f, const Frame* frame, TileOrigin origin, Outputs outputs
) noexcept nogil:
    """Lays out each output's window as [tap][plane][in], and multiplies it with the filters."""
    cdef const Winograd* p = &f.shared
    cdef const char* pixels[36]
    cdef Py_ssize_t count = outputs.rows * outputs.columns, k = 9 * p.planes * p.in_channels
    cdef Py_ssize_t plane, output, tap, pixel, part, vector, channel
    cdef vf y
    cdef float* panel = <float*>(frame.scratch + f.direct_scratch)
    cdef float* sums = panel + (1 + k) * p.nr
    cdef float* windows = sums + count * p.nr
    for plane in range(p.planes):
        find_pixels(m, p, frame, origin, plane, pixels)
        for output in range(count):
            for tap in range(9):
                pixel = (output // outputs.columns + tap // 3) * 6 + output % outputs.columns + tap % 3
                channel = (tap * p.planes + plane) * p.in_channels
                memcpy(windows + output * k + channel, pixels[pixel], 4 * p.in_channels)
    cdef Matrices matrices = Matrices(
        count, p.nr, k, p.nr, p.nr, windows, 4 * k, panel, sums, 4 * p.nr, Batch(1, 0, 0, 0), NULL
    )
    for part in range(ceil_div(p.out_channels, p.nr)):
        restore_filters(m, a, f, frame, part * p.nr, panel)
        (<DenseGemm>f.direct_gemm)(&matrices)
        for output in range(count):
            pixel = output // outputs.columns * p.y_extent[2] + output % outputs.columns
            for vector in range(ceil_div(min(p.nr, p.out_channels - part * p.nr), LANES)):
                channel = part * p.nr + vector * LANES
                y = vload(sums + output * p.nr + vector * LANES)
                store_output(f, outputs, pixel, channel, y, p.out_channels - channel)


cdef inline void float_results(
    const int m, const float a, const Winograd* p, const Frame* frame, const Tiles* tiles
) noexcept nogil:
    cdef const FloatWinograd* f = <const FloatWinograd*>p
    cdef const float* residual = <const float*>address(frame, f.residual)
    cdef TileOrigin origin = origin_of(m, p, tiles.first)
    cdef Py_ssize_t width = p.y_extent[2], index, pixel, row
    cdef Outputs outputs
    for index in range(tiles.count):
        pixel = pixel_of(p, origin)
        outputs.y = address(frame, p.y) + pixel * p.y_stride
        outputs.residual = residual + pixel * f.residual_stride if residual else NULL
        outputs.rows = min(m, p.y_extent[1] - origin.row)
        outputs.columns = min(m, width - origin.column)
        if note_of(p, tiles, index)[0]:
            float_tile(m, a, f, frame, tiles.results + index * p.result_tile_stride, outputs)
        else:
            direct_tile(m, a, f, frame, origin, outputs)
        for row in range(outputs.rows if f.epilogue.count else 0):
            run_stages(
                &f.epilogue, frame, <float*>(outputs.y + row * width * p.y_stride), p.y_stride // sizeof(float),
                pixel + row * width, outputs.columns, 0, p.out_channels,
            )
        advance(m, p, &origin, 1, tiles.first + index + 1)


cdef void float_inputs_2(const Winograd* p, const Frame* frame, const Tiles* tiles) noexcept nogil:
    float_inputs(2, 1, p, frame, tiles)

cdef void float_results_2(const Winograd* p, const Frame* frame, const Tiles* tiles) noexcept nogil:
    float_results(2, 1, p, frame, tiles)

cdef void float_inputs_4(const Winograd* p, const Frame* frame, const Tiles* tiles) noexcept nogil:
    float_inputs(4, 1, p, frame, tiles)

cdef void float_results_4(const Winograd* p, const Frame* frame, const Tiles* tiles) noexcept nogil:
    float_results(4, 1, p, frame, tiles)

cdef void balanced_inputs_4(const Winograd* p, const Frame* frame, const Tiles* tiles) noexcept nogil:
    float_inputs(4, balanced(), p, frame, tiles)

cdef void balanced_results_4(const Winograd* p, const Frame* frame, const Tiles* tiles) noexcept nogil:
    float_results(4, balanced(), p, frame, tiles)


BALANCED_POINT = balanced()
FLOAT_TRANSFORMS = {   # by m and a
    (2, 1): (<size_t>float_inputs_2, <size_t>float_results_2),
    (4, 1): (<size_t>float_inputs_4, <size_t>float_results_4),
    (4, BALANCED_POINT): (<size_t>balanced_inputs_4, <size_t>balanced_results_4),
}


def floats(FloatWinograd params):
    return bind(<StepFunction>params.shared.step, &params, sizeof(params))
