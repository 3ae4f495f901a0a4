"""Reductions, global pooling among them, softmax and layer normalization."""

import math

from minirt.backends.cpu.epilogue import any_pixel_stride, stages_refusal, stages_struct
from minirt.backends.cpu.loops import copy, dense
from minirt.backends.cpu.native import family, lanes
from minirt.core.dtypes import FLOAT32, Shape
from minirt.core.strides import ceil_div
from minirt.dispatch.registry import built_in
from minirt.dispatch.workbench import Params, View, Workbench
from minirt.graph.ir import Node
from minirt.opdefs.reduce import AlongAxis, LogSoftmax, ReduceMean, Reduction, Standardize

# Above this many elements, neighbouring axes are still reduced one by one. The first step then streams through the
# tensor, and has rows for the threads to share.
MERGED_ELEMENTS = 1 << 16


def as_lines(view: View, first: int, last: int) -> View | None:
    """[outer, count, inner], where `count` spans the axes from `first` to `last` and `inner` is adjacent."""
    shape = view.shape
    lines = view.try_reshape(
        (math.prod(shape[:first]), math.prod(shape[first : last + 1]), math.prod(shape[last + 1 :]))
    )
    return lines if lines and (lines.shape[2] == 1 or lines.strides[2] == 1) else None


def lines_struct(x: View, y: View, **fields: object) -> Params:
    return {
        "x": x.ref,
        "y": y.ref,
        "count": x.shape[1],
        "inner": x.shape[2],
        "x_outer_stride": x.strides[0],
        "x_stride": x.strides[1],
        "y_outer_stride": y.strides[0],
        "y_stride": y.strides[1],
        "kind": 0,
        "scale": 1,
        "logarithm": False,
    } | fields


def line_views(bench: Workbench, x: View, y: View, first: int, last: int) -> tuple[View, View, View]:
    """Both as lines, through dense copies where gaps between pixels prevent that; and what stands in for `y`."""
    x_lines = as_lines(x, first, last) or as_lines(dense(bench, x), first, last)
    target = y if as_lines(y, first, last) else bench.temporary(y.shape, y.dtype)
    y_lines = as_lines(target, first, last)
    assert x_lines and y_lines
    return x_lines, y_lines, target


def axis_runs(axes: tuple[int, ...], shape: Shape, merge: bool) -> list[list[int]]:
    """The last axes merge anyway, as far as they stay few elements: one alone may make lines shorter than a vector."""
    runs: list[list[int]] = []
    for axis in sorted(axes):
        is_trailing = len(shape) - 1 in axes and math.prod(shape[axis - 1 :]) <= MERGED_ELEMENTS
        if runs and runs[-1][-1] == axis - 1 and (merge or is_trailing):
            runs[-1].append(axis)
        else:
            runs.append([axis])
    return runs


def reduce(node: Node[Reduction], bench: Workbench) -> None:
    op, x, y = node.op, bench.view(node.x), bench.view(node.y)
    native = family("reduction")
    runs = axis_runs(op.axes, x.shape, merge=x.size <= MERGED_ELEMENTS or x.shape[-1] >= 8 * native.REDUCED_TOGETHER)
    for run in reversed(runs):
        shape = tuple(1 if axis in run else size for axis, size in enumerate(x.shape))
        x_lines, y_lines, x = line_views(
            bench, x, y if run is runs[0] else bench.temporary(shape, FLOAT32), run[0], run[-1]
        )
        outer, count, inner = x_lines.shape
        scale = (1 / count if count else math.nan) if isinstance(op, ReduceMean) else 1
        params = lines_struct(x_lines, y_lines, kind=getattr(native, op.name.replace("Mean", "Sum")), scale=scale)
        items = outer * ceil_div(inner, native.REDUCED_TOGETHER)
        bench.add_native(native.reduction, params, items, x_lines.size / 4)
    copy(bench, x, y)


for op_name in ("ReduceSum", "ReduceMean", "ReduceProd", "ReduceMax", "ReduceMin"):
    built_in(op_name).label("simd").dtype("float32").strides(any_pixel_stride).register(reduce)


@built_in("Softmax").label("simd").dtype("float32").strides(any_pixel_stride).register
@built_in("LogSoftmax").label("simd").dtype("float32").strides(any_pixel_stride).register
def softmax(node: Node[AlongAxis], bench: Workbench) -> None:
    op, y = node.op, bench.view(node.y)

    def emit(source: View, target: View) -> None:
        params = lines_struct(source, target, logarithm=isinstance(op, LogSoftmax))
        items = source.shape[0] * ceil_div(source.shape[2], lanes())
        bench.add_native(family("reduction").softmax, params, items, 2 * source.size)

    x_lines, y_lines, result = line_views(bench, bench.view(node.x), y, op.axis, op.axis)
    outer, count, inner = x_lines.shape
    if inner == 1 and count < lanes() <= outer:  # many short lines: give each a lane
        transposed = dense(bench, x_lines.transpose((2, 1, 0)))
        normalised = bench.temporary(transposed.shape, FLOAT32)
        emit(transposed, normalised)
        copy(bench, normalised.transpose((2, 1, 0)), y_lines)
    else:
        emit(x_lines, y_lines)
    copy(bench, result, y)


def standardize_refusal(node: Node[Standardize]) -> str | None:
    return stages_refusal(node.epilogue, node.y) if node.op.axis == node.x.ndim - 1 else "needs the last axis"


STANDARDIZE = built_in("Standardize").label("simd").dtype("float32").fuses().unless(standardize_refusal)


@STANDARDIZE.strides(any_pixel_stride).register
def standardize(node: Node[Standardize], bench: Workbench) -> None:
    x = bench.view(node.x)
    y = bench.view(node.y)
    params = {
        "x": x.ref,
        "y": y.ref,
        "count": x.shape[-1],
        "x_stride": x.pixel_stride,
        "y_stride": y.pixel_stride,
        "epsilon": node.op.epsilon,
        "epilogue": stages_struct(node.epilogue, bench),
    }
    bench.add_native(family("reduction").standardize, params, math.prod(x.shape[:-1]), x.size / 2)
