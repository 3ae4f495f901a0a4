"""Builds a graph op by op, checking shapes and folding constants as it goes."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from minirt.core.dtypes import INT32, INT64, Shape, TensorType, is_half
from minirt.core.errors import InputError, NotKnownError
from minirt.core.free_sizes import Size, Table, cells_of, fixed, integer, objects, per_shape, table_of, value_of
from minirt.core.limits import MOST_AXES, UNLIMITED, Budget, Limits, extent_of
from minirt.core.strides import picked
from minirt.graph.ir import Graph, Node, Value
from minirt.opdefs.base import Op, Order, broadcast_shape, normal_axis, require
from minirt.opdefs.conv import Conv, DepthwiseConv, MatMul
from minirt.opdefs.elementwise import Cast, Narrowing
from minirt.opdefs.movement import Concat, Expand, Gather, Movement, Reshape, Slice, Transpose, require_indices
from minirt.opdefs.quantize import Dequantize
from minirt.opdefs.reduce import Reduction
from minirt.opdefs.window import Padding

NUMPY_BYTES = 32  # for each element that NumPy computes: a few temporaries of float64


@per_shape
def as_array(data: object, dtype: np.dtype | None) -> np.ndarray:
    with np.errstate(all="ignore"):
        return np.asarray(data, dtype)


def moved_sizes(
    op: Op, inputs: Sequence[Any], arrays: Sequence[Any], types: Sequence[TensorType]
) -> tuple[np.ndarray] | None:
    """A model's arithmetic on shapes mostly picks and joins free sizes. Done on the elements, that takes no replay."""
    if not isinstance(op, Reshape | Slice | Concat | Cast) or not any(isinstance(x, Table) for x in arrays):
        return None
    if any(x.dtype not in (INT32, INT64) or type(x.size) is not int or x.size > MOST_AXES for x in (*inputs, *types)):
        return None
    cells = [*map(cells_of, arrays)]
    if not isinstance(op, Cast):
        return (table_of(fixed(op).reference(*cells), types[0].dtype),)
    return (table_of(cells[0], types[0].dtype),) if all(abs(n) < 2**31 for n in cells[0].flat) else None


def quotient(shape: Shape, sizes: Shape) -> int:
    """What -1 stands for in `sizes`. A free size on both sides cancels, so that flattening gives a plain number."""
    left = list(shape)
    divisor = -1
    for size in sizes:
        twin = next((axis for axis, own in enumerate(left) if own is size), None)
        if twin is None:
            divisor *= size
        else:
            del left[twin]
    return math.prod(left) // divisor


