"""A session's inputs and outputs as onnxruntime describes them: what the file declares, and what follows from it."""

import contextlib
import functools
from collections.abc import Iterable

import numpy as np

from minirt.compat.onnxruntime_options import SessionOptions
from minirt.core.dtypes import TensorType
from minirt.core.errors import MinirtError
from minirt.core.limits import Limits
from minirt.formats.onnx.schema import Message, text
from minirt.graph.program import Program, TensorSpec
from minirt.model.shapes import Types, inferred_types

Axes = list[int | str | None]  # each a size, the name of a free one, or None
Trial = dict[str, int]  # a value for each free size

TYPE_NAMES = {"float32": "float", "float64": "double"}
# What free sizes are tried at. The round ones suit nets that halve a side many times, and the primes hide no rounding.
TRIAL_SIZES = (1, 3, 64, 67, 1024, 1031, 65536, 65539)
TRIAL_LIMITS = Limits(memory_bytes=256 << 20)  # a trial works out the constants that follow from the sizes


def type_string(dtype: np.dtype | None) -> str:
    return f"tensor({'undefined' if dtype is None else TYPE_NAMES.get(dtype.name, dtype.name)})"


def declared_axes(spec: TensorSpec, info: Message, options: SessionOptions) -> Axes | None:
    """With the sizes that the options give to free ones."""
    if spec.shape is None:
        return None
    axes: Axes = []
    for size, dim in zip(spec.shape, info.type.tensor_type.shape.dim, strict=False):
        name = text(dim.dim_param)
        given = options._sizes_by_denotation.get(text(dim.denotation).lower(), options._sizes.get(name, name or None))
        axes.append(given if size is None else size)
    return axes


def merged(declared: Axes | None, inferred: Axes | None) -> Axes:
    """An inferred number beats a declared name. If the two contradict each other, only what they share is left."""
    if declared is None or inferred is None:
        return list(declared or inferred or ())
    if len(declared) != len(inferred):
        return []
    pairs = list(zip(declared, inferred, strict=True))
    if any(isinstance(said, int) and isinstance(found, int) and said != found for said, found in pairs):
        return [said if said == found else None for said, found in pairs]
    return [found if said is None or isinstance(found, int) else said for said, found in pairs]


class ShapeInference:
    """The outputs' types, from those of the inputs. Each free size is tried at its smallest and at its largest."""

    def __init__(self, program: Program, declared: dict[str, Axes | None]) -> None:
        self.program = program
        self.names = {axis for spec in program.inputs for axis in declared[spec.name] or () if isinstance(axis, str)}
        # Unnamed sizes at the same position mostly have to be equal.
        self.inputs = {
            spec: [f"(axis {at})" if axis is None else axis for at, axis in enumerate(declared[spec.name] or ())]
            for spec in program.inputs
        }

    def first_that_fits(self, candidates: Iterable[Trial]) -> tuple[Trial, Types] | None:
        for sizes in candidates:
            shapes = {spec: [sizes[n] if isinstance(n, str) else n for n in axes] for spec, axes in self.inputs.items()}
            inputs = {spec.name: TensorType(tuple(shape), np.dtype(spec.dtype)) for spec, shape in shapes.items()}
            with contextlib.suppress(MinirtError):
                return sizes, inferred_types(self.program, inputs, TRIAL_LIMITS)
        return None

    @functools.cached_property
    def trials(self) -> list[tuple[Trial, Types]]:
        """One with all free sizes small, and then one for each that can grow alone."""
        is_batch = {n: not at for axes in self.inputs.values() for at, n in enumerate(axes) if isinstance(n, str)}
        candidates = ({name: 1 if is_batch[name] else size for name in is_batch} for size in TRIAL_SIZES)
        if (small := self.first_that_fits(candidates)) is None:
            return []
        sizes = small[0]
        grown = (
            self.first_that_fits(sizes | {name: size} for size in reversed(TRIAL_SIZES) if size > sizes[name])
            for name in sizes
        )
        return [small, *filter(None, grown)]

    def dtype(self, name: str) -> np.dtype | None:
        return next((types[name].dtype for _, types in self.trials if name in types), None)

    def axes(self, name: str) -> Axes | None:
        shapes = [types[name].shape for _, types in self.trials if name in types]
        has_ranks = all(spec.shape is not None for spec in self.inputs)
        if not has_ranks or len(shapes) < len(self.trials) or len({*map(len, shapes)}) != 1:
            return None
        if len(self.trials) <= len(self.trials[0][0]):  # a free size that never grew would pass for a fixed one
            return [None] * len(shapes[0])
        followed = {tuple(sizes[free] for sizes, _ in self.trials): free for free in self.names}
        return [seen[0] if len({*seen}) == 1 else followed.get(seen) for seen in zip(*shapes, strict=True)]


class NodeArg:
    """Most callers want only the name, so nothing is inferred until it is read."""

    def __init__(self, spec: TensorSpec, declared: Axes | None, inference: ShapeInference | None = None) -> None:
        self.name = spec.name
        self._dtype = spec.dtype
        self._declared = declared
        self._inference = inference

    @property
    def type(self) -> str:
        return type_string(self._inference.dtype(self.name) if self._dtype is None and self._inference else self._dtype)

    @property
    def shape(self) -> Axes:
        return merged(self._declared, self._inference.axes(self.name) if self._inference else None)

    def __repr__(self) -> str:
        return f"NodeArg(name={self.name!r}, type={self.type!r}, shape={self.shape})"
