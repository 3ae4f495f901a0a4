"""The usual ways to turn a picture into a model's input. Few model files say which one they were trained with."""

import re

import numpy as np

from minirt.core.errors import MinirtError, printable
from minirt.core.immutable import Record
from minirt.model import Model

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


def declared_preset(model: Model, channels: int, crop: float | None) -> Preset | None:
    """TFLite's numbers are for pixels up to 255. Others are for pixels up to 1 if the deviation is below 1."""
    try:
        metadata = model.metadata
        prefix = "input_" if "input_mean" in metadata else ""
        texts = (re.split(r"[,\s]+", metadata[prefix + key].strip("[]() ")) for key in ("mean", "std"))
        mean, deviation = (np.array(numbers, float) for numbers in texts)
    except (KeyError, ValueError, MinirtError):
        return None
    is_usable = {mean.size, deviation.size} <= {1, channels} and np.isfinite([*mean, *deviation]).all()
    if not is_usable or deviation.min() <= 0 or not (prefix or deviation.max() < 1 or deviation.min() > 1):
        return None
    unit = 1 if prefix or deviation.min() > 1 else 255
    description = f"less {metadata[prefix + 'mean']}, over {metadata[prefix + 'std']}"
    return Preset(printable(description), tuple(mean * unit), tuple(deviation * unit), crop)
