"""Judges a kernel's results against the reference's."""

import numpy as np

from minirt.core.dtypes import is_float
from minirt.testing.case import Accuracy

# The distance from 1 to the next number. 16-bit kernels sum in float32, so only their roundings come on top.
EPSILON = {"float16": 2.0**-10, "bfloat16": 2.0**-7}
FLOAT64_GAIN = 1e-7  # float64 has 29 bits more than float32: this asks for 23 of them
# Kernels flush denormals, also halfway through a formula. Those of float16 are normal in float32, and only rounded.
NEGLIGIBLE = {"float16": 2.0**-24, "bfloat16": 1e-35, "float32": 1e-35, "float64": 1e-300}


class WrongResults(AssertionError):
    """The results are further from the reference's than the kernel's tolerance."""


def tolerance_for(dtype: np.dtype, declared: float, roundings: int) -> float:
    """A kernel declares its tolerance for float32."""
    return declared * FLOAT64_GAIN if dtype.name == "float64" else declared + roundings * EPSILON.get(dtype.name, 0)


def wrong_elements(got: np.ndarray, expected: np.ndarray, accuracy: Accuracy, tolerance: float) -> np.ndarray:
    if not is_float(expected.dtype):
        if expected.dtype.kind == "b":
            return got.view(np.uint8) != expected
        if not accuracy.steps:
            return got != expected
        return np.abs(got.astype(np.float64) - expected) > accuracy.steps
    with np.errstate(all="ignore"):
        have, want = got.astype(np.float64), expected.astype(np.float64)
        right = (have == want) | (np.isnan(have) & np.isnan(want))
        if accuracy.relative_to != "nothing":
            sizes = np.where(np.isfinite(want), np.abs(want), 0)
            scale = np.maximum(sizes if accuracy.relative_to == "element" else sizes.max(initial=0), accuracy.floor)
            right |= np.abs(have - want) <= tolerance * scale + NEGLIGIBLE[expected.dtype.name]
    return ~right


def check_close(got: np.ndarray, expected: np.ndarray, accuracy: Accuracy, tolerance: float) -> None:
    wrong = wrong_elements(got, expected, accuracy, tolerance)
    if wrong.any():
        places = [tuple(index) for index in np.argwhere(wrong)[:4].tolist()]
        examples = "; ".join(f"at {index} got {got[index]!s}, expected {expected[index]!s}" for index in places)
        raise WrongResults(f"{np.count_nonzero(wrong)} of {wrong.size} results are wrong: {examples}")
