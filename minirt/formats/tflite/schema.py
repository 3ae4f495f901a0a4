"""What a .tflite file says, as plain objects."""

from collections.abc import Sequence
from types import SimpleNamespace

import numpy as np

from minirt.core.dtypes import Quantization, Shape
from minirt.core.immutable import Record
from minirt.core.limits import MOST_RANK, extent_of
from minirt.formats.tflite.layouts import FlatTable
from minirt.opdefs.base import require

# The fields of an options table by their names in the schema, such as `options.stride_w`.
Options = SimpleNamespace

VARIABLE = "variable"
RESOURCE = "resource"
COMPLEX = "complex64"

# TFLite counts a tensor's elements in an int32, so a larger size can only come from damage.
MAX_ELEMENTS = 2**31 - 1
NUMBER_BYTES = 40  # about what Python needs to hold a number in a list


def possible_shape(sizes: Sequence[int]) -> Shape:
    """Check a shape that comes from a file before anything is allocated for it."""
    shape = tuple(sizes)
    fits = len(shape) <= MOST_RANK and all(size >= 0 for size in shape) and extent_of(shape) <= MAX_ELEMENTS
    require(fits, f"shape {shape} is impossible")
    return shape


class FileTensor(Record, eq=False):
    name: str  # unique within the model
    shape: Shape  # a free size stands here as 1
    signature: tuple[int | None, ...] | None  # None for a free size, or where even the rank is unknown
    dtype: np.dtype
    quantization: Quantization | None
    data: np.ndarray | None
    kind: str = ""  # VARIABLE, RESOURCE or COMPLEX. A complex one is float32, with one more axis in front for its parts


class Operator(Record):
    kind: str  # such as "CONV_2D", or the name of a custom operator
    is_custom: bool
    inputs: tuple[FileTensor | None, ...]
    outputs: tuple[FileTensor, ...]
    table: FlatTable  # the file's, which has its options
    custom_options: bytes

    @property
    def name(self) -> str:
        return self.outputs[0].name if self.outputs else ""


class FileGraph(Record):
    inputs: tuple[FileTensor, ...]
    outputs: tuple[FileTensor, ...]
    operators: tuple[Operator, ...]


class FileSignature(Record):
    """An entry point: a subgraph, and its own names for that one's tensors."""

    subgraph: int
    inputs: dict[str, FileTensor]
    outputs: dict[str, FileTensor]
