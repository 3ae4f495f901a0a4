"""Works out from a model how to feed it a picture, and how to read its answer."""

import math

import numpy as np

from minirt.cli.pictures import fitted, read_picture
from minirt.cli.presets import PRESETS, declared_preset
from minirt.core.dtypes import Quantization, highest, is_float, lowest
from minirt.core.errors import InputError
from minirt.core.immutable import Record
from minirt.graph.program import TensorSpec
from minirt.model import Model
from minirt.model.feeds import ASSUMED_SIZE, shape_text


class PictureInput(Record):
    layout: str  # "NHWC", "NCHW" or "NHW"
    sizes: dict[str, int]  # by letter

    @classmethod
    def of(cls, spec: TensorSpec) -> "PictureInput":
        shape = spec.shape or ()
        for channels, layout in ((3, "NCHW"), (3, "NHWC"), (1, "NCHW"), (1, "NHWC"), (1, "NHW")):
            sizes = {"C": 1} | dict(zip(layout, shape, strict=False))
            batch_fits = "C" in layout or sizes.get("N") in (None, 1)  # else this is one picture with its channels
            if len(shape) == len(layout) and sizes["C"] == channels and batch_fits and 0 not in shape:
                return cls(layout, {axis: n or (1 if axis == "N" else ASSUMED_SIZE) for axis, n in sizes.items()})
        raise InputError(f"the input {spec.name!r} {shape_text(spec)} is no batch of pictures with 1 or 3 channels")

    def arranged(self, pixels: np.ndarray) -> np.ndarray:
        """From [H, W, C]. A model with a fixed batch gets that many copies."""
        one = pixels.transpose(2, 0, 1) if self.layout == "NCHW" else pixels
        return np.stack([one] * self.sizes["N"]).reshape([self.sizes[axis] for axis in self.layout])


def cannot_be_probabilities(scores: np.ndarray) -> bool:
    return bool(((scores < 0) | (scores > 1.001)).any())


class Classifier:
    def __init__(self, model: Model, preset_name: str | None) -> None:
        if len(model.inputs) != 1:
            raise InputError(f"a classifier has one input, but this model has {len(model.inputs)}")
        self.model, (self.spec,) = model, model.inputs
        self.input, self.dtype = PictureInput.of(self.spec), np.dtype(self.spec.dtype)
        # Integers with no scale hold the pixels themselves, which int8 can only by starting at its lowest value.
        plain = None if is_float(self.dtype) else Quantization(1.0, -128 if self.dtype == np.int8 else 0)
        self.quantization = self.spec.quantization or plain
        self.preset_name, self.reason = (preset_name, "as asked") if preset_name else self.guess_preset()
        self.preset = PRESETS[self.preset_name]
        if not self.suits(self.preset_name):
            raise InputError(f"the preset {self.preset_name} is for colour pictures, but the model takes grey ones")
        takes_reals = self.spec.quantization or not self.quantization
        if takes_reals and not preset_name and (own := declared_preset(model, self.input.sizes["C"], self.preset.crop)):
            self.preset_name, self.preset, self.reason = "the model's own", own, "from its metadata"

        # Whether the scores are probabilities is a fact about the model, so it is settled before any picture.
        noise = np.random.default_rng(0).integers(0, 256, [self.input.sizes[axis] for axis in "HWC"], np.uint8)
        trials = [self.run(pixels) for pixels in (noise, np.zeros_like(noise), np.full_like(noise, 255))]
        self.output = self.scores_output(trials[0])
        scores = np.array([self.scores(results) for results in trials])
        self.class_count = scores.shape[1]
        self.needs_softmax = cannot_be_probabilities(scores)

    def suits(self, preset_name: str) -> bool:
        return len(PRESETS[preset_name].mean) <= self.input.sizes["C"]

    def guess_preset(self) -> tuple[str, str]:
        if self.spec.quantization:
            ends = self.spec.quantization.dequantize(np.array([lowest(self.dtype), highest(self.dtype)]).reshape(2, 1))
            name = min(filter(self.suits, PRESETS), key=lambda name: PRESETS[name].misfit(ends.min(), ends.max()))
            return name, f"the nearest to the input's range of {ends.min():.3g} to {ends.max():.3g}"
        if self.quantization:
            return "raw", "since the input is integers with no scale"
        name = "unit" if self.input.sizes["C"] == 1 else "imagenet" if self.input.layout == "NCHW" else "inception"
        return name, "a guess: if the model was trained otherwise, give --preset"

    def run(self, pixels: np.ndarray) -> dict[str, np.ndarray]:
        x = self.input.arranged(self.preset.apply(pixels))
        return self.model.run({self.spec.name: self.quantization.quantize(x, self.dtype) if self.quantization else x})

    def scores_output(self, results: dict[str, np.ndarray]) -> TensorSpec:
        """The one output that is a row of scores for each picture. Others may be single numbers, such as an index."""
        lengths = {name: y.size // self.input.sizes["N"] for name, y in results.items()}
        rows = [spec for spec in self.model.outputs if lengths[spec.name] > 1]
        if len(rows) != 1 or lengths[rows[0].name] not in results[rows[0].name].shape:
            outputs = ", ".join(f"{name!r} {y.shape}" for name, y in results.items())
            raise InputError(f"a classifier has one output with a score for each class, but this model gives {outputs}")
        return rows[0]

    def scores(self, results: dict[str, np.ndarray]) -> np.ndarray:
        y, quantization = results[self.output.name], self.output.quantization
        reals = quantization.dequantize(y) if quantization else y.astype(np.float64)
        return reals.reshape(self.input.sizes["N"], -1)[0]

    def pixels(self, path: str) -> np.ndarray:
        height, width, channels = (self.input.sizes[axis] for axis in "HWC")
        picture = read_picture(path, math.ceil(max(height, width) / (self.preset.crop or 1)))
        small = fitted(picture.convert("L") if channels == 1 else picture, (width, height), self.preset.crop)
        return np.asarray(small).reshape(height, width, channels)

    def probabilities(self, pixels: np.ndarray) -> np.ndarray:
        scores = self.scores(self.run(pixels))
        if not np.isfinite(scores.max()):
            raise InputError("the model's scores for it are NaN or infinite")
        if not self.needs_softmax:
            if cannot_be_probabilities(scores):
                raise InputError("the model's scores seemed to be probabilities, but for it are not; add a Softmax")
            return scores
        weights = np.exp(scores - scores.max())
        return weights / weights.sum()

    def __str__(self) -> str:
        sizes, crop = self.input.sizes, self.preset.crop
        colour = "grey" if sizes["C"] == 1 else "colour"
        stored = f"quantized to {self.dtype.name}" if self.quantization else self.dtype.name
        framing = f"the central {crop:.1%}" if crop else "the whole picture"
        return (
            f"Input: {sizes['W']}x{sizes['H']} {colour}, {self.input.layout}, {stored}\n"
            f"Preprocessing: {self.preset_name} ({framing}, {self.preset.description}), {self.reason}\n"
            f"Scores: {'the softmax of ' if self.needs_softmax else ''}{self.output.name!r}, {self.class_count} classes"
        )
