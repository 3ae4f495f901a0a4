"""How far two models' outputs differ over samples."""

import math
from collections.abc import Mapping

import numpy as np

from minirt.core.dtypes import is_float
from minirt.reports import Facts

ERROR_NOTE = (
    "error is the root mean square of the differences, over the standard deviation of the first model's output. "
    "For integers it is the share that differ."
)


class OutputAgreement:
    """A sample whose output changes its shape, or which of its numbers are finite, counts as wholly wrong."""

    def __init__(self) -> None:
        self.squares: list[float] = []  # for each sample, the mean of the squared differences. NaN if wholly wrong
        self.moments = np.zeros(3)  # the sums of 1, y and y^2, over the samples' means
        self.same_classes: list[bool] = []
        self.are_floats = True

    def add(self, wanted: np.ndarray, got: np.ndarray) -> None:
        self.are_floats = is_float(wanted.dtype)
        is_finite = np.isfinite(wanted)
        if not np.array_equal(is_finite, np.isfinite(got)):
            self.squares.append(math.nan)
            return
        y = wanted[is_finite].astype(np.float64)
        differences = got[is_finite] - y
        differences = differences if self.are_floats else differences != 0
        self.squares.append(float(np.square(differences).sum() / max(y.size, 1)))
        self.moments += (1, y.mean(), np.square(y).mean()) if y.size else 0
        row_shape = wanted.shape[1:] or wanted.shape
        if wanted.ndim != 3 and max(row_shape, default=0) == math.prod(row_shape) > 1:  # three axes: boxes
            rows = (each.reshape(len(each) if each.ndim > 1 else 1, -1).argmax(1) for each in (wanted, got))
            self.same_classes += np.equal(*rows).tolist()

    def errors(self) -> np.ndarray:
        """Of each sample."""
        count, total, squares = self.moments
        variance = max(squares - total**2 / max(count, 1), 1e-12 * squares) / max(count, 1) or 1
        return np.nan_to_num(np.sqrt(np.divide(self.squares, variance)) if self.are_floats else self.squares, nan=1)

    @property
    def error(self) -> float:
        return float(np.sqrt(np.square(self.errors()).mean()) if self.are_floats else self.errors().mean())

    @property
    def same_class(self) -> float | None:
        """For an output that is one row of scores for each input."""
        return float(np.mean(self.same_classes)) if self.same_classes else None


class Agreement(dict[str, OutputAgreement]):
    def add(self, wanted: Mapping[str, np.ndarray], got: Mapping[str, np.ndarray]) -> None:
        for (name, y), other in zip(wanted.items(), got.values(), strict=True):
            self.setdefault(name, OutputAgreement()).add(y, other)

    @property
    def error(self) -> float:
        return max(output.error for output in self.values())

    def errors(self) -> np.ndarray:
        """Of each sample's worst output."""
        return np.max([output.errors() for output in self.values()], axis=0)

    def worst_first(self) -> list[int]:
        return np.argsort(-self.errors(), kind="stable").tolist()

    def facts(self) -> list[Facts]:
        return [{"name": name, "error": each.error, "same_class": each.same_class} for name, each in self.items()]

    def lines(self) -> list[str]:
        return [
            f"Output {name!r}: error {each.error:.2%}"
            + ("" if each.same_class is None else f", the same class for {each.same_class:.1%}")
            for name, each in self.items()
        ]
