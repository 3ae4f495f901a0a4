"""Works out from a model how to feed it a picture, and how to read its answer."""

import math
from argparse import Namespace

import numpy as np

from minirt.cli.loading import example_feeds
from minirt.cli.pictures import fitted, read_picture
from minirt.cli.presets import PRESETS, Preset, custom_preset, declared_preset, numbers_in
from minirt.core.dtypes import Quantization, highest, is_float, lowest
from minirt.core.errors import InputError, MinirtError
from minirt.core.immutable import Record, replace
from minirt.graph.program import TensorSpec
from minirt.model import Model
from minirt.model.feeds import ASSUMED_SIZE, shape_text

MOST_MISFIT = 0.02  # a calibrated range misses its preset's by a few of the 256 steps
FEWEST_LEVELS = 32  # of the 256; a scaling that was meant for another range leaves under ten
HOW_TO_SAY = "\n".join(
    [
        "Give --mean and --std, for pixels from 0 to 255, or the --preset that the model was trained with:",
        *(f"  {name:10} {preset.description}" for name, preset in PRESETS.items()),
    ]
)


class PictureInput(Record):
    layout: str  # "NHWC", "NCHW" or "NHW"
    sizes: dict[str, int]  # by letter

    @classmethod
    def of(cls, spec: TensorSpec) -> "PictureInput":
        shape = spec.shape or ()
        for channels, layout in ((3, "NCHW"), (3, "NHWC"), (1, "NCHW"), (1, "NHWC"), (1, "NHW")):
            sizes = {"C": 1} | dict(zip(layout, shape, strict=False))
            # Three axes could also be one picture with its channels, first or last.
            is_batch = "C" in layout or (sizes.get("N") in (None, 1) and sizes.get("W") != 3)
            if len(shape) == len(layout) and sizes["C"] == channels and is_batch and 0 not in shape:
                return cls(layout, {axis: n or (1 if axis == "N" else ASSUMED_SIZE) for axis, n in sizes.items()})
        raise InputError(f"the input {spec.name!r} {shape_text(spec)} is no batch of pictures with 1 or 3 channels")

    def arranged(self, pixels: np.ndarray) -> np.ndarray:
        """From [H, W, C]. A model with a fixed batch gets that many copies."""
        one = pixels.transpose(2, 0, 1) if self.layout == "NCHW" else pixels
        return np.stack([one] * self.sizes["N"]).reshape([self.sizes[axis] for axis in self.layout])


def cannot_be_probabilities(scores: np.ndarray) -> bool:
    return bool(((scores < 0) | (scores > 1.001)).any())


def asked_preset(arguments: Namespace, channels: int) -> tuple[Preset, str] | None:
    """What the flags say, and where that comes from."""
    if arguments.preset and (arguments.mean or arguments.std):
        raise InputError("give either --preset, or --mean and --std, but not both")
    if arguments.preset:
        if len(PRESETS[arguments.preset].mean) > channels:
            raise InputError(f"the preset {arguments.preset} is for colour pictures, but the model takes grey ones")
        return PRESETS[arguments.preset], f"{arguments.preset} as asked"
    if arguments.mean and arguments.std:
        mean = numbers_in(" ".join(arguments.mean), "--mean", channels)
        deviation = numbers_in(" ".join(arguments.std), "--std", channels)
        return custom_preset(mean, deviation, channels), "--mean and --std"
    if arguments.mean or arguments.std:
        raise InputError("give both --mean and --std: the model gets (pixel - mean) / std, for pixels from 0 to 255")
    return None


def own_preset(model: Model, channels: int) -> tuple[Preset, str]:
    """What the model's file says, and where that comes from."""
    (spec,) = model.inputs
    dtype = np.dtype(spec.dtype)
    if not spec.quantization and not is_float(dtype):
        return PRESETS["raw"], "raw since the input is integers with no scale"
    try:
        if declared := declared_preset(model.metadata, channels):
            return declared, "the model's metadata"
    except MinirtError as error:
        raise InputError(f"the model's metadata cannot be used: {error}.\n{HOW_TO_SAY}") from None
    if not spec.quantization:
        raise InputError(f"the model does not say how it wants its pixels.\n{HOW_TO_SAY}")
    ends = spec.quantization.dequantize(np.array([[lowest(dtype)], [highest(dtype)]]))
    span = f"the input's range of {ends.min():.3g} to {ends.max():.3g}"
    # Symmetric quantization gives pixels from 0 to 1 the same range as pixels from -1 to 1.
    is_symmetric = lowest(dtype) < 0 and not np.any(spec.quantization.zero_point)
    for name, preset in PRESETS.items():
        if not is_symmetric and len(preset.mean) <= channels and preset.misfit(ends.min(), ends.max()) < MOST_MISFIT:
            return preset, f"{name} by {span}"
    raise InputError(f"{span} does not tell how the model wants its pixels.\n{HOW_TO_SAY}")


