"""The numbers of Winograd convolution F(m x m, 3 x 3), by m. _kernels/winograd/winograd.pyx explains it."""

import functools

import numpy as np

# G: the filter as a polynomial, at the points 0, 1, -1, 2, -2 and infinity, with the interpolation's divisors.
FILTER_TRANSFORMS = {
    2: np.array([[2, 0, 0], [1, 1, 1], [1, -1, 1], [0, 0, 2]]) / 2,
    4: np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24,
}

TOLERANCES = {2: 1e-5, 4: 5e-5}  # the larger transform has larger factors, which cancel


@functools.cache
def filter_transform(m: int) -> np.ndarray:
    """G w G' as one matrix, from the nine taps to the points."""
    return np.kron(FILTER_TRANSFORMS[m], FILTER_TRANSFORMS[m])
