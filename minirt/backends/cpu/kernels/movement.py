"""Ops that only move data, as copies between views. Where the planner has lined the views up, nothing is left."""

import itertools

import numpy as np

from minirt.backends.cpu.epilogue import any_pixel_stride
from minirt.backends.cpu.kernels.resample import Pick, emit_picks, emit_resample
from minirt.backends.cpu.loops import converted, copy, fill_border
from minirt.core.dtypes import INT64
from minirt.core.free_sizes import per_shape
from minirt.core.strides import Strides, reshaped_strides
from minirt.dispatch.registry import any_strides, built_in
from minirt.dispatch.steps import View
from minirt.dispatch.workbench import Workbench
from minirt.graph.ir import Node, Value
from minirt.opdefs.movement import Concat, Gather, Pad, Reshape, Viewing


def reshape_strides(node: Node, value: Value, strides: Strides) -> bool:
    return value is node.x or reshaped_strides(value.shape, strides, node.x.shape) is not None


@built_in("Reshape").label("copy").only_copies().strides(reshape_strides).register
def reshape(node: Node[Reshape], bench: Workbench) -> None:
    x, y = bench.view(node.x), bench.view(node.y)
    if reshaped := x.try_reshape(y.shape):
        copy(bench, reshaped, y)
    else:
        copy(bench, x, y.reshape(x.shape))


@built_in("Transpose").label("copy").only_copies().strides(any_strides).register
@built_in("Slice").label("copy").only_copies().strides(any_strides).register
@built_in("Expand").label("copy").only_copies().strides(any_strides).register
def copy_view(node: Node[Viewing], bench: Workbench) -> None:
    x, y = bench.view(node.x), bench.view(node.y)
    found = node.op.view(x.shape, x.strides)
    assert found is not None
    copy(bench, View(x.slot, x.dtype, y.shape, found[1], x.offset + found[0]), y)


@built_in("Concat").label("copy").only_copies().strides(any_strides).register
def concat(node: Node[Concat], bench: Workbench) -> None:
    axis, parts, y = node.op.axis, node.reads(), bench.view(node.y)
    for part, start in zip(parts, itertools.accumulate((p.shape[axis] for p in parts), initial=0), strict=False):
        copy(bench, bench.view(part), y.narrow(axis, start, part.shape[axis]))


@per_shape
def padded_cells(length: int, pair: tuple[int, int], mode: str) -> np.ndarray:
    return Pad((pair,), mode).reference(np.arange(length))[:, None]


def pad_strides(node: Node[Pad], value: Value, strides: Strides) -> bool:
    return node.op.mode == "constant" or any_pixel_stride(node, value, strides)


@built_in("Pad").label("copy").only_copies().strides(pad_strides).register
def pad(node: Node[Pad], bench: Workbench) -> None:
    op, x, y = node.op, bench.view(node.x), bench.view(node.y)
    if op.mode == "constant":
        copy(bench, x, fill_border(bench, y, op.padding, op.value))
        return
    picks = [
        Pick(axis, padded_cells(x.shape[axis], pair, op.mode)) for axis, pair in enumerate(op.padding) if any(pair)
    ]
    emit_picks(bench, x, y, picks)


@built_in("Gather").label("copy").dtype(indices=("int32", "int64")).strides(any_pixel_stride).register
def gather(node: Node[Gather], bench: Workbench) -> None:
    indices = node.input(1)
    if indices.constant is not None:
        table = bench.constant(indices.constant.astype(INT64))
    else:
        table = converted(bench, bench.view(indices), INT64)
    emit_resample(bench, bench.view(node.x), bench.view(node.y), node.op.axis, table, None)
