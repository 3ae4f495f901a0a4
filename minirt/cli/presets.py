"""The usual ways to turn a picture into a model's input. A model file does not say which one it was trained with."""

import numpy as np

from minirt.core.immutable import Record

IMAGENET_CROP = 224 / 256


class Preset(Record):
    """Pixels from 0 to 255 become (pixel - mean) / deviation, with one number or one for each channel."""

    description: str
    mean: tuple[float, ...]
    deviation: tuple[float, ...]
    crop: float | None = None  # the share of the picture to keep around its centre; None stretches the whole of it
    blue_first: bool = False

    def apply(self, pixels: np.ndarray) -> np.ndarray:
        ordered = pixels[..., ::-1] if self.blue_first else pixels
        return (ordered - np.array(self.mean, np.float32)) / np.array(self.deviation, np.float32)

    def misfit(self, low: float, high: float) -> float:
        """How far this preset's range is from another, as a share of its own."""
        ends = self.apply(np.array([[0], [255]], np.float32))
        return float((abs(ends.min() - low) + abs(ends.max() - high)) / np.ptp(ends))


PRESETS = {
    "imagenet": Preset(
        "ImageNet's mean and deviation", (123.675, 116.28, 103.53), (58.395, 57.12, 57.375), IMAGENET_CROP
    ),
    "inception": Preset("from -1 to 1", (127.5,), (127.5,), IMAGENET_CROP),
    "caffe": Preset("BGR less ImageNet's mean", (103.939, 116.779, 123.68), (1,), IMAGENET_CROP, blue_first=True),
    "unit": Preset("from 0 to 1", (0,), (255,)),
    "raw": Preset("from 0 to 255", (0,), (1,)),
}
