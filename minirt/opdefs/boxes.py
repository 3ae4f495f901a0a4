"""A detector's boxes: thinning out those that overlap, the last step of an SSD, and pooling each to one size."""

import math
from collections.abc import Iterator

import numpy as np

from minirt.core.dtypes import FLOATS, INT32, Shape, TensorType
from minirt.opdefs.base import Inputs, Op, require, require_floats, require_integers, require_same_dtype, require_shape

MOST_SAMPLES = 1 << 12  # along one side of a region, which a box from a run must not be able to blow up


def overlaps(box: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Intersection over union of one box with many, each as (y_min, x_min, y_max, x_max). Empty boxes give 0."""
    sides = np.minimum(box[2:], others[:, 2:]) - np.maximum(box[:2], others[:, :2])
    intersection = np.maximum(sides, 0).prod(axis=1)
    union = (box[2:] - box[:2]).prod() + (others[:, 2:] - others[:, :2]).prod(axis=1) - intersection
    return np.divide(intersection, union, out=np.zeros_like(intersection), where=intersection > 0)


def suppress_greedily(boxes: np.ndarray, scores: np.ndarray, iou_threshold: float, limit: int) -> np.ndarray:
    """The indices of at most `limit` boxes, best first, none overlapping a better one by more than the threshold.

    `boxes` is [count, 4], as (y_min, x_min, y_max, x_max). Of equal scores the earlier wins.
    """
    waiting = np.argsort(-scores, kind="stable")
    kept: list[int] = []
    while waiting.size and len(kept) < limit:
        best, others = waiting[0], waiting[1:]
        kept.append(best)
        waiting = others[~(overlaps(boxes[best], boxes[others]) > iou_threshold)]
    return np.array(kept, np.int64)


class Suppression(Op, abstract=True):
    max_per_class: int
    iou_threshold: float = 0.0
    score_threshold: float = -math.inf
    centered: bool = False

    # An overlap that equals the threshold in the model's precision must not exceed it in a wider one.
    widens = False

    def check(self, boxes: np.ndarray | TensorType, scores: np.ndarray | TensorType) -> None:
        require_floats("boxes", boxes)
        require_floats("scores", scores)
        require(
            scores.ndim == 3 and boxes.shape == (scores.shape[0], scores.shape[2], 4),
            f"boxes must be [batch, count, 4] and scores [batch, classes, count], got {boxes.shape} and {scores.shape}",
        )

    def corners(self, boxes: np.ndarray) -> np.ndarray:
        boxes = boxes.astype(np.float64 if boxes.dtype == np.float64 else np.float32)
        first, second = np.split(boxes, 2, axis=-1)
        if self.centered:
            first, second = first - second / 2, first + second / 2
        return np.concatenate([np.minimum(first, second), np.maximum(first, second)], axis=-1)

    def suppress(self, boxes: np.ndarray, scores: np.ndarray) -> np.ndarray:
        return suppress_greedily(boxes, scores, self.iou_threshold, self.max_per_class)

    def survivors(self, boxes: np.ndarray, scores: np.ndarray) -> Iterator[tuple[int, int, np.ndarray, np.ndarray]]:
        """Each image and class, with the indices and the scores of the boxes that stay."""
        corners = self.corners(boxes)
        for image, label in np.ndindex(scores.shape[:2]):
            (candidates,) = np.nonzero(scores[image, label] > self.score_threshold)
            ranking = scores[image, label, candidates].astype(np.float64)
            kept = self.suppress(corners[image, candidates], ranking)
            yield image, label, candidates[kept], ranking[kept]


class NonMaxSuppression(Suppression):
    """Greedy suppression for each image and class, among the boxes that score above `score_threshold`.

    `boxes` is [batch, count, 4], each two opposite corners or with `centered` a centre and a size. `scores` is
    [batch, classes, count]. The result is int64 [kept, 3], each row an image, a class and a box.
    """

    data_dependent = True

    def reference(self, boxes: np.ndarray, scores: np.ndarray) -> np.ndarray:
        self.check(boxes, scores)
        require(0 <= self.iou_threshold <= 1, f"iou_threshold must be from 0 to 1, got {self.iou_threshold}")
        rows = [(image, label, box) for image, label, kept, _ in self.survivors(boxes, scores) for box in kept]
        return np.array(rows, np.int64).reshape(-1, 3)


class SuppressBoxes(Suppression):
    """NonMaxSuppression with results of a fixed size, so that it can be planned.

    They are the kept boxes as int32 [batch, classes, max_per_class], their scores, both padded with zeros, and how many
    there are. With a `sigma`, each kept box also scales the others' scores by `exp(-overlap^2 / (2 sigma))`.
    """

    sigma: float = 0.0

    dtypes = FLOATS

    def infer(self, boxes: TensorType, scores: TensorType) -> tuple[TensorType, ...]:
        self.check(boxes, scores)
        require(self.max_per_class >= 0 and self.sigma >= 0, "the most boxes and sigma must not be negative")
        shape = (*scores.shape[:2], self.max_per_class)
        return TensorType(shape, INT32), TensorType(shape, scores.dtype), TensorType(shape[:2], INT32)

    def suppress(self, boxes: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """With a `sigma` it changes the scores."""
        if not self.sigma:
            return super().suppress(boxes, scores)
        waiting = np.arange(len(scores))
        kept: list[int] = []
        while waiting.size and len(kept) < self.max_per_class:
            kept.append(waiting[scores[waiting].argmax()])
            waiting = waiting[waiting != kept[-1]]
            overlap = overlaps(boxes[kept[-1]], boxes[waiting])
            scores[waiting] *= np.exp(-np.square(overlap) / (2 * self.sigma))
            waiting = waiting[~(overlap > self.iou_threshold) & (scores[waiting] > self.score_threshold)]
        return np.array(kept, np.int64)

    def reference(self, boxes: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, ...]:
        indices, kept_scores = np.zeros((2, *scores.shape[:2], self.max_per_class))
        counts = np.zeros(scores.shape[:2])
        for image, label, kept, ranking in self.survivors(boxes, scores):
            indices[image, label, : kept.size] = kept
            kept_scores[image, label, : kept.size] = ranking
            counts[image, label] = kept.size
        return indices, kept_scores, counts


class DetectionPostProcess(Op):
    """Decode a box for each anchor, and keep the best that do not overlap. The results have fixed sizes.

    `offsets` is [batch, anchors, 4 or more] and `anchors` [anchors, 4], both as (y, x, height, width). `scores` is
    [batch, anchors, classes], or has a background class in front. The results, all floats, are boxes [batch, rows, 4]
    as (y_min, x_min, y_max, x_max), classes and scores [batch, rows], and the number of detections [batch]. There are
    `max_detections * classes_per_detection` rows, zero where unused.

    With `per_class` a box suppresses only boxes of its own class. Otherwise anchors compete by their best score, and
    each one that stays fills `classes_per_detection` rows with its best classes.
    """

    classes: int
    max_detections: int
    score_threshold: float
    iou_threshold: float
    offset_scales: tuple[float, ...] = (10.0, 10.0, 5.0, 5.0)
    classes_per_detection: int = 1
    per_class: bool = False
    max_per_class: int = 100

    dtypes = FLOATS

    def infer(self, offsets: TensorType, scores: TensorType, anchors: TensorType) -> tuple[TensorType, ...]:
        for name in ("classes", "max_detections", "classes_per_detection", *["max_per_class"] * self.per_class):
            require(getattr(self, name) >= 1, f"{name} must be at least 1, got {getattr(self, name)}")
        require(0 < self.iou_threshold <= 1, f"iou_threshold must be above 0 and at most 1, got {self.iou_threshold}")
        usable = len(self.offset_scales) == 4 and all(0 < scale < math.inf for scale in self.offset_scales)
        require(usable, f"offset_scales needs 4 finite numbers above 0, got {self.offset_scales}")
        fits = offsets.ndim == 3 and offsets.shape[-1] >= 4
        require(fits, f"offsets must have shape (batch, anchors, 4 or more), got {offsets.shape}")
        batch, count, _ = offsets.shape
        if scores.shape != (batch, count, self.classes + 1):
            require_shape("scores, unless it has a background class,", scores, (batch, count, self.classes))
        require_shape("anchors", anchors, (count, 4))
        require_same_dtype(offsets=offsets, scores=scores, anchors=anchors)
        rows = self.max_detections * self.classes_per_detection
        shapes = (batch, rows, 4), (batch, rows), (batch, rows), (batch,)
        return tuple(TensorType(shape, offsets.dtype) for shape in shapes)

    def decode(self, offsets: np.ndarray, anchors: np.ndarray) -> np.ndarray:
        scaled = offsets[:, :4] / self.offset_scales
        centres = anchors[:, :2] + scaled[:, :2] * anchors[:, 2:]
        halves = np.exp(scaled[:, 2:]) * anchors[:, 2:] / 2
        return np.concatenate([centres - halves, centres + halves], axis=1)

    def survivors(self, boxes: np.ndarray, scores: np.ndarray, limit: int) -> np.ndarray:
        (candidates,) = np.nonzero(scores >= self.score_threshold)
        return candidates[suppress_greedily(boxes[candidates], scores[candidates], self.iou_threshold, limit)]

    def detect(self, boxes: np.ndarray, scores: np.ndarray) -> list[list[tuple[int, int]]]:
        """The detections in one image, best first. Each is the (anchor, class) pairs of its rows."""
        if self.per_class:
            kept = [self.survivors(boxes, column, self.max_per_class) for column in scores.T]
            pairs = [(anchor, label) for label, anchors in enumerate(kept) for anchor in anchors]
            return [[pair] for pair in sorted(pairs, key=lambda pair: -scores[pair])[: self.max_detections]]
        return [
            [(anchor, label) for label in np.argsort(-scores[anchor], kind="stable")[: self.classes_per_detection]]
            for anchor in self.survivors(boxes, scores.max(axis=1), self.max_detections)
        ]

    def reference(self, offsets: np.ndarray, scores: np.ndarray, anchors: np.ndarray) -> tuple[np.ndarray, ...]:
        table = np.zeros((len(offsets), self.max_detections * self.classes_per_detection, 6))
        counts = np.zeros(len(offsets))
        spacing = 1 if self.per_class else self.classes_per_detection
        for image in range(len(offsets)):
            boxes, class_scores = self.decode(offsets[image], anchors), scores[image, :, -self.classes :]
            detections = self.detect(boxes, class_scores)
            counts[image] = len(detections)
            for number, pairs in enumerate(detections):
                for row, (anchor, label) in enumerate(pairs, number * spacing):
                    table[image, row] = (*boxes[anchor], label, class_scores[anchor, label])
        return table[..., :4], table[..., 4], table[..., 5], counts

    def flops(self, inputs: Inputs, output: TensorType) -> int:
        return 4 * inputs[0].size + inputs[1].size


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
