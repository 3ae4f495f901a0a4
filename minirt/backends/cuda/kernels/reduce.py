"""Emits reduce.cu: reductions, global pooling among them, softmax, and the index of an extreme."""

from collections.abc import Sequence

import numpy as np

from minirt.backends.cuda.declarations import fusing, on_cuda
from minirt.backends.cuda.epilogue import Output, Term, fused_terms
from minirt.backends.cuda.kernels.elementwise import dense, filled
from minirt.backends.cuda.launch import ENOUGH_THREADS, WARP, launch, slices_fields
from minirt.backends.cuda.sources import Argument, constant, spelled
from minirt.backends.cuda.views import RANK, five_axes, merged, pieces, wide
from minirt.core.dtypes import FLOAT64, NUMBERS, highest, is_float, lowest
from minirt.core.errors import InputError
from minirt.core.immutable import replace
from minirt.core.strides import ceil_div
from minirt.dispatch.registry import any_strides
from minirt.dispatch.workbench import View, Workbench
from minirt.graph.ir import Node
from minirt.opdefs.base import inverse_order
from minirt.opdefs.reduce import AlongAxis, LogSoftmax, ReduceMean, Reduction
from minirt.opdefs.search import ArgExtreme

TEAM_SIZES = (1, 8, 32, 256)
SHORT_SHARE = 4  # elements for each member: with so few, a larger team would only add barriers
LONG_SHARE = 64  # with more, and too few threads, a reduction is quicker in slices

# For each op, the function that folds, and given a dtype the value that changes nothing.
FOLDS = {
    "ReduceSum": ("Add", lambda dtype: 0),
    "ReduceMean": ("Add", lambda dtype: 0),
    "ReduceProd": ("Mul", lambda dtype: 1),
    "ReduceMax": ("Maximum", lowest),
    "ReduceMin": ("Minimum", highest),
    "ArgMax": ("Maximum", lowest),
    "ArgMin": ("Minimum", highest),
    "AvgPool": ("Add", lambda dtype: 0),
    "MaxPool": ("Maximum", lowest),
}


def fold_of(node: Node) -> tuple[str, np.generic]:
    function, neutral = FOLDS[node.op.name]
    return function, wide(node.x.dtype).type(neutral(node.x.dtype))


def team_size(lines: int, length: int, adjacent: bool) -> int:
    """Lines that lie side by side leave at least 8 to a block, which is 32 bytes of each access."""
    sizes = TEAM_SIZES if adjacent or lines == 1 else TEAM_SIZES[:-1]
    least = WARP if adjacent else 1
    suits = (n for n in sizes if length <= n * SHORT_SHARE or (n >= least and lines * n >= ENOUGH_THREADS))
    return next(suits, sizes[-1])


def team_blocks(lines: int, size: int) -> int:
    return ceil_div(lines, constant("TEAM_BLOCK") // size)


def only(view: View, axes: Sequence[int]) -> View:
    """What is left at index 0 of all other axes."""
    return replace(view, shape=tuple(size if axis in axes else 1 for axis, size in enumerate(view.shape)))


class Lines:
    """The lines of `x` along some axes. `starts` has the first element of each, and `along` is the first line."""

    def __init__(self, bench: Workbench, x: View, axes: Sequence[int]) -> None:
        others = [axis for axis in range(len(x.shape)) if axis not in axes]
        if len(merged([only(x, axes)])[0].shape) > RANK:
            order = (*others, *axes)
            x = dense(bench, x.transpose(order)).transpose(inverse_order(order))
        self.bench = bench
        self.starts = only(x, others)
        self.along = five_axes(merged([only(x, axes)])[0])
        self.adjacent = abs(self.along.strides[-1]) == 1
        self.team = team_size(self.starts.size, self.along.size, self.adjacent)

    def best_slices(self) -> int:
        threads = self.starts.size * self.team
        share = ceil_div(self.along.size, self.team)
        if share > LONG_SHARE and 0 < threads < ENOUGH_THREADS:
            return min(ceil_div(share, 2 * SHORT_SHARE), ceil_div(4 * ENOUGH_THREADS, threads))
        return 1

    def emit(
        self, name: str, arguments: Sequence[Argument], y: Output, start: np.generic, y_along: int = 0, slices: int = 1
    ) -> None:
        """`y` has the shape of `starts`. The kernel folds in the type of `start`."""
        length = ceil_div(self.along.size, slices)
        for starts, *views in pieces([self.starts, *y.views]):
            piece = y.with_views(views)
            fields = {"lines": starts.shape, "along": self.along.shape, "x": starts, "x_along": self.along}
            fields |= {"output": piece.fields, "y_along": y_along, "start": start}
            blocks = team_blocks(starts.size, self.team)
            fields["slices"] = slices_fields(self.bench, slices, length, blocks, starts.size, start.dtype)
            instance = spelled(name, starts.dtype, *arguments, spelled("Team", self.team, self.adjacent), piece.type())
            launch(self.bench, instance, {"p": fields}, blocks, slices=slices)


def reduce(node: Node[Reduction], bench: Workbench) -> None:
    function, start = fold_of(node)
    terms = fused_terms(node, bench)
    working = start.dtype
    if isinstance(node.op, ReduceMean):
        if not is_float(node.x.dtype):
            if node.x.size == 0:
                raise InputError(f"{node}: the mean of no integers is undefined")
            start = np.dtype(f"{node.x.dtype.kind}8").type(0)
            working = FLOAT64
        terms = [Term("Div", filled(bench, node.x.size // node.y.size, working, ())), *terms]
    lines = Lines(bench, bench.view(node.x), node.op.axes)
    output = Output.of(bench.view(node.y), terms, working)
    lines.emit("reduce", (start.dtype, function), output, start, slices=lines.best_slices())


MEAN_TYPES = [name for name in NUMBERS if name not in ("int64", "uint64")]  # a sum of those may overflow

fusing("ReduceMean", "teams").dtype(*MEAN_TYPES).strides(any_strides).register(reduce)
for name in ("ReduceSum", "ReduceProd", "ReduceMax", "ReduceMin"):
    fusing(name, "teams").strides(any_strides).register(reduce)


@on_cuda("Softmax", "teams").strides(any_strides).register
@on_cuda("LogSoftmax", "teams").strides(any_strides).register
def softmax(node: Node[AlongAxis], bench: Workbench) -> None:
    axis = node.op.axis
    y = bench.view(node.y)
    start = wide(y.dtype).type(-np.inf)
    step = y.strides[axis] if y.shape[axis] > 1 else 0
    lines = Lines(bench, bench.view(node.x), [axis])
    lines.emit("softmax", (isinstance(node.op, LogSoftmax),), Output.of(y.narrow(axis, 0, 1)), start, step)


@on_cuda("ArgMax", "teams").strides(any_strides).register
@on_cuda("ArgMin", "teams").strides(any_strides).register
def arg_extreme(node: Node[ArgExtreme], bench: Workbench) -> None:
    function, start = fold_of(node)
    lines = Lines(bench, bench.view(node.x), [node.op.axis])
    lines.emit("arg_extreme", (function, bool(node.op.last)), Output.of(bench.view(node.y)), start)
