"""Emits sampling.cu: Pad and Resize as tables, Gather, and the resampler."""

import math
from collections.abc import Mapping

import numpy as np

from minirt.backends.cuda.declarations import fusing, on_cuda
from minirt.backends.cuda.epilogue import Output, fused_terms, rounding_terms
from minirt.backends.cuda.kernels.elementwise import check_range, emit_map, reshaped
from minirt.backends.cuda.launch import Fault, Fields, indexable, launch_over, scalar
from minirt.backends.cuda.sources import spelled
from minirt.backends.cuda.views import RANK, as_bits, as_one_row, five_axes, image, vector_width
from minirt.core.dtypes import FLOAT64, Shape, is_float
from minirt.core.immutable import Record
from minirt.core.strides import Strides, is_dense, reshaped_strides
from minirt.dispatch.workbench import View, Workbench
from minirt.graph.ir import Node, Value
from minirt.opdefs.movement import Gather, Pad
from minirt.opdefs.resize import Resize


class AxisTable(Record):
    """For each new position along an axis, the cells that it reads, and their weights unless it just copies one."""

    cells: np.ndarray
    weights: np.ndarray | None = None

    def fields(self, bench: Workbench, dtype: np.dtype) -> Fields:
        weights = None if self.weights is None else bench.constant(self.weights.astype(dtype))
        return {"cells": bench.constant(self.cells.astype(np.int32)), "weights": weights, "taps": self.cells.shape[1]}


def around_axis(shape: Shape, axis: int) -> Shape:
    return math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])


def emit_tables(bench: Workbench, x: View, output: Output, tables: Mapping[int, AxisTable], fill: float = 0) -> None:
    """`tables` has an entry for each axis that changes."""
    blends = any(table.weights is not None for table in tables.values())
    if len(x.shape) > RANK or not tables:
        for axis, table in tables.items():  # one at a time, so that the axes around it merge
            shape = (*x.shape[:axis], len(table.cells), *x.shape[axis + 1 :])
            y = bench.temporary(around_axis(shape, axis), output.working if blends else x.dtype)
            emit_tables(bench, reshaped(bench, x, around_axis(x.shape, axis)), Output.of(y), {1: table}, fill)
            x = y.reshape(shape)
        emit_map(bench, x, output)
        return
    five = range(len(x.shape) - RANK, len(x.shape))
    axes = [tables[axis].fields(bench, output.working) if axis in tables else {"taps": 1} for axis in five]
    x = five_axes(x)
    output = output.through(five_axes)
    lanes = 1 if five[-1] in tables else output.vector_width(x)
    if blends:
        output.launch(bench, "blend", x.dtype, lanes=lanes, x=x, tables={"axes": axes})
    else:
        output.launch(bench, "pick", x.dtype, lanes=lanes, x=x, tables={"axes": axes}, fill=scalar(fill, x.dtype))


@fusing("Pad", "tables").register
def pad(node: Node[Pad], bench: Workbench) -> None:
    op = node.op
    indexable(node.y.size)
    tables = {
        axis: AxisTable(Pad((pair,), op.mode, -1).reference(np.arange(node.x.shape[axis]))[:, None])
        for axis, pair in enumerate(op.padding)
        if any(pair)
    }
    output = Output.of(bench.view(node.y), fused_terms(node, bench))
    emit_tables(bench, bench.view(node.x), output, tables, op.value if op.mode == "constant" else 0)


@fusing("Resize", "tables").register
def resize(node: Node[Resize], bench: Workbench) -> None:
    op = node.op
    y = bench.view(node.y)
    indexable(y.size)
    tables = {axis: AxisTable(*op.taps(axis, node.x.shape[axis])) for axis in op.changed_axes(node.x.shape)}
    output = Output.of(y, fused_terms(node, bench))
    if op.mode == "nearest":
        tables = {axis: AxisTable(table.cells) for axis, table in tables.items()}
    elif tables and not is_float(y.dtype):
        output = Output.of(y, rounding_terms(y.dtype), FLOAT64)
    emit_tables(bench, bench.view(node.x), output, tables)


def gather_strides(node: Node[Gather], value: Value, strides: Strides) -> bool:
    if value is node.input(1):  # even if it is x as well
        return is_dense(value.shape, strides)
    return value is node.x or reshaped_strides(value.shape, strides, around_axis(value.shape, node.op.axis)) is not None


@on_cuda("Gather", "copy").strides(gather_strides).register
def gather(node: Node[Gather], bench: Workbench) -> None:
    def along_w(value: Value) -> View:
        return five_axes(as_bits(reshaped(bench, bench.view(value), around_axis(value.shape, node.op.axis))))

    x = along_w(node.x)
    y = along_w(node.y)
    indices = node.input(1)
    length = x.shape[-2]
    fault = Fault(f"{node}: indices holds an entry that is out of range for an axis of size {length}")
    check_range(bench, indices, -length, length - 1, fault)
    lanes = vector_width(x, y)
    instance = spelled("gather", x.dtype, indices.dtype, lanes)
    launch_over(bench, instance, y.shape, lanes, x=x, indices=bench.view(indices), y=y, length=length)


@on_cuda("Resampler", "gather").register
def resampler(node: Node, bench: Workbench) -> None:
    x = image(bench.view(node.x))
    warp = as_one_row(bench.view(node.input(1)))
    output = Output.of(as_one_row(bench.view(node.y)))
    output.launch(bench, "resampler", x.dtype, lanes=output.vector_width(x), x=x, warp=warp, end=x.shape)
