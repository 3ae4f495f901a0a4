"""Ops that change the pixel grid of a batch of images. The layout is "NHWC" or "NCHW"."""

from __future__ import annotations

from minirt.functions.arguments import Operand, Sizes, choice, flag, integer, per_axis
from minirt.functions.layouts import ImageLayout
from minirt.graph import compose
from minirt.graph.builder import Builder
from minirt.graph.ir import Value
from minirt.opdefs.base import require
from minirt.opdefs.resampler import Resampler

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
    image, extent = ImageLayout.of(layout, x.shape, 2), per_axis("size", size, 2)
    resizer, corners = RESIZERS[choice("mode", mode, RESIZERS)], flag("align_corners", align_corners)
    centres = flag("half_pixel_centers", half_pixel_centers) and not corners
    x = image.inward(builder, x)
    return image.outward(builder, resizer(builder, x, extent, corners, centres))


def resampler(builder: Builder, x: Operand, warp: Operand, *, layout: str = "NHWC", kernel: str | None = None) -> Value:
    """Bilinear samples of `x` at absolute pixel positions. Whatever lies outside the image counts as zero.

    `warp` is [batch, ..., 2] in either layout, and holds (column, row) pairs. The result is [batch, ..., channels],
    or with "NCHW" [batch, channels, ...].
    """
    image = ImageLayout.of(layout, x.shape, 2)
    y = builder.emit(Resampler(), image.inward(builder, x), warp)
    return builder.channels_first(y) if image.channels_first else y


def depth_to_space(
    builder: Builder, x: Operand, block_size: int, *, layout: str = "NHWC", kernel: str | None = None
) -> Value:
    """Spread each pixel's channels, read as [block_size, block_size, rest], over a square of pixels."""
    image, block = ImageLayout.of(layout, x.shape, 2), integer("block_size", block_size, least=1)
    x = image.inward(builder, x)
    channels = x.shape[-1]
    require(channels % block**2 == 0, f"the square of block_size ({block}) must divide the channels of x ({channels})")
    return image.outward(builder, compose.depth_to_space(builder, x, block))


def space_to_depth(
    builder: Builder, x: Operand, block_size: int, *, layout: str = "NHWC", kernel: str | None = None
) -> Value:
    """The inverse of `depth_to_space`."""
    image, block = ImageLayout.of(layout, x.shape, 2), integer("block_size", block_size, least=1)
    x = image.inward(builder, x)
    height, width = x.shape[1:3]
    require(height % block == width % block == 0, f"block_size ({block}) must divide the image ({height} x {width})")
    return image.outward(builder, compose.space_to_depth(builder, x, block))
