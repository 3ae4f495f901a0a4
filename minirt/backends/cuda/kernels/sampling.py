"""Pad, resize and the resampler: the tables for sampling.cu."""

import math
from collections.abc import Mapping

import numpy as np

from minirt.backends.cuda.declarations import fusing, on_cuda
from minirt.backends.cuda.epilogue import Output, fused_terms, rounding_terms
from minirt.backends.cuda.launch import indexable, launch, scalar
from minirt.backends.cuda.loops import emit_map, reshaped
from minirt.backends.cuda.views import RANK, adjacent_channels, five_axes, image, in_vectors
from minirt.core.dtypes import FLOAT64, is_float
from minirt.core.immutable import Record
from minirt.dispatch.steps import View
from minirt.dispatch.workbench import Workbench
from minirt.graph.ir import Node
from minirt.opdefs.movement import Pad
from minirt.opdefs.resize import Resize


class Table(Record):
    """For each new position along an axis, the cells that it reads, and their weights unless it just copies one."""

    cells: np.ndarray
    weights: np.ndarray | None = None


def emit_tables(bench: Workbench, x: View, output: Output, tables: Mapping[int, Table], fill: float = 0) -> None:
    """`tables` has an entry for each axis that changes."""
    blends = any(table.weights is not None for table in tables.values())
    if len(x.shape) > RANK or not tables:
        for axis, table in tables.items():  # one at a time, so that the axes around it merge
            shape = (*x.shape[:axis], len(table.cells), *x.shape[axis + 1 :])
            x = reshaped(bench, x, (math.prod(shape[:axis]), x.shape[axis], math.prod(shape[axis + 1 :])))
            y = bench.temporary((x.shape[0], shape[axis], x.shape[2]), output.working if blends else x.dtype)
            emit_tables(bench, x, Output.of(y), {1: table}, fill)
            x = y.reshape(shape)
        emit_map(bench, x, output)
        return
    axes = []
    for axis in range(len(x.shape) - RANK, len(x.shape)):
        cells, weights = (tables[axis].cells, tables[axis].weights) if axis in tables else (None, None)
        axes.append(
            {
                "cells": None if cells is None else bench.constant(cells.astype(np.int32)),
                "weights": None if weights is None else bench.constant(weights.astype(output.working)),
                "taps": 1 if cells is None else cells.shape[1],
            }
        )
    x, output = five_axes(x), output.through(five_axes)
    lanes = 1 if axes[-1]["cells"] else output.vector_width(x)
    fields = {"x": x, "output": output.fields, "tables": axes, "fill": scalar(fill, x.dtype)}
    domain = in_vectors(output.y.shape, lanes)
    launch(bench, "blend" if blends else "pick", (x.dtype, output.type(lanes)), {"domain": domain, **fields})


@fusing("Pad", "tables").strides(adjacent_channels).register
def pad(node: Node[Pad], bench: Workbench) -> None:
    op = node.op
    indexable(node.y.size)
    tables = {
        axis: Table(Pad((pair,), op.mode, -1).reference(np.arange(node.x.shape[axis]))[:, None])
        for axis, pair in enumerate(op.padding)
        if any(pair)
    }
    output = Output.of(bench.view(node.y), fused_terms(node, bench))
    emit_tables(bench, bench.view(node.x), output, tables, op.value if op.mode == "constant" else 0)


@fusing("Resize", "tables").strides(adjacent_channels).register
def resize(node: Node[Resize], bench: Workbench) -> None:
    op, x, y = node.op, bench.view(node.x), bench.view(node.y)
    indexable(y.size)
    tables = {axis: Table(*op.taps(axis, x.shape[axis])) for axis in op.changed_axes(x.shape)}
    output = Output.of(y, fused_terms(node, bench))
    if op.mode == "nearest":
        tables = {axis: Table(table.cells) for axis, table in tables.items()}
    elif tables and not is_float(y.dtype):
        output = Output.of(y, rounding_terms(y.dtype), FLOAT64)
    emit_tables(bench, x, output, tables)


@on_cuda("Resampler", "gather").register
def resampler(node: Node, bench: Workbench) -> None:
    x = image(bench.view(node.x))
    warp, y = (
        image(bench.view(value).reshape((value.shape[0], math.prod(value.shape[1:-1]), value.shape[-1])))
        for value in (node.input(1), node.y)
    )
    output = Output.of(y)
    lanes = output.vector_width(x)
    fields = {"x": x, "warp": warp, "output": output.fields, "height": x.shape[2], "width": x.shape[3]}
    launch(bench, "resampler", (x.dtype, output.type(lanes)), {"domain": in_vectors(y.shape, lanes), **fields})
