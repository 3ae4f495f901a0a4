"""The numbers of Winograd convolution F(m x m, 3 x 3), by m. _kernels/winograd/winograd.pyx explains it."""

import math

import numpy as np

TOLERANCES = {2: 1e-5, 4: 5e-5}  # the larger transform has larger factors, which cancel


def filter_rows(m: int, a: float = 1) -> np.ndarray:
    """G: the filter as a polynomial, at the points 0, +-a, +-2a and infinity, with the interpolation's divisors."""
    if m == 2:
        return np.array([[2, 0, 0], [1, 1, 1], [1, -1, 1], [0, 0, 2]]) / 2
    points = (0, a, -a, 2 * a, -2 * a)
    rows = [np.array([1, t, t * t]) / math.prod(t - other for other in points if other != t) for t in points]
    return np.array([*rows, (0, 0, 1)])


def filter_transform(m: int) -> np.ndarray:
    """G w G' as one matrix, from the nine taps to the points."""
    return np.kron(filter_rows(m), filter_rows(m))
