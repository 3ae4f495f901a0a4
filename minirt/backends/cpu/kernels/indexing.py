"""Gathering by tensors of indices, and by a grid of positions."""

import math
from typing import Any

from minirt.backends.cpu.half import UP_TO_FLOAT32, in_float32
from minirt.backends.cpu.loops import converted
from minirt.backends.cpu.native import family
from minirt.core.dtypes import INT64, Shape
from minirt.core.free_sizes import per_shape
from minirt.core.strides import Strides
from minirt.dispatch.registry import built_in
from minirt.dispatch.steps import View
from minirt.dispatch.workbench import Workbench
from minirt.graph.ir import Node
from minirt.opdefs.grid_sample import OUTSIDES, GridSample
from minirt.opdefs.indexing import GatherElements, GatherND

Axes = tuple[Shape, Strides]


def emit_gather(bench: Workbench, x: View, indices: View, y: View, own: Axes, indexed: Axes, width: int) -> None:
    native = family("gather")

    def struct(sizes: Shape, strides: Strides) -> dict[str, Any]:
        unused = [0] * (native.MAX_AXES - len(sizes))
        in_bytes = [stride * x.dtype.itemsize for stride in strides]
        return {"count": len(sizes), "sizes": [*sizes, *unused], "strides": in_bytes + unused}

    params = {"x": x.ref, "indices": converted(bench, indices, INT64).ref, "y": y.ref}
    params |= {"own": struct(*own), "indexed": struct(*indexed)}
    items = math.prod(own[0])
    failure = per_shape(str.format)("indices holds an entry that is out of range for axes of sizes {}", indexed[0])
    bench.add_native(
        native.gather, params | {"slice_bytes": width * x.dtype.itemsize}, items, 20 * items + y.size / 4, 0, failure
    )


def emit_gather_elements(bench: Workbench, x: View, indices: View, y: View, axis: int) -> None:
    own = y.shape, (*x.strides[:axis], 0, *x.strides[axis + 1 :])
    emit_gather(bench, x, indices, y, own, ((x.shape[axis],), (x.strides[axis],)), 1)


def rank_refusal(node: Node) -> str | None:
    most = family("gather").MAX_AXES
    return f"takes at most {most} axes" if node.x.ndim > most else None


@built_in("GatherElements").label("indexed").dtype(indices=("int32", "int64")).unless(rank_refusal).register
def gather_elements(node: Node[GatherElements], bench: Workbench) -> None:
    emit_gather_elements(bench, bench.view(node.x), bench.view(node.input(1)), bench.view(node.y), node.op.axis)


@built_in("GatherND").label("indexed").dtype(indices=("int32", "int64")).unless(rank_refusal).register
def gather_slices(node: Node[GatherND], bench: Workbench) -> None:
    x, indices, batch = bench.view(node.x), bench.view(node.input(1)), node.op.batch_axes
    depth = batch + int(indices.shape[-1])
    own = (math.prod(x.shape[:batch]), math.prod(indices.shape[batch:-1])), (math.prod(x.shape[batch:]), 0)
    indexed = x.shape[batch:depth], x.strides[batch:depth]
    emit_gather(bench, x, indices, bench.view(node.y), own, indexed, math.prod(x.shape[depth:]))


def grid_refusal(node: Node[GridSample]) -> str | None:
    return None if node.x.ndim == 4 and node.op.mode != "cubic" else "takes only images, nearest or linear"


@built_in("GridSample").label("indexed").dtype(*UP_TO_FLOAT32, grid=UP_TO_FLOAT32).unless(grid_refusal).register
@in_float32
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
