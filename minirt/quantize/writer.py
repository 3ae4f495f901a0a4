"""Writes the network with some of its maps and weights rounded, in ONNX's QDQ form."""

import itertools
from collections.abc import Collection

import numpy as np
import onnx
from numpy.typing import ArrayLike
from onnx import NodeProto, helper, numpy_helper

from minirt.quantize.network import Layer, names_read
from minirt.quantize.rounding import RoundedWeights, rounded_weights
from minirt.quantize.scaling import ChannelScaling, on_inputs

# Weights are uint8 around this. With int8 ones, onnxruntime's sums saturate on a CPU without VNNI.
MIDDLE = 128
LARGEST_BIAS = 2**30  # in steps of a product, which other runtimes keep in int32

Part = tuple[str, str]  # what can be rounded: a kind, and the name of a map or of a layer's result
MAP, WEIGHTS = "map", "weights"


class Writer:
    """The factors go into the layers once. Any choice of parts to round can then be written."""

    def __init__(self, scaling: ChannelScaling) -> None:
        self.network = network = scaling.network
        self.scaling = scaling
        self.divided: set[str] = set()  # the tensors that a layer or a gate divides by their factors
        for name in scaling.factors.keys() - scaling.heirs:
            source = name
            while (maker := network.producers.get(source)) and maker.op_type in ("Relu", "LeakyRelu", "PRelu"):
                if len(network.readers[maker.input[0]]) > 1:
                    break
                source = maker.input[0]
            if source in network.layers:
                network.layers[source].scale_outputs(1 / scaling.factors[name])
            if source in network.layers or (name in network.producers and network.gated_map(network.producers[name])):
                self.divided.add(name)
        self.weights = {name: self.prepared(layer) for name, layer in network.layers.items()}
        self.taken = {*network.constants, *network.readers, *network.producers}

    def prepared(self, layer: Layer) -> RoundedWeights:
        factors = self.scaling.factors.get(layer.x)
        groups, outputs, inputs, taps = layer.w.shape
        spread = np.ones((groups, inputs * taps))
        if factors is not None:
            layer.w = layer.w * on_inputs(layer, factors)
            spread = np.repeat(factors, taps).reshape(spread.shape)
        moments = self.scaling.moments[layer.y]
        covariance = moments.covariance()
        covariance = None if covariance is None else covariance / spread[:, :, None] / spread[:, None]
        x_scale = self.scaling.grid(layer.x)[0] if layer.x in self.scaling.ranges else np.inf
        least_scales = np.maximum(np.abs(layer.bias) / x_scale / LARGEST_BIAS, 1e-30).reshape(groups, outputs, 1)
        return rounded_weights(layer.w.reshape(groups, outputs, -1), least_scales, moments.mean / spread, covariance)

    def write(self, rounded: Collection[Part]) -> onnx.ModelProto:
        draft = Draft(self)
        network = self.network
        for each in network.model.graph.input:
            draft.store(each.name, rounded)
        for node in network.nodes:
            copy = NodeProto.FromString(node.SerializeToString())
            copy.input[:] = [draft.versions.get(name, name) for name in node.input]
            if layer := network.layers.get(node.output[0]):
                copy.input[1:] = draft.parameters(layer, (WEIGHTS, layer.y) in rounded)
            if gated := network.gated_map(node):
                gate = copy.input[1 - list(node.input).index(gated)]
                copy.input[:] = draft.versions[gated], draft.times(gate, {gated: 1, node.output[0]: -1})
            draft.nodes.append(copy)
            if network.is_spatial_mean(node) and node.input[0] in self.scaling.factors:
                copy.output[0] = draft.new_name(node.output[0])
                draft.times(copy.output[0], {node.input[0]: 1}, node.output[0])
            for name in node.output:
                draft.store(name, rounded)
        return draft.finished()


class Draft:
    def __init__(self, writer: Writer) -> None:
        self.writer = writer
        self.nodes: list[NodeProto] = []
        self.constants = dict(writer.network.constants)
        self.versions: dict[str, str] = {}  # what nodes read in the place of a tensor
        self.numbers = itertools.count()

    def new_name(self, stem: str) -> str:
        return next(name for number in self.numbers if (name := f"{stem}_q{number}") not in self.writer.taken)

    def constant(self, array: ArrayLike) -> str:
        name = self.new_name("constant")
        self.constants[name] = np.asarray(array)
        return name

    def add(self, op: str, *inputs: str, output: str = "", **attributes: int) -> str:
        output = output or self.new_name(op.lower())
        self.nodes.append(helper.make_node(op, inputs, [output], **attributes))  # type: ignore[arg-type]
        return output

    def times(self, x: str, powers: dict[str, int], output: str = "") -> str:
        """`x` times the factors of some maps, each to a power."""
        scaling = self.writer.scaling
        vectors = [
            (scaling.factors[name] ** power).reshape(-1, *[1] * (scaling.ranges[name].ndim - 2))
            for name, power in powers.items()
            if name in scaling.factors
        ]
        return self.add("Mul", x, self.constant(np.prod(vectors, 0)), output=output) if vectors else x

    def store(self, name: str, rounded: Collection[Part]) -> None:
        scaling = self.writer.scaling
        version = name if name in scaling.heirs or name in self.writer.divided else self.times(name, {name: -1})
        if (MAP, name) in rounded:
            scale, zero_point = scaling.grid(name)
            grid = self.constant(scale), self.constant(zero_point)
            version = self.add("DequantizeLinear", self.add("QuantizeLinear", version, *grid), *grid)
        self.versions[name] = version

    def parameters(self, layer: Layer, in_bytes: bool) -> list[str]:
        weights = self.writer.weights[layer.y]
        has_bias = layer.node.op_type != "MatMul"
        bias = [self.constant(np.float32(layer.bias + weights.bias_change * in_bytes))] * has_bias
        if not in_bytes:
            return [self.constant(layer.as_stored(layer.w).astype(np.float32)), *bias]
        units = self.constant(layer.as_stored(weights.units).view(np.uint8) ^ np.uint8(MIDDLE))
        grid = map(self.constant, (weights.scales.reshape(-1), np.full(len(layer.bias), MIDDLE, np.uint8)))
        return [self.add("DequantizeLinear", units, *grid, axis=layer.output_axis), *bias]

    def finished(self) -> onnx.ModelProto:
        network = self.writer.network
        model = onnx.ModelProto()
        model.CopyFrom(network.model)
        used = {*network.outputs, *(name for node in self.nodes for name in names_read(node))}
        model.graph.node.extend(self.nodes)
        model.graph.initializer.extend(
            numpy_helper.from_array(x, name) for name, x in self.constants.items() if name in used
        )
        return model
