"""Reads an ONNX graph for the quantizer: its layers, and the maps between them that will be bytes."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx
from onnx import NodeProto, helper, numpy_helper

LAYERS = ("Conv", "ConvTranspose", "Gemm", "MatMul")
# Each result is one of the inputs' elements, so bytes go through as they are.
SELECTING = ("MaxPool", "Pad", "Identity", "Reshape", "Flatten", "Transpose", "Squeeze", "Unsqueeze", "Slice", "Split")
# These take bytes, and round again.
MIXING = ("Add", "Mul", "Concat", "Resize", "AveragePool")
POINTWISE = ("Add", "Sub", "Mul", "Div", "Relu", "Clip", "LeakyRelu", "PRelu", "Sigmoid", "HardSigmoid", "HardSwish")
POINTWISE_TOO = ("Tanh", "Erf", "Gelu", "Elu", "Softplus", "Swish", "Mish", "BatchNormalization")


def attributes_of(node: NodeProto) -> dict[str, Any]:
    return {each.name: helper.get_attribute_value(each) for each in node.attribute}


def names_read(node: NodeProto) -> Iterator[str]:
    """With those that its bodies read."""
    yield from filter(None, node.input)
    for body in (attribute.g for attribute in node.attribute if attribute.HasField("g")):
        yield from (output.name for output in body.output)
        for inner in body.node:
            yield from names_read(inner)


class Layer:
    """Whatever the op, `w` is [groups, outputs, inputs, taps] and there is a bias for each output."""

    def __init__(self, node: NodeProto, stored: np.ndarray, bias: np.ndarray) -> None:
        self.node = node
        self.name = node.name or node.output[0]
        self.attributes = attributes_of(node)
        self.output_axis = int(node.op_type != "Conv" and not self.attributes.get("transB"))
        self.filter_shape = stored.swapaxes(0, self.output_axis).shape
        groups = self.attributes.get("group", 1)
        outputs, inputs, *_ = self.filter_shape
        self.w = stored.swapaxes(0, self.output_axis).reshape(groups, outputs // groups, inputs, -1)
        self.bias = np.broadcast_to(bias.reshape(-1), outputs)
        self.is_convolution = node.op_type.startswith("Conv")

    @property
    def x(self) -> str:
        return self.node.input[0]

    @property
    def y(self) -> str:
        return self.node.output[0]

    def as_stored(self, w: np.ndarray) -> np.ndarray:
        return w.reshape(self.filter_shape).swapaxes(0, self.output_axis)

    def scale_outputs(self, factors: np.ndarray, shifts: np.ndarray | float = 0) -> None:
        self.w = self.w * factors.reshape(*self.w.shape[:2], 1, 1)
        self.bias = self.bias * factors + shifts


class Network:
    """It takes the nodes and the constants out of `model`, which is left as the frame for new ones."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self.model = model
        graph = model.graph
        self.constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
        self.nodes = []
        for node in graph.node:
            if node.op_type == "Constant" and node.attribute[0].name == "value":
                self.constants[node.output[0]] = numpy_helper.to_array(node.attribute[0].t)
            elif node.op_type == "Identity" and node.input[0] in self.constants:  # as PyTorch shares equal weights
                self.constants[node.output[0]] = self.constants[node.input[0]]
            else:
                self.nodes.append(NodeProto.FromString(node.SerializeToString()))
        fed = [each for each in graph.input if each.name not in self.constants]  # old files list their weights too
        for field in ("node", "initializer", "input", "value_info"):
            graph.ClearField(field)
        graph.input.extend(fed)
        self.outputs = [output.name for output in graph.output]
        self.index()
        layers = [*filter(None, map(self.layer_of, self.nodes))]
        for layer in layers:
            while layer.is_convolution and self.absorb_follower(layer):
                pass
        self.layers = {layer.y: layer for layer in layers}
        self.index()
        self.pooled: set[str] = set()  # the tensors that have one pixel
        for node in self.nodes:
            keeps_pixels = node.op_type in ("Conv", "Identity", *POINTWISE, *POINTWISE_TOO)
            if self.is_spatial_mean(node) or (keeps_pixels and self.pooled.issuperset(self.variables(node))):
                self.pooled.add(node.output[0])

    def is_spatial_mean(self, node: NodeProto) -> bool:
        """Over the height and the width."""
        attributes = attributes_of(node) if node.op_type == "ReduceMean" else {}
        axes = self.constants.get(node.input[-1], attributes.get("axes", ())) if node.op_type == "ReduceMean" else ()
        is_whole = sorted(axis % 4 for axis in axes) == [2, 3] and attributes.get("keepdims", 1)
        return node.op_type == "GlobalAveragePool" or bool(is_whole)

    def index(self) -> None:
        self.producers = {name: node for node in self.nodes for name in node.output}
        self.readers: dict[str, list[NodeProto | None]] = defaultdict(list)  # None stands for the caller
        for node in self.nodes:
            for name in names_read(node):
                self.readers[name].append(node)
        for name in self.outputs:
            self.readers[name].append(None)

    def layer_of(self, node: NodeProto) -> Layer | None:
        """If it has float32 weights of its own, and nothing rare."""
        if node.op_type not in LAYERS or node.domain or node.input[0] in self.constants:
            return None
        attributes = attributes_of(node)
        w = self.constants.get(node.input[1])
        bias = self.constants.get(node.input[2]) if any(node.input[2:]) else np.zeros(1, np.float32)
        if w is None or bias is None or w.dtype != np.float32 or not w.size or not np.isfinite(w).all():
            return None
        is_plain = attributes.get("alpha", 1) == attributes.get("beta", 1) == 1 and not attributes.get("transA")
        is_matrix = w.ndim == 2 and is_plain and bias.shape[-1:] in ((), (bias.size,))
        is_whole = node.op_type == "Conv" or (node.op_type == "ConvTranspose" and attributes.get("group", 1) == 1)
        return Layer(node, w, bias) if is_whole or is_matrix else None

    def absorb_follower(self, layer: Layer) -> bool:
        """A batch normalization, or a constant for each channel, goes into the weights before those are rounded."""
        node, *others = self.readers[layer.y] or [None]
        if others or not node or sum(name not in self.constants for name in node.input) != 1:
            return False
        numbers = [self.constants[name] for name in node.input if name in self.constants]
        ones = np.ones(len(layer.bias), np.float32)
        per_channel = (len(ones), *[1] * (len(layer.filter_shape) - 2))
        if node.op_type == "BatchNormalization" and numbers[0].shape == ones.shape:
            scale, shift, mean, variance = numbers
            factors = scale / np.sqrt(variance + attributes_of(node).get("epsilon", 1e-5))
            layer.scale_outputs(factors, shift - mean * factors)
        elif node.op_type in ("Add", "Mul") and numbers[0].shape in ((), (1,), per_channel, (1, *per_channel)):
            vector = numbers[0].reshape(-1) * ones
            layer.scale_outputs(*((ones, vector) if node.op_type == "Add" else (vector,)))
        else:
            return False
        layer.node.output[0] = node.output[0]
        self.nodes = [other for other in self.nodes if other is not node]
        return True

    def variables(self, node: NodeProto) -> list[str]:
        """The inputs that hold its data."""
        data = node.input if node.op_type in (*POINTWISE, "Concat") else node.input[:1]
        return [name for name in data if name not in self.constants]

    def has_channels(self, name: str) -> bool:
        """Whether a convolution makes it or reads it, perhaps through ops that keep the axes."""
        node = self.producers.get(name)
        neighbours = [each for each in (node, *self.readers[name]) if each]
        if any(each.op_type in ("Conv", "ConvTranspose", "MaxPool") for each in neighbours):
            return True
        keeps_axes = node and node.op_type in POINTWISE + POINTWISE_TOO
        return bool(node and keeps_axes and any(map(self.has_channels, self.variables(node)[:1])))

    def gated_map(self, node: NodeProto) -> str | None:
        """If the node multiplies a map by a gate for each channel, as a squeeze-and-excite does."""
        inputs = self.variables(node) if node.op_type == "Mul" else []
        maps = [name for name in inputs if name not in self.pooled]
        return maps[0] if len(inputs) == 2 and len(maps) == 1 else None

    def maps_read(self, node: NodeProto) -> list[str]:
        """A gate stays in float."""
        return [gated] if (gated := self.gated_map(node)) else self.variables(node)

    def roots(self) -> dict[str, str]:
        """For each result of an activation, however it is spelt, the tensor of which it is a function."""
        roots: dict[str, str] = {}
        for node in self.nodes:
            sources = {roots.get(name, name) for name in self.variables(node)}
            if node.op_type in POINTWISE + POINTWISE_TOO and len(sources) == 1:
                roots[node.output[0]] = sources.pop()
        return roots

    def maps_in_bytes(self, wanted: set[str]) -> list[str]:
        """Given what the integer layers read, also all that lies between those layers. In the order of the graph."""
        roots = self.roots()
        from_layers = set(self.layers)
        for node in self.nodes:
            inputs = self.maps_read(node)
            carries = node.op_type in SELECTING + MIXING or node.output[0] in roots
            if carries and inputs and from_layers.issuperset(inputs):
                from_layers.update(node.output)
        wanted = set(wanted)
        selected: set[str] = set()
        for node in reversed(self.nodes):
            y = node.output[0]
            if y in self.layers or y not in from_layers or not wanted.intersection(node.output):
                continue
            if y in roots and self.producers[roots[y]].op_type in MIXING:
                wanted.update(self.maps_read(self.producers[roots[y]]))
            elif y not in roots:
                wanted.update(self.maps_read(node))
                selected.update(node.output if node.op_type in SELECTING else ())
        order = [*(each.name for each in self.model.graph.input), *self.producers]
        return [name for name in order if name in wanted - selected]