class PictureReader:
    """Turns pictures into a model's input."""

    def __init__(self, model: Model, arguments: Namespace) -> None:
        if len(model.inputs) != 1:
            raise InputError(f"a model for pictures has one input, but this model has {len(model.inputs)}")
        self.model = model
        (self.spec,) = model.inputs
        if arguments.shape:
            self.spec = replace(self.spec, shape=example_feeds(model, [], arguments.shape)[self.spec.name].shape)
        self.input = PictureInput.of(self.spec)
        self.dtype = np.dtype(self.spec.dtype)
        channels = self.input.sizes["C"]
        self.preset, self.source = asked_preset(arguments, channels) or own_preset(model, channels)
        # Integers with no scale hold the pixels themselves, which int8 can only by starting at its lowest value.
        offset = -128 if self.dtype == np.int8 and not any(self.preset.mean) else 0
        self.quantization = self.spec.quantization or (None if is_float(self.dtype) else Quantization(1.0, offset))
        self.check_levels()

    def check_levels(self) -> None:
        """An integer input would round or clip a picture on the wrong scale to a flat one."""
        if not self.quantization or self.quantization.axis is not None:
            return
        greys = self.preset.apply(np.arange(256).reshape(256, 1))[:, 0]
        levels = len(np.unique(self.quantization.quantize(greys, self.dtype)))
        if levels < FEWEST_LEVELS:
            loss = f"would keep only {levels} of the 256 levels of pixels scaled this way: {self.preset.description}"
            raise InputError(f"the model's {self.dtype.name} input {loss}.\n{HOW_TO_SAY}")

    def pixels(self, path: str) -> np.ndarray:
        height, width, channels = (self.input.sizes[axis] for axis in "HWC")
        picture = read_picture(path, math.ceil(max(height, width) / (self.preset.crop or 1)))
        small = fitted(picture.convert("L") if channels == 1 else picture, (width, height), self.preset.crop)
        return np.asarray(small).reshape(height, width, channels)

    def feeds(self, pixels: np.ndarray) -> dict[str, np.ndarray]:
        x = self.input.arranged(self.preset.apply(pixels))
        return {self.spec.name: self.quantization.quantize(x, self.dtype) if self.quantization else x}


class Classifier(PictureReader):
    def __init__(self, model: Model, arguments: Namespace) -> None:
        super().__init__(model, arguments)
        # Whether the scores are probabilities is a fact about the model, so it is settled before any picture.
        noise = np.random.default_rng(0).integers(0, 256, [self.input.sizes[axis] for axis in "HWC"], np.uint8)
        trials = [self.run(pixels) for pixels in (noise, np.zeros_like(noise), np.full_like(noise, 255))]
        self.output = self.scores_output(trials[0])
        scores = np.array([self.scores(results) for results in trials])
        self.class_count = scores.shape[1]
        self.needs_softmax = cannot_be_probabilities(scores)

    def run(self, pixels: np.ndarray) -> dict[str, np.ndarray]:
        return self.model.run(self.feeds(pixels))

    def scores_output(self, results: dict[str, np.ndarray]) -> TensorSpec:
        """The one output that is a row of scores for each picture. Others may be single numbers, such as an index."""
        lengths = {name: y.size // self.input.sizes["N"] for name, y in results.items()}
        rows = [spec for spec in self.model.outputs if lengths[spec.name] > 1]
        if len(rows) != 1 or lengths[rows[0].name] not in results[rows[0].name].shape:
            outputs = ", ".join(f"{name!r} {y.shape}" for name, y in results.items())
            raise InputError(f"a classifier has one output with a score for each class, but this model gives {outputs}")
        if not rows[0].quantization and not is_float(results[rows[0].name].dtype):
            raise InputError(f"the output {rows[0].name!r} is integers with no scale, so it could be indices or scores")
        return rows[0]

    def scores(self, results: dict[str, np.ndarray]) -> np.ndarray:
        y = results[self.output.name]
        reals = self.output.quantization.dequantize(y) if self.output.quantization else y.astype(np.float64)
        return reals.reshape(self.input.sizes["N"], -1)[0]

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
        sizes = self.input.sizes
        is_assumed = None in (self.spec.shape or ())[1:]
        size = f"{sizes['W']}x{sizes['H']}" + (" (assumed: --shape gives another size)" if is_assumed else "")
        colour = "grey" if sizes["C"] == 1 else "colour"
        stored = f"quantized to {self.dtype.name}" if self.quantization else self.dtype.name
        framing = f"the central {self.preset.crop:.1%}" if self.preset.crop else "the whole picture"
        return (
            f"Input: {size} {colour}, {self.input.layout}, {stored}\n"
            f"Preprocessing: {self.source}: {framing}, {self.preset.description}\n"
            f"Scores: {'the softmax of ' if self.needs_softmax else ''}{self.output.name!r}, {self.class_count} classes"
        )
