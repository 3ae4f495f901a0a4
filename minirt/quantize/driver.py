"""The steps of `minirt.quantize` in order, and its report."""

import contextlib
import hashlib
import os
import statistics
import timeit
from collections.abc import Sequence
from typing import Any

import numpy as np

from minirt.cli.files import check_destination, output_file
from minirt.core.errors import InputError, UnsupportedError
from minirt.formats import TFLITE_MAGIC
from minirt.model import Model, load
from minirt.quantize.agreement import ERROR_NOTE, Agreement
from minirt.quantize.samples import Feeds, Samples, stacked_samples
from minirt.reports import Report, byte_size

try:
    import onnx
except ImportError:
    raise UnsupportedError("quantizing needs the onnx package, which minirt's extra `quantize` installs") from None

from minirt.quantize.calibration import Moments, Ranges
from minirt.quantize.guard import Guard, Judge, Track
from minirt.quantize.network import Network
from minirt.quantize.scaling import ChannelScaling
from minirt.quantize.writer import MAP, WEIGHTS, Part, Writer

MAX_ERROR = 0.15  # ImageNet's classifiers then keep their class for some 97% of photos
FEWEST_SAMPLES = 16
MOST_SAMPLES = 256  # spread evenly over all that there are
HELD_BACK = 4  # one in so many
FIRST_OPSET = 13  # with a scale for each channel
# Behind these, a tiny change moves whole entries, so the model is judged by what goes into them.
CHOOSING = ("NonMaxSuppression", "NonZero", "TopK", "ArgMax", "ArgMin")
UNCHECKED = "With no samples nothing was checked: `minirt compare` can do that."


def float_network(model: Model) -> Network:
    source = model._source
    if source["file"][4:8] == TFLITE_MAGIC:
        raise InputError("this is a TFLite file, and minirt quantizes only ONNX; use TensorFlow's converter for it")
    proto = onnx.load_model_from_string(bytes(source["file"]))
    marks = ("Quantize", "Dequantize", "QLinear", "Integer", "NBits")
    if ops := sorted({node.op_type for node in proto.graph.node if any(mark in node.op_type for mark in marks)}):
        raise InputError(f"the model is quantized already: it has {', '.join(ops)}. Start from the float model")
    for tensor in filter(onnx.external_data_helper.uses_external_data, proto.graph.initializer):
        tensor.CopyFrom(onnx.numpy_helper.from_array(model._program.constants[tensor.name], tensor.name))
    if max(each.version for each in proto.opset_import if each.domain in ("", "ai.onnx")) < FIRST_OPSET:
        try:
            proto = onnx.version_converter.convert_version(proto, FIRST_OPSET)
        except (RuntimeError, onnx.version_converter.ConvertError, onnx.shape_inference.InferenceError) as error:
            raise UnsupportedError(f"export the model with opset {FIRST_OPSET} or later; onnx says: {error}") from None
    proto.ir_version = max(proto.ir_version, onnx.IR_VERSION_2020_5_8)
    network = Network(proto)
    if not network.layers:
        raise InputError("the model has no convolution or matrix product with float32 weights outside of its bodies")
    return network


def judged_tensors(network: Network, model: Model, feeds: Feeds) -> list[str]:
    chosen: set[str] = set()
    choosers: list[str] = []
    for node in network.nodes:
        if node.op_type in CHOOSING or chosen.intersection(node.input):
            choosers += [name for name in node.input if name in network.producers and name not in chosen]
            chosen.update(node.output)
    arrays = model.run(feeds, outputs=[*dict.fromkeys(choosers)]) if choosers else {}
    scores = [name for name, x in arrays.items() if x.dtype.kind == "f" and x.size > 1]
    return [name for name in network.outputs if name not in chosen or not scores] + scores


def distinct_indices(samples: Samples) -> list[int]:
    """A sample that came twice could both calibrate and judge."""
    found: dict[bytes, int] = {}
    for index in np.unique(np.linspace(0, len(samples.names) - 1, MOST_SAMPLES).astype(int)).tolist():
        arrays = samples.read(index).values()
        if not all(np.isfinite(x).all() for x in arrays if x.dtype.kind == "f"):
            raise InputError(f"{samples.names[index]} holds NaN or an infinity")
        if arrays:
            found.setdefault(hashlib.sha256(b"".join(x.tobytes() for x in arrays)).digest(), index)
    if len(found) < FEWEST_SAMPLES:
        raise InputError(
            f"{len(found)} different sample(s) are too few to calibrate the model and tell whether it keeps its "
            f"answers; give at least {FEWEST_SAMPLES}, and better 60. Nothing was written"
        )
    return [*found.values()]


