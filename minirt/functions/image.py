"""Ops that change the pixel grid of a batch of images. The layout is "NHWC" or "NCHW"."""

from __future__ import annotations

from minirt.functions.arguments import Operand, Sizes, flag, integer, per_axis
from minirt.functions.layouts import ImageLayout
from minirt.graph import compose
from minirt.graph.builder import Builder
from minirt.graph.ir import Value
from minirt.opdefs.base import choice
from minirt.opdefs.grid_sample import Resampler

RESIZERS = {"bilinear": compose.resize_bilinear, "nearest": compose.resize_nearest}


def resize(
    builder: Builder,
    x: Operand,
    size: Sizes,
    *,
    mode: str = "bilinear",
    align_corners: bool = False,
    half_pixel_centers: bool = True,
    layout: str = "NHWC",
    kernel: str | None = None,
) -> Value:
    """Resample to `size`, a (height, width) or one int for both. The mode is "bilinear" or "nearest".

    By default pixel centres lie at half-integers, as in TensorFlow 2. Without `half_pixel_centers`, output `i` reads
    the input at `i * old / new`. `align_corners` overrides either, and maps corner pixels onto each other.
    """
    image = ImageLayout(builder, layout, x.shape, 2)
    resizer = RESIZERS[choice("mode", mode, RESIZERS)]
    corners = flag("align_corners", align_corners)
    centres = flag("half_pixel_centers", half_pixel_centers) and not corners
    return image.outward(resizer(builder, image.inward(x), per_axis("size", size, 2), corners, centres))


def resampler(builder: Builder, x: Operand, warp: Operand, *, layout: str = "NHWC", kernel: str | None = None) -> Value:
    """Bilinear samples of `x` at absolute pixel positions. Whatever lies outside the image counts as zero.

    `warp` is [batch, ..., 2] in either layout, and holds (column, row) pairs. The result is [batch, ..., channels],
    or with "NCHW" [batch, channels, ...].
    """
    image = ImageLayout(builder, layout, x.shape, 2)
    y = builder.emit(Resampler(), image.inward(x), warp)
    return builder.channels_first(y) if image.channels_first else y


def depth_to_space(
    builder: Builder, x: Operand, block_size: int, *, layout: str = "NHWC", kernel: str | None = None
) -> Value:
    """Spread each pixel's channels, read as [block_size, block_size, rest], over a square of pixels."""
    image = ImageLayout(builder, layout, x.shape, 2)
    return image.outward(compose.depth_to_space(builder, image.inward(x), integer("block_size", block_size, least=1)))


def space_to_depth(
    builder: Builder, x: Operand, block_size: int, *, layout: str = "NHWC", kernel: str | None = None
) -> Value:
    """The inverse of `depth_to_space`."""
    image = ImageLayout(builder, layout, x.shape, 2)
    return image.outward(compose.space_to_depth(builder, image.inward(x), integer("block_size", block_size, least=1)))