class Builder:
    """`emit` adds any op. The other methods spell common conventions in terms of the ops that exist.

    Quantized weights stay behind their Dequantize, for the quantization pass to find, unless `fold_weights` is set.
    A tensor that could not fit the limit on memory is refused here, before anything is allocated for it.
    """

    def __init__(self, fold_weights: bool = False, limits: Limits = UNLIMITED) -> None:
        self.limits, self._memory = limits, Budget(limits, "memory_bytes")
        self.nodes: list[Node] = []
        self.name = ""  # given to the nodes that are emitted next
        self.inlined = 0  # the instructions that bodies have added
        self._fold_weights = fold_weights
        self._unfolded: dict[Value, Node] = {}
        self._contents: dict[Value, np.ndarray] = {}  # of the unfolded values that were asked for

    def scratch(self) -> "Builder":
        """For a trial, whose nodes are thrown away."""
        trial = Builder(self._fold_weights, self.limits)
        trial._unfolded = dict(self._unfolded)
        return trial

    def finish(self, inputs: dict[str, Value], outputs: dict[str, Value]) -> Graph:
        return Graph(inputs, outputs, ()).with_nodes(self.nodes)

    def constant(self, data: Any, dtype: np.dtype | None = None) -> Value:
        is_free = isinstance(data, tuple) and any(isinstance(number, Size) for number in data)
        array = table_of(objects(data), np.dtype(dtype)) if is_free else as_array(data, dtype)
        value = Value.of(array)
        self._memory.spend(value.nbytes if value_of(array).base is None else 0, "a constant")
        return value

    def require_table(self, shape: Sequence[int]) -> None:
        """Call this before working out an array whose shape comes from a file."""
        self._memory.require(NUMPY_BYTES * extent_of(tuple(shape)), f"a table of shape {tuple(shape)}")

    def is_known(self, value: Value) -> bool:
        """Whether the value follows from constants and shapes alone."""
        return value.constant is not None or value in self._unfolded

    def data(self, value: Value) -> np.ndarray:
        """The contents of a known value."""
        if value.constant is not None:
            return value.constant
        if value not in self._unfolded:
            raise NotKnownError(f"needs the contents of a {value} tensor that is only computed at run time")
        pending = [value]  # not recursion, which a long chain would exhaust
        while value not in self._contents:
            node = self._unfolded[pending[-1]]
            missing = [x for x in node.reads() if x.constant is None and x not in self._contents]
            pending += missing
            if not missing and pending.pop() not in self._contents:
                arrays = [None if x is None else self.data(x) for x in node.inputs]
                self._contents.update(zip(node.outputs, node.evaluate(arrays), strict=True))
        return self._contents[value]

    def emit(self, op: Op, *inputs: Value | None) -> Value:
        return self.emit_all(op, *inputs)[0]

    def emit_all(self, op: Op, *inputs: Value | None) -> tuple[Value, ...]:
        while inputs and inputs[-1] is None:
            inputs = inputs[:-1]
        present = [*filter(None, inputs)]
        folds = self._fold_weights or not isinstance(op, Dequantize)
        known = all(map(self.is_known, present))
        types = () if op.data_dependent else op.output_types(inputs)
        self._require_room(op, inputs, types, known)
        if op.data_dependent or (known and folds and all(value.constant is not None for value in present)):
            return self._folded(op, inputs, types)
        outputs = tuple([Value(kind.shape, kind.dtype) for kind in types])
        node = Node(op, inputs, outputs, self.name)
        self.nodes.append(node)
        if known:
            self._unfolded.update(dict.fromkeys(outputs, node))
            self._memory.spend(sum(y.nbytes for y in outputs), op)
        return outputs

    def _require_room(self, op: Op, inputs: Sequence[Value | None], types: Sequence[TensorType], known: bool) -> None:
        for y in types:
            if len(y.shape) > MOST_AXES:
                raise InputError(f"a tensor may have at most {MOST_AXES} axes, but this needs {y.ndim}")
        tensors = [*filter(None, inputs), *types]
        numpy_bytes = NUMPY_BYTES if known and not isinstance(op, Movement) else 0
        if types and (workspace := op.workspace(inputs, types[0])):
            self._memory.require(workspace * (numpy_bytes or tensors[0].dtype.itemsize), op)
        for tensor in tensors:
            self._memory.require(extent_of(tensor.shape) * (numpy_bytes or tensor.dtype.itemsize), op)

    def _folded(self, op: Op, inputs: Sequence[Value | None], types: Sequence[TensorType]) -> tuple[Value, ...]:
        arrays = [None if x is None else self.data(x) for x in inputs]
        results = moved_sizes(op, inputs, arrays, types) or op.evaluate(arrays, types or None)
        shapes = [y.shape for y in types] or [y.shape for y in results]
        values = tuple(Value(shape, y.dtype, y) for shape, y in zip(shapes, results, strict=True))
        copies = (y for y in values if not np.may_share_memory(value_of(y.constant), value_of(arrays[0])))
        self._memory.spend(sum(y.nbytes for y in copies), op)
        return values

    def cast(self, x: Value, dtype: np.dtype, is_asked_for: bool = False) -> Value:
        kind = Narrowing if is_half(dtype) and not is_asked_for else Cast
        return x if x.dtype == dtype else self.emit(kind(dtype.name), x)

    def reshape(self, x: Value, shape: Sequence[int]) -> Value:
        """One size may be -1, for whatever is left."""
        sizes = tuple(map(integer, shape))
        if sizes.count(-1) == 1:
            rest = -math.prod(sizes)
            require(rest > 0 and x.size % rest == 0, f"cannot reshape {x.shape} ({x.size} elements) to shape {sizes}")
            sizes = tuple(quotient(x.shape, sizes) if size == -1 else size for size in sizes)
        return x if sizes == x.shape else self.emit(Reshape(sizes), x)

    def with_rank(self, x: Value, ndim: int) -> Value:
        """Add leading axes of size 1, as broadcasting does."""
        return self.reshape(x, (1,) * (ndim - x.ndim) + x.shape)

    def transpose(self, x: Value, perm: Sequence[int]) -> Value:
        order: Order = tuple(map(int, perm))
        if order == tuple(range(len(x.shape))):
            return x
        op = Transpose(order)
        shape = op.infer(x).shape
        # Three come with each convolution of an ONNX file, and need none of the checks on memory.
        if x.constant is not None:
            return Value(shape, x.dtype, x.constant.transpose(order))
        self.nodes.append(Node(op, (x,), (Value(shape, x.dtype),), self.name))
        if x in self._unfolded:
            self._unfolded[self.nodes[-1].y] = self.nodes[-1]
        return self.nodes[-1].y

    def channels_last(self, x: Value) -> Value:
        if x.ndim < 2:
            raise InputError(f"x needs a batch axis and a channel axis, got shape {x.shape}")
        return self.transpose(x, (0, *range(2, x.ndim), 1))

    def channels_first(self, x: Value) -> Value:
        return self.transpose(x, (0, x.ndim - 1, *range(1, x.ndim - 1)))

    def slice(self, x: Value, cuts: dict[int, slice]) -> Value:
        """Python's slicing, on the axes that `cuts` names."""
        by_axis = {normal_axis(axis, x.ndim): cut for axis, cut in cuts.items()}
        require(all(cut.step != 0 for cut in cuts.values()), "a slice's step must not be 0")
        picks = [picked(size, by_axis.get(axis, slice(None))) for axis, size in enumerate(x.shape)]
        start = tuple(integer(first) if count else 0 for first, count, _ in picks)
        step = tuple(integer(step) if count > 1 else 1 for _, count, step in picks)
        counts = tuple(integer(count) for _, count, _ in picks)
        return x if counts == x.shape and all(each == 1 for each in step) else self.emit(Slice(start, counts, step), x)

    def split(self, x: Value, sizes: Sequence[int], axis: int) -> list[Value]:
        length = x.shape[normal_axis(axis, x.ndim)]
        fits = all(size >= 0 for size in sizes) and sum(sizes) == length
        require(fits, f"sizes {tuple(sizes)} must add up to {length}, the size of axis {axis} of shape {x.shape}")
        ends = itertools.accumulate(sizes)
        return [self.slice(x, {axis: slice(end - size, end)}) for size, end in zip(sizes, ends, strict=True)]

    def expand(self, x: Value, shape: Sequence[int]) -> Value:
        """Broadcast `x` against a shape."""
        result = broadcast_shape(x=x.shape, shape=tuple(map(integer, shape)))
        x = self.with_rank(x, len(result))
        return x if result == x.shape else self.emit(Expand(result), x)

    def tile(self, x: Value, repeats: Sequence[int]) -> Value:
        fits = len(repeats) == x.ndim and min(repeats, default=0) >= 0
        require(fits, f"repeats needs {x.ndim} counts of at least 0 for shape {x.shape}, got {tuple(repeats)}")
        pairs = list(zip(repeats, x.shape, strict=True))
        spaced = self.reshape(x, [entry for size in x.shape for entry in (1, size)])
        repeated = self.expand(spaced, [entry for pair in pairs for entry in pair])
        return self.reshape(repeated, [count * size for count, size in pairs])

    def gather(self, x: Value, indices: Value, axis: int) -> Value:
        """`numpy.take`, with indices of any shape."""
        axis = normal_axis(axis, x.ndim)
        if indices.constant is not None and indices.size == 1 and indices.dtype.kind in "iu":
            require_indices(indices.constant, x.shape[axis])
            index = int(indices.constant.item()) % x.shape[axis]
            picked = self.slice(x, {axis: slice(index, index + 1)})
        else:
            picked = self.emit(Gather(axis), x, self.reshape(indices, (indices.size,)))
        return self.reshape(picked, x.shape[:axis] + indices.shape + x.shape[axis + 1 :])

    def reduce(self, kind: type[Reduction], x: Value, axes: Sequence[int], keep_axes: bool) -> Value:
        reduced = tuple(sorted(normal_axis(int(axis), x.ndim) for axis in axes))
        y = self.emit(kind(reduced), x) if reduced else x
        return y if keep_axes else self.reshape(y, [size for axis, size in enumerate(x.shape) if axis not in reduced])

    def matmul(self, a: Value, b: Value, bias: Value | None = None) -> Value:
        """`numpy.matmul`, where either side may be a vector."""
        rows = self.reshape(a, (1, a.size)) if a.ndim == 1 else a
        columns = self.reshape(b, (b.size, 1)) if b.ndim == 1 else b
        y = self.emit(MatMul(), rows, columns, bias)
        return self.reshape(y, y.shape[:-2] + y.shape[-2:-1] * (a.ndim > 1) + y.shape[-1:] * (b.ndim > 1))

    def conv(
        self, x: Value, w: Value, bias: Value | None, stride: Shape, dilation: Shape, padding: Padding, groups: int
    ) -> Value:
        """A DepthwiseConv where each of several channels is a group, else a Conv."""
        if groups > 1 and x.shape[-1:] == (groups,):
            return self.emit(DepthwiseConv(stride, dilation, padding), x, w, bias)
        return self.emit(Conv(stride, dilation, padding, groups), x, w, bias)
