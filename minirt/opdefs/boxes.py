"""Thinning out the overlapping boxes that a detector proposes."""

import math
from collections.abc import Iterator

import numpy as np

from minirt.core.dtypes import FLOATS, INT32, TensorType
from minirt.opdefs.base import Op, require, require_floats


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
