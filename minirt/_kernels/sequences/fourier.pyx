"""The fast Fourier transform of many rows, in Stockham's form, which needs no reordering at the end.

Each lane of a vector holds another row, so the code is that of a single transform. A pass with radix p joins each p
shorter transforms into one that is p times as long. A work item is LANES rows.

turns:    [length] cosine and sine of each multiple of the smallest angle
scratch:  two arrays of [length] complex vectors, which the passes read and write in turn
"""

from libc.string cimport memset

from minirt._kernels.executor.step cimport Frame, Ref, address, bind
from minirt._kernels.simd cimport LANES, vf, vfma, vsplat

cdef struct Fourier:
    Ref[2] x            # the real parts, and the imaginary ones if there are any
    Ref y
    Ref turns
    Py_ssize_t rows
    Py_ssize_t x_length
    Py_ssize_t y_length
    Py_ssize_t length
    float scale

cdef struct Complex:
    vf real
    vf imaginary


cdef inline void join(
    const Py_ssize_t radix, Py_ssize_t length, Py_ssize_t done, const float* turns, const Complex* x, Complex* y
) noexcept nogil:
    """From x[done frequencies][radix][rest] to y[radix * done frequencies][rest]."""
    cdef Py_ssize_t rest = length // (done * radix), source = 0, frequency, turn, j, r
    cdef const Complex* terms
    cdef Complex total
    cdef vf cosine, sine
    for frequency in range(radix * done):
        for j in range(rest):
            terms = x + source + j
            total, turn = terms[0], 0
            for r in range(1, radix):
                turn += frequency * rest
                turn -= length if turn >= length else 0
                cosine, sine = vsplat(turns[2 * turn]), vsplat(turns[2 * turn + 1])
                total.real = vfma(terms[r * rest].real, cosine, vfma(-terms[r * rest].imaginary, sine, total.real))
                total.imaginary = vfma(
                    terms[r * rest].real, sine, vfma(terms[r * rest].imaginary, cosine, total.imaginary)
                )
            y[frequency * rest + j] = total
        source = source + radix * rest if source + radix * rest < length else 0


cdef Complex* transform(Py_ssize_t length, const float* turns, Complex* x, Complex* y) noexcept nogil:
    """Returns the one of the two arrays that holds the result."""
    cdef Py_ssize_t done = 1, radix
    while done < length:
        if length // done % 4 == 0:
            radix = 4
            join(4, length, done, turns, x, y)
        else:
            radix = 2
            while length // done % radix:
                radix += 1
            join(radix, length, done, turns, x, y)
        x, y, done = y, x, done * radix
    return x


cdef int run_fourier(const void* params, const Frame* frame, Py_ssize_t begin, Py_ssize_t end) noexcept nogil:
    cdef const Fourier* p = <const Fourier*>params
    cdef Complex* first = <Complex*>frame.scratch
    cdef const float* x
    cdef const float* result
    cdef float* y
    cdef Py_ssize_t item, rows, part, lane, i
    for item in range(begin, end):
        rows = min(<Py_ssize_t>LANES, p.rows - item * LANES)
        memset(first, 0, p.length * sizeof(Complex))
        for part in range(2 if p.x[1].slot >= 0 else 1):
            x = <const float*>address(frame, p.x[part]) + item * LANES * p.x_length
            for i in range(min(p.x_length, p.length)):
                for lane in range(rows):
                    (<float*>(first + i))[part * LANES + lane] = x[lane * p.x_length + i]
        result = <const float*>transform(p.length, <const float*>address(frame, p.turns), first, first + p.length)
        for part in range(2):
            y = <float*>address(frame, p.y) + (part * p.rows + item * LANES) * p.y_length
            for i in range(p.y_length):
                for lane in range(rows):
                    y[lane * p.y_length + i] = result[(2 * i + part) * LANES + lane] * p.scale
    return 0


def fourier(Fourier params):
    return bind(run_fourier, &params, sizeof(params))
