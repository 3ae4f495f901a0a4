"""Judges a kernel's results against the reference's."""

import numpy as np

from minirt.core.dtypes import is_float
from minirt.testing.case import Accuracy, Case

# The distance from 1 to the next number. 16-bit kernels sum in float32, so only their roundings come on top.
EPSILON = {"float16": 2.0**-10, "bfloat16": 2.0**-7}
FLOAT64_GAIN = 1e-7  # float64 has 29 bits more than float32: this asks for 23 of them
NEAR_TIE = 0.05  # of a step: so near, a kernel may round the other way, as one with fixed-point multipliers does
# Kernels flush denormals, also halfway through a formula. Those of float16 are normal in float32, and only rounded.
NEGLIGIBLE = {"float16": 2.0**-24, "bfloat16": 1e-35, "float32": 1e-35, "float64": 1e-300}


class Finding(AssertionError):
    """A kernel ran to its end, and did something wrong. Findings of one `kind` are taken for the same bug."""

    def __init__(self, message: str, kind: str = "wrong results") -> None:
        super().__init__(message)
        self.kind = kind


def tolerance_for(dtype: np.dtype, declared: float, roundings: int) -> float:
    """A kernel declares its tolerance for float32."""
    return declared * FLOAT64_GAIN if dtype.name == "float64" else declared + roundings * EPSILON.get(dtype.name, 0)


def wrong_elements(
    got: np.ndarray, expected: np.ndarray, accuracy: Accuracy, tolerance: float, scales: np.ndarray | float = 0
) -> np.ndarray:
    """An element's error is relative to its entry in `scales`, if that is larger than what `accuracy` names."""
    if not is_float(expected.dtype):
        if expected.dtype.kind == "b":
            return got.view(np.uint8) != expected
        if not accuracy.steps:
            return got != expected
        return np.abs(got.astype(np.float64) - expected) > accuracy.steps
    with np.errstate(all="ignore"):
        have = got.astype(np.float64)
        want = expected.astype(np.float64)
        right = (have == want) | (np.isnan(have) & np.isnan(want))
        if accuracy.relative_to != "nothing":
            sizes = np.where(np.isfinite(want), np.abs(want), 0)
            scale = np.maximum(sizes.max(initial=0) if accuracy.relative_to == "largest" else sizes, accuracy.floor)
            allowed = tolerance * np.maximum(scale, scales) + NEGLIGIBLE[expected.dtype.name]
            right |= (np.abs(have - want) <= allowed) & np.isfinite(have - want)
    return ~right


def wrong_results(case: Case, got: np.ndarray, expected: np.ndarray, tolerance: float, rounds: bool) -> np.ndarray:
    """A kernel that `rounds` its operands cannot tell one infinity from the other, or from NaN."""
    if case.accuracy.relative_to == "window":
        lengths = case.window_lengths()
        return wrong_elements(got, expected, case.accuracy, tolerance, lengths) & ~(np.isinf(lengths) & rounds)
    wrong = wrong_elements(got, expected, case.accuracy, tolerance)
    is_rounded = expected.dtype.kind in "iu" and case.accuracy.steps
    if is_rounded and (got != expected).any() and (exact := case.unrounded()) is not None:
        largest = np.abs(exact[np.isfinite(exact)]).max(initial=0)
        wrong |= (got != expected) & (np.abs(got - exact) > 0.5 + NEAR_TIE + tolerance * largest)
    return wrong


def require_right(got: np.ndarray, expected: np.ndarray, wrong: np.ndarray) -> None:
    if wrong.any():
        places = [tuple(index) for index in np.argwhere(wrong)[:4].tolist()]
        examples = "; ".join(f"at {index} got {got[index]!s}, expected {expected[index]!s}" for index in places)
        raise Finding(f"{np.count_nonzero(wrong)} of {wrong.size} results are wrong: {examples}")