def calibrated(
    network: Network, model: Model, samples: Samples, indices: Sequence[int], track: Track
) -> ChannelScaling:
    """A layer that multiplies a single row is bound by its weights, so its input gains nothing by being bytes."""
    layers = network.layers
    moments = {name: Moments(layer) for name, layer in layers.items()}
    if not indices:
        return ChannelScaling(network, {}, moments)
    inputs = model.run(samples.read(indices[0]), outputs=[*{layer.x: 0 for layer in layers.values()}])
    busy = [layer for layer in layers.values() if inputs[layer.x][0].size > layer.w.shape[0] * layer.w.shape[2]]
    ranges = {name: Ranges() for name in network.maps_in_bytes({layer.x for layer in busy})}
    wanted = [*{**inputs, **ranges}]
    for index in track(indices, "Calibrating"):
        tensors = model.run(samples.read(index), outputs=wanted)
        for name, found in ranges.items():
            found.add(tensors[name], network.has_channels(name))
        for name, layer in layers.items():
            moments[name].add(tensors[layer.x])
    return ChannelScaling(
        network, {name: found for name, found in ranges.items() if np.isfinite(found.reach).all()}, moments
    )


def speedup(original: Model, quantized: Model, feeds: Feeds) -> float:
    """The two take turns, and each lap follows a run that warms the caches."""

    def lap(model: Model) -> float:
        return timeit.repeat(lambda: model.run(feeds), number=1, repeat=2)[1]

    return statistics.median(lap(original) / lap(quantized) for _ in range(11))


def report_of(path: str, facts: dict[str, Any], guard: Guard, floats: Sequence[Part], lines: Sequence[str]) -> Report:
    layers = guard.writer.network.layers
    rows = [
        {
            "in float": f"the map {name!r}" if kind == MAP else f"the weights of {layers[name].name!r}",
            "error if rounded": guard.harms[kind, name],
            "layers that compute in float": [layers[y].name for y in guard.layers_slowed_by((kind, name))],
        }
        for kind, name in floats
    ]
    cells = [{heading: cell_of(value) for heading, value in row.items()} for row in rows]
    headline = f"Wrote {path}: {byte_size(facts['bytes'])}, {facts['size']:.0%} of the size"
    if speed := facts["speed"]:
        headline += f", and {speed:.2f} times the speed on this machine" + ". It is no faster" * (speed < 1)
    return Report([headline, *lines], facts | {"floats": rows}, cells, [ERROR_NOTE] if speed else [])


def cell_of(value: object) -> str:
    return ", ".join(value) if isinstance(value, list) else f"{value:.1%}" if isinstance(value, float) else str(value)


def quantize(
    model: Any,
    samples: Any = None,
    output: str | os.PathLike[str] | None = None,
    *,
    max_error: float = MAX_ERROR,
    weights_only: bool = False,
    threads: int | None = None,
    track: Track = lambda steps, title: steps,
) -> Report:
    if output is None or (samples is None and not weights_only):
        raise InputError("quantizing needs an output file, and samples unless it is of the weights only")
    if not isinstance(max_error, int | float) or not 0 < max_error <= 1:
        raise InputError(f"the largest error must be above 0 and at most 1, such as {MAX_ERROR}, got {max_error!r}")
    path = os.fsdecode(output)
    check_destination(path, ".onnx", [os.fsdecode(x) for x in (model, samples) if isinstance(x, str | os.PathLike)])
    original = load(model, threads=threads)
    network = float_network(original)
    with contextlib.ExitStack() as files:
        if samples is not None and not isinstance(samples, Samples):
            samples = stacked_samples(samples, original.inputs, files)
        indices = distinct_indices(samples) if samples else []
        held_back = indices[HELD_BACK - 1 :: HELD_BACK]
        shown = [index for index in indices if index not in held_back]
        scaling = calibrated(network, original, samples, shown, track)
        writer = Writer(ChannelScaling(network, {}, scaling.moments) if weights_only else scaling)
        parts = [*((MAP, name) for name in writer.scaling.ranges), *((WEIGHTS, name) for name in network.layers)]
        example = samples.read(indices[0]) if samples else None
        judged = judged_tensors(network, original, example) if example else []
        guard = Guard(writer, parts, Judge(original, judged, threads))
        floats: list[Part] = []
        agreement = Agreement()
        if samples:
            floats, agreement = guard.choose(samples.read, shown, held_back, max_error, track)
    data = writer.write({*parts} - {*floats}).SerializeToString()
    quantized = load(data, threads=threads)
    speed = speedup(original, quantized, example) if example else None
    with output_file(path) as file:
        file.write(data)

    before = len(original._source["file"]) + sum(map(len, original._source["external"].values()))
    facts = {"bytes": len(data), "size": len(data) / before, "speed": speed, "outputs": agreement.facts()}
    lines = [
        f"On {len(held_back)} samples that were held back, with {len(shown)} to calibrate:",
        *agreement.lines(),
        f"{len(floats)} of {len(parts)} maps and weights stay in float, to keep the error within {max_error:.1%}.",
    ]
    return report_of(path, facts, guard, floats, lines if samples else [UNCHECKED])
