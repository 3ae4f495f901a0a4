"""The last step of an SSD detector: from an offset and scores for each anchor to a short list of detections."""

import math

import numpy as np

from minirt.core.dtypes import FLOATS, TensorType
from minirt.opdefs.base import Inputs, Op, require, require_same_dtype, require_shape
from minirt.opdefs.boxes import suppress_greedily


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
