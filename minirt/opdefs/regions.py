"""Pooling a detector's regions of interest to one size."""

import math

import numpy as np

from minirt.core.dtypes import FLOATS, Shape, TensorType
from minirt.opdefs.base import Op, require, require_integers, require_same_dtype, require_shape

MOST_SAMPLES = 1 << 12  # along one side of a region, which a box from a run must not be able to blow up


def sample_weights(start: float, extent: float, cells: int, samples: int, length: int) -> tuple[np.ndarray, np.ndarray]:
    """Along one axis: the two pixels that each sample blends, and their weights. Both are [cell, sample, 2]."""
    position = start + (np.arange(cells)[:, None] + (np.arange(samples) + 0.5) / samples) * extent / cells
    inside, position = (position >= -1) & (position <= length), np.clip(position, 0, length - 1)
    low = np.floor(position)
    pixels = np.stack([low, np.minimum(low + 1, length - 1)], -1).astype(np.int64)
    return pixels, np.stack([1 - (position - low), position - low], -1) * inside[..., None]


class RoiAlign(Op):
    """Cut each box out of the image that `images` names, as `size` cells that each pool some bilinear samples.

    `x` is channels last, and `boxes` is [count, 4], as (x1, y1, x2, y2) before `scale`. `samples` is how many a cell
    has on each axis, or 0 for about one to a pixel. With `maximum`, a cell is the largest of its weighted pixels.
    """

    size: Shape
    samples: int = 0
    scale: float = 1.0
    half_pixel: bool = True
    maximum: bool = False

    dtypes = FLOATS

    def infer(self, x: TensorType, boxes: TensorType, images: TensorType) -> TensorType:
        require(x.ndim == 4 and min(x.shape[1:3]) > 0, f"x must be images with pixels, got shape {x.shape}")
        require(len(self.size) == 2 and min(self.size) > 0, f"size needs a height and a width, got {self.size}")
        require(0 <= self.samples * max(self.size) <= MOST_SAMPLES, f"cannot take {self.samples} samples in each cell")
        require_shape("boxes", boxes, (images.size, 4))
        require_shape("images", images, (images.size,))
        require_same_dtype(x=x, boxes=boxes)
        require_integers("images", images)
        return TensorType((images.size, *self.size, x.shape[-1]), x.dtype)

    def region(self, image: np.ndarray, box: np.ndarray) -> np.ndarray:
        starts, ends = box[[1, 0]] * self.scale - self.half_pixel / 2, box[[3, 2]] * self.scale - self.half_pixel / 2
        extents = ends - starts if self.half_pixel else np.maximum(ends - starts, 1)
        most = math.inf if self.samples else MOST_SAMPLES
        require(bool((np.abs([*starts, *extents]) < most).all()), f"the box {box.tolist()} is too large, or not finite")
        counts = [self.samples or math.ceil(extent / cells) for extent, cells in zip(extents, self.size, strict=True)]
        if min(counts) < 1:
            return np.zeros((*self.size, image.shape[-1]))
        (rows, down), (columns, across) = map(sample_weights, starts, extents, self.size, counts, image.shape)
        if self.maximum:  # no weight is negative, so the axes can go one by one here too
            lines = (image[rows] * down[..., None, None]).max((1, 2))
            return (lines[:, columns] * across[..., None]).max((2, 3))
        lines = (image[rows] * down[..., None, None]).sum((1, 2))
        return (lines[:, columns] * across[..., None]).sum((2, 3)) / math.prod(counts)

    def reference(self, x: np.ndarray, boxes: np.ndarray, images: np.ndarray) -> np.ndarray:
        require(bool(((images >= 0) & (images < len(x))).all()), f"images must be from 0 to {len(x) - 1}, got {images}")
        regions = [self.region(x[image], box) for image, box in zip(images, boxes, strict=True)]
        return np.reshape(regions, (len(boxes), *self.size, x.shape[-1]))
