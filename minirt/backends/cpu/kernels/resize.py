"""Resize."""

from typing import Any

import numpy as np

from minirt.backends.cpu.epilogue import any_pixel_stride
from minirt.backends.cpu.native import family, lanes
from minirt.backends.cpu.resample import Pick, emit_picks, emit_reordering_picks
from minirt.backends.quantized import BYTES
from minirt.core.free_sizes import per_shape
from minirt.core.immutable import replace
from minirt.core.strides import Strides, is_dense, memory_order
from minirt.dispatch.registry import built_in
from minirt.dispatch.workbench import Workbench
from minirt.graph.ir import Node, Value
from minirt.opdefs.base import reordered
from minirt.opdefs.resize import Resize, ResizeToFloat

WIDEST_PIXEL = 4  # of floats that `image` takes


def resize_refusal(node: Node[Resize]) -> str | None:
    return None if node.op.mode == "nearest" or node.x.dtype.name == "float32" else "interpolates only float32"


def resize_strides(node: Node, value: Value, strides: Strides) -> bool:
    """A segmentation model ends by enlarging its map for a caller who wants the channels first."""
    order = memory_order(strides)
    is_reordered = value is node.y and is_dense(reordered(value.shape, order), reordered(strides, order))
    return is_reordered or any_pixel_stride(node, value, strides)


@built_in("Resize").label("simd").unless(resize_refusal).strides(resize_strides).register
def resize(node: Node[Resize], bench: Workbench) -> None:
    op, x = node.op, bench.view(node.x)
    picks = []
    for axis in op.changed_axes(x.shape):
        cells, weights = op.taps(axis, x.shape[axis])
        picks.append(Pick(axis, cells, None if op.mode == "nearest" else weights))
    y = bench.view(node.y)
    (emit_picks if any_pixel_stride(node, node.y, y.strides) else emit_reordering_picks)(bench, x, y, picks)


@per_shape
def repeated(numbers: tuple[float, ...], count: int) -> np.ndarray:
    return np.resize(np.array(numbers, np.float32), count)


def image_refusal(node: Node[Resize]) -> str | None:
    op, x = node.op, node.x
    if op.mode == "nearest" or x.ndim != 4 or not x.size or not {1, 2}.issuperset(op.changed_axes(x.shape)):
        return "only interpolates the height and the width of images"
    return (
        None if x.dtype.name in BYTES or x.shape[-1] <= WIDEST_PIXEL else f"takes at most {WIDEST_PIXEL} floats a pixel"
    )


@built_in("ResizeToFloat").label("image").dtype(*BYTES).unless(image_refusal).register
@built_in("Resize").label("image").priority(1).dtype("float32", *BYTES).unless(image_refusal).register
def resize_image(node: Node[Resize], bench: Workbench) -> None:
    op, native, x, y = node.op, family("resize_image"), bench.view(node.x), bench.view(node.y)

    def struct(axis: int) -> dict[str, Any]:
        resized = op if axis in op.changed_axes(x.shape) else replace(op, mode="nearest")
        cells, weights = resized.taps(axis, x.shape[axis])
        tables = {"cells": bench.constant(cells).ref, "weights": bench.constant(weights.astype(np.float32)).ref}
        return {**tables, "taps": cells.shape[1], "x_length": x.shape[axis], "y_length": y.shape[axis]}

    params = {"x": x.ref, "y": y.ref, "height": struct(1), "width": struct(2), "channels": x.shape[-1]}
    types = {"x_type": native.TYPES[x.dtype.name], "y_type": native.TYPES[y.dtype.name]}
    shift = op.shift if isinstance(op, ResizeToFloat) else (0,)
    params["shift"] = bench.constant(repeated(shift, y.shape[2] * y.shape[3] + lanes())).ref
    rows, floats = y.shape[0] * y.shape[1], (x.shape[2] + y.shape[2]) * x.shape[-1] + 2 * lanes()
    bench.add_native(native.resize_image, params | types, rows, rows * floats / 2, 4 * floats)
