"""Gathering and scattering by tensors of indices, and sampling at positions that a tensor holds."""

import math

from minirt.backends.cpu.gemm import Axes
from minirt.backends.cpu.loops import converted, copy
from minirt.backends.cpu.native import family
from minirt.core.dtypes import INT64
from minirt.core.immutable import Record
from minirt.dispatch.registry import built_in
from minirt.dispatch.workbench import Params, View, Workbench
from minirt.graph.ir import Node
from minirt.opdefs.boxes import MOST_SAMPLES, RoiAlign
from minirt.opdefs.grid_sample import OUTSIDES, GridSample
from minirt.opdefs.indexing import GatherElements, Scatter, ScatterElements

INDICES = ("int32", "int64")


class Slices(Record):
    """The axes of x that a slice's own position counts through, those that its indices pick on, and its elements."""

    own: Axes
    indexed: Axes
    width: int


def by_elements(x: View, indices: View, axis: int) -> Slices:
    own = Axes(indices.shape, (*x.strides[:axis], 0, *x.strides[axis + 1 :]))
    return Slices(own.merged(), Axes((x.shape[axis],), (x.strides[axis],)), 1)


def by_coordinates(x: View, indices: View, batch: int) -> Slices:
    depth = batch + int(indices.shape[-1])
    own = Axes((math.prod(x.shape[:batch]), math.prod(indices.shape[batch:-1])), (math.prod(x.shape[batch:]), 0))
    return Slices(own, Axes(x.shape[batch:depth], x.strides[batch:depth]), math.prod(x.shape[depth:]))


def emit_indexed(bench: Workbench, x: View, indices: View, slices: View, where: Slices, scatters: bool = False) -> None:
    native, count = family("gather"), math.prod(where.own.sizes)

    def struct(axes: Axes) -> Params:
        unused = [0] * (native.MAX_AXES - len(axes.sizes))
        in_bytes = [stride * x.dtype.itemsize for stride in axes.strides]
        return {"count": len(axes.sizes), "sizes": [*axes.sizes, *unused], "strides": in_bytes + unused}

    params = {
        "x": x.ref,
        "indices": converted(bench, indices, INT64).ref,
        "slices": slices.ref,
        "count": count,
        "scatters": scatters,
        "own": struct(where.own),
        "indexed": struct(where.indexed),
        "slice_bytes": where.width * x.dtype.itemsize,
    }
    failure = ("indices holds an entry that is out of range for sizes {}", where.indexed.sizes)
    bench.add_native(native.gather, params, 1 if scatters else count, 20 * count + slices.size / 4, 0, failure)


def rank_refusal(node: Node) -> str | None:
    most = family("gather").MAX_AXES
    return f"takes at most {most} axes" if node.x.ndim > most else None


def combination_refusal(node: Node) -> str | None:
    return None if getattr(node.op, "combine", "none") == "none" else "only replaces cells"


def indexed(node: Node, bench: Workbench) -> None:
    op, x, indices, slices = node.op, bench.view(node.x), bench.view(node.input(1)), bench.view(node.y)
    if isinstance(op, Scatter):
        copy(bench, x, slices)
        x, slices = slices, bench.view(node.input(2))
    if isinstance(op, GatherElements | ScatterElements):
        where = by_elements(x, indices, op.axis)
    else:
        where = by_coordinates(x, indices, getattr(op, "batch_axes", 0))
    emit_indexed(bench, x, indices, slices, where, isinstance(op, Scatter))


for op in ("GatherElements", "GatherND", "ScatterElements", "ScatterND"):
    declared = built_in(op).label("indexed").dtype(indices=INDICES)
    declared.unless(rank_refusal).unless(combination_refusal).register(indexed)


def grid_refusal(node: Node[GridSample]) -> str | None:
    return None if node.x.ndim == 4 and node.op.mode != "cubic" else "takes only images, nearest or linear"


@built_in("GridSample").label("indexed").dtype("float32", grid="float32").unless(grid_refusal).register
def grid_sample(node: Node[GridSample], bench: Workbench) -> None:
    op, x, y = node.op, bench.view(node.x), bench.view(node.y)
    margin = 0 if op.align_corners else 0.5
    height, width = ({"length": size, "first": -margin, "last": size - 1 + margin} for size in x.shape[1:3])
    params = {
        "x": x.ref,
        "grid": bench.view(node.input(1)).ref,
        "y": y.ref,
        "height": height,
        "width": width,
        "channels": x.shape[-1],
        "y_pixels": y.shape[1] * y.shape[2],
        "outside": OUTSIDES.index(op.outside),
        "nearest": op.mode == "nearest",
    }
    pixels = math.prod(y.shape[:-1])
    bench.add_native(family("grid_sample").grid_sample, params, pixels, 40 * pixels + y.size / 2)


def maximum_refusal(node: Node[RoiAlign]) -> str | None:
    return "only averages" if node.op.maximum else None


@built_in("RoiAlign").label("indexed").dtype("float32", images=INDICES).unless(maximum_refusal).register
def roi_align(node: Node[RoiAlign], bench: Workbench) -> None:
    op, (x, boxes, images), y = node.op, map(bench.view, node.reads()), bench.view(node.y)
    params = {
        "x": x.ref,
        "boxes": boxes.ref,
        "images": converted(bench, images, INT64).ref,
        "y": y.ref,
        "image_count": x.shape[0],
        "lengths": x.shape[1:3],
        "cells": op.size,
        "channels": x.shape[-1],
        "samples": op.samples,
        "scale": op.scale,
        "largest": math.inf if op.samples else MOST_SAMPLES,
        "half_pixel": op.half_pixel,
    }
    failure = ("a box is too large or not finite, or images holds an entry that is out of range",)
    bench.add_native(family("roi_align").roi_align, params, math.prod(y.shape[:-1]), 4 * y.size, 0, failure)
