"""Reductions, global pooling among them, softmax, and the index of an extreme."""

import numpy as np

from minirt.backends.cuda.declarations import fusing, on_cuda
from minirt.backends.cuda.epilogue import Output, Term, fused_terms
from minirt.backends.cuda.lines import Lines, emit_reduce
from minirt.backends.cuda.loops import filled
from minirt.backends.cuda.views import wide
from minirt.core.dtypes import FLOAT64, NUMBERS, highest, is_float, lowest
from minirt.core.errors import InputError
from minirt.dispatch.registry import any_strides
from minirt.dispatch.workbench import Workbench
from minirt.graph.ir import Node
from minirt.opdefs.reduce import AlongAxis, LogSoftmax, ReduceMean, Reduction
from minirt.opdefs.search import ArgExtreme

# For each op, the function that folds, and given a dtype the value that changes nothing.
FOLDS = {
    "ReduceSum": ("Add", lambda dtype: 0),
    "ReduceMean": ("Add", lambda dtype: 0),
    "ReduceProd": ("Mul", lambda dtype: 1),
    "ReduceMax": ("Maximum", lowest),
    "ReduceMin": ("Minimum", highest),
    "ArgMax": ("Maximum", lowest),
    "ArgMin": ("Minimum", highest),
}


def fold_of(node: Node) -> tuple[str, np.generic]:
    function, neutral = FOLDS[node.op.name]
    return function, wide(node.x.dtype).type(neutral(node.x.dtype))


def reduce(node: Node[Reduction], bench: Workbench) -> None:
    op, x, y = node.op, bench.view(node.x), bench.view(node.y)
    function, start = fold_of(node)
    terms, working = [], start.dtype
    if isinstance(op, ReduceMean):
        if not is_float(x.dtype):
            if x.size == 0:
                raise InputError(f"{node}: the mean of no integers is undefined")
            start, working = np.dtype(f"{x.dtype.kind}8").type(0), FLOAT64
        terms = [Term("Div", filled(bench, x.size // y.size, working, ()))]
    emit_reduce(bench, x, op.axes, function, start, Output.of(y, terms + fused_terms(node, bench), working))


MEAN_TYPES = [name for name in NUMBERS if name not in ("int64", "uint64")]  # a sum of those may overflow

fusing("ReduceMean", "teams").dtype(*MEAN_TYPES).strides(any_strides).register(reduce)
for name in ("ReduceSum", "ReduceProd", "ReduceMax", "ReduceMin"):
    fusing(name, "teams").strides(any_strides).register(reduce)


@on_cuda("Softmax", "teams").strides(any_strides).register
@on_cuda("LogSoftmax", "teams").strides(any_strides).register
def softmax(node: Node[AlongAxis], bench: Workbench) -> None:
    op, x, y = node.op, bench.view(node.x), bench.view(node.y)
    output, start = Output.of(y.narrow(op.axis, 0, 1)), wide(x.dtype).type(-np.inf)
    step = y.strides[op.axis] if y.shape[op.axis] > 1 else 0
    Lines(bench, x, [op.axis]).emit(bench, "softmax", (isinstance(op, LogSoftmax),), output, start, step)


@on_cuda("ArgMax", "teams").strides(any_strides).register
@on_cuda("ArgMin", "teams").strides(any_strides).register
def arg_extreme(node: Node[ArgExtreme], bench: Workbench) -> None:
    op = node.op
    function, start = fold_of(node)
    lines = Lines(bench, bench.view(node.x), [op.axis])
    lines.emit(bench, "arg_extreme", (function, bool(op.last)), Output.of(bench.view(node.y)), start)
