"""Thinning out the overlapping boxes that a detector proposes."""

import math

import numpy as np

from minirt.core.dtypes import FLOATS, INT32, TensorType, is_float
from minirt.core.errors import DTypeError
from minirt.opdefs.base import Op, require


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


class NonMaxSuppression(Op):
    """Greedy suppression for each image and class, among the boxes that score above `score_threshold`.

    `boxes` is [batch, count, 4], each two opposite corners or with `centered` a centre and a size. `scores` is
    [batch, classes, count]. The result is int64 [kept, 3], each row an image, a class and a box.
    """

    max_per_class: int
    iou_threshold: float = 0.0
    score_threshold: float = -math.inf
    centered: bool = False

    # An overlap that equals the threshold in the model's precision must not exceed it in a wider one.
    data_dependent, widens = True, False

    def check(self, boxes: np.ndarray | TensorType, scores: np.ndarray | TensorType) -> None:
        if not (is_float(boxes.dtype) and is_float(scores.dtype)):
            raise DTypeError(f"boxes and scores must be floats, got {boxes.dtype.name} and {scores.dtype.name}")
        require(
            scores.ndim == 3 and boxes.shape == (scores.shape[0], scores.shape[2], 4),
            f"boxes must be [batch, count, 4] and scores [batch, classes, count], got {boxes.shape} and {scores.shape}",
        )
        require(0 <= self.iou_threshold <= 1, f"iou_threshold must be from 0 to 1, got {self.iou_threshold}")

    def corners(self, boxes: np.ndarray) -> np.ndarray:
        boxes = boxes.astype(np.float64 if boxes.dtype == np.float64 else np.float32)
        first, second = boxes[..., :2], boxes[..., 2:]
        if self.centered:
            first, second = first - second / 2, first + second / 2
        return np.concatenate([np.minimum(first, second), np.maximum(first, second)], axis=-1)

    def reference(self, boxes: np.ndarray, scores: np.ndarray) -> np.ndarray:
        self.check(boxes, scores)
        corners, rows = self.corners(boxes), []
        for image, label in np.ndindex(scores.shape[:2]):
            (candidates,) = np.nonzero(scores[image, label] > self.score_threshold)
            ranking = scores[image, label, candidates].astype(np.float64)
            kept = suppress_greedily(corners[image, candidates], ranking, self.iou_threshold, self.max_per_class)
            rows += [(image, label, box) for box in candidates[kept]]
        return np.array(rows, np.int64).reshape(-1, 3)


class SuppressBoxes(Op):
    """NonMaxSuppression with results of a fixed size, so that it can be planned.

    They are the kept boxes as int32 [batch, classes, max_per_class], their scores, both padded with zeros, and how many
    there are. With a `sigma`, each kept box also scales the others' scores by `exp(-overlap^2 / (2 sigma))`.
    """

    max_per_class: int
    iou_threshold: float = 0.0
    score_threshold: float = -math.inf
    centered: bool = False
    sigma: float = 0.0

    dtypes, widens = FLOATS, False

    def infer(self, boxes: TensorType, scores: TensorType) -> tuple[TensorType, ...]:
        NonMaxSuppression(0).check(boxes, scores)
        require(self.max_per_class >= 0 and self.sigma >= 0, "the most boxes and sigma must not be negative")
        shape = (*scores.shape[:2], self.max_per_class)
        return TensorType(shape, INT32), TensorType(shape, scores.dtype), TensorType(shape[:2], INT32)

    def suppress_softly(self, boxes: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """It changes the scores."""
        waiting, kept = np.arange(len(scores)), list[int]()
        while waiting.size and len(kept) < self.max_per_class:
            kept.append(waiting[scores[waiting].argmax()])
            waiting = waiting[waiting != kept[-1]]
            overlap = overlaps(boxes[kept[-1]], boxes[waiting])
            scores[waiting] *= np.exp(-np.square(overlap) / (2 * self.sigma))
            waiting = waiting[~(overlap > self.iou_threshold) & (scores[waiting] > self.score_threshold)]
        return np.array(kept, np.int64)

    def reference(self, boxes: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, ...]:
        corners = NonMaxSuppression(0, centered=self.centered).corners(boxes)
        indices, kept_scores = np.zeros((2, *scores.shape[:2], self.max_per_class))
        counts = np.zeros(scores.shape[:2])
        for line in np.ndindex(scores.shape[:2]):
            (candidates,) = np.nonzero(scores[line] > self.score_threshold)
            own, ranking = corners[line[0], candidates], scores[line][candidates].astype(np.float64)
            if self.sigma:
                kept = self.suppress_softly(own, ranking)
            else:
                kept = suppress_greedily(own, ranking, self.iou_threshold, self.max_per_class)
            indices[line][: kept.size], kept_scores[line][: kept.size] = candidates[kept], ranking[kept]
            counts[line] = kept.size
        return indices, kept_scores, counts
