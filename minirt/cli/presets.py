"""The usual ways to turn a picture into a model's input. Few model files say which one they were trained with."""

import math
import re
from collections.abc import Mapping, Sequence

import numpy as np

from minirt.core.errors import InputError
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


def numbers_in(text: str, name: str, channels: int) -> tuple[float, ...]:
    try:
        numbers = tuple(map(float, re.findall(r"[^\s,\[\]()]+", text)))
    except ValueError:
        numbers = ()
    if len(numbers) not in (1, channels) or not all(map(math.isfinite, numbers)):
        expected = "one finite number, as the model takes grey pictures" if channels == 1 else "1 or 3 finite numbers"
        raise InputError(f"{name} must be {expected}, got {text!r:.80}")
    return numbers


def listed(numbers: Sequence[float], factor: float = 1) -> str:
    return ",".join(f"{number * factor:g}" for number in numbers)


def custom_preset(mean: tuple[float, ...], deviation: tuple[float, ...], channels: int) -> Preset:
    """Numbers that make no sense for pixels up to 255 were meant for another scale, and would give wrong classes."""
    formula = f"(pixel - {listed(mean)}) / {listed(deviation)}"
    if min(deviation) <= 0:
        raise InputError(f"the std must be above 0, got {listed(deviation)}")
    if min(deviation) < 1 or any(0 < number < 1 or not 0 <= number <= 255 for number in mean):
        converted = f"--mean {listed(mean, 255)} --std {listed(deviation, 255)}"
        hint = f". If it is for pixels from 0 to 1, give {converted}" if max(*mean, *deviation) <= 1 else ""
        raise InputError(f"the mean and the std must be for pixels from 0 to 255, which {formula} is not{hint}")
    return Preset(formula, mean, deviation, IMAGENET_CROP if channels == 3 else None)


def declared_preset(metadata: Mapping[str, str], channels: int) -> Preset | None:
    """TFLite's keys are for pixels up to 255. Plain `mean` and `std` show their scale only by their size."""
    prefix = "input_" if metadata.keys() & {"input_mean", "input_std"} else ""
    keys = (prefix + "mean", prefix + "std")
    if not metadata.keys() & keys:
        return None
    mean, deviation = (numbers_in(metadata.get(key, ""), repr(key), channels) for key in keys)
    if not prefix and min(deviation) <= 1:
        if max(deviation) >= 1:
            raise InputError(f"a 'std' of {listed(deviation)} could be for pixels up to 1 or up to 255")
        mean = tuple(255 * number for number in mean)
        deviation = tuple(255 * number for number in deviation)
    return custom_preset(mean, deviation, channels)
