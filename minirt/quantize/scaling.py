"""One scale cannot serve channels of very different ranges, so each is divided by a factor before it is rounded.

The layers that read the map multiply their weights by the same factor. That is free for a depthwise layer, whose
channels have a scale each. A dense one then has weights of different sizes under one scale, so the factor is a power
of the channel's range: the one that makes both errors together least.
"""

import itertools
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from onnx import NodeProto

from minirt.quantize.calibration import Moments, Ranges
from minirt.quantize.network import Layer, Network
from minirt.quantize.rounding import LARGEST

TOP = 255
POWERS = (0.25, 0.5, 0.75, 1)
FLOORS = (0.05, 0.3, 1)  # of the median range: a channel that was quiet in the samples may wake up
HEADROOMS = np.array([1, 1.2, 1.5, 2], np.float32)
CLIPPING_WEIGHT = 0.4  # beside rounding, whose errors are alike in many pixels and so survive a pool
LEAST_GAIN = 1.2  # in the variance of the error, for factors to be worth their nodes
# A positive factor for each channel goes through these unchanged.
HOMOGENEOUS = ("Relu", "LeakyRelu", "PRelu", "MaxPool", "AveragePool", "Resize", "Identity")


def least_noise(found: Ranges, factors: np.ndarray, weights: np.ndarray) -> tuple[float, float]:
    """The variance from rounding and clipping a divided map, weighted by channel, and the headroom that gives it."""
    limits = (found.second_reach / factors).max(1) * HEADROOMS[:, None]
    beyond = np.maximum(found.reach / factors - limits[:, :, None], 0)
    clipping = np.square(beyond).sum(1) * CLIPPING_WEIGHT / max(found.samples * found.pixels, 1)
    noises = (np.square(limits.sum(1, keepdims=True) / TOP) / 12 + clipping) @ weights
    return float(noises.min()), float(HEADROOMS[noises.argmin()])


def factors_for(reach: np.ndarray, by_sides: bool, floor: float, power: float) -> np.ndarray:
    """A channel's size is its whole range, or else the side on which it goes further than the typical one."""
    sizes = reach if by_sides else reach.sum(0, keepdims=True)
    typical = np.median(sizes, 1, keepdims=True)
    return np.maximum((sizes / np.where(typical, typical, np.inf)).max(0), floor) ** np.float32(power)


def on_inputs(layer: Layer, factors: np.ndarray) -> np.ndarray:
    """Shaped to go with its weights."""
    return factors.reshape(len(layer.w), 1, -1, 1)


class ChannelScaling:
    """Tensors that add up, or follow from each other channel by channel, are a *family* and share their factors."""

    def __init__(self, network: Network, ranges: Mapping[str, Ranges], moments: Mapping[str, Moments]) -> None:
        self.network = network
        self.ranges = ranges
        self.moments = moments
        self.factors: dict[str, np.ndarray] = {}  # by which the tensors are divided, where their readers see them
        self.heirs: set[str] = set()  # those that get their factors from the inputs of their node
        families = {name: [name] for name, found in ranges.items() if found.channels > 1}
        for node in network.nodes:
            if (sources := self.carried(node)) and families.keys() >= {*sources}:
                family = [*{name: 0 for source in sources for name in families[source]}, node.output[0]]
                families |= dict.fromkeys(family, family)
                self.heirs.add(node.output[0])
        for family in {id(family): family for family in families.values()}.values():
            if self.may_scale(family) and (factors := self.best_factors(family)) is not None:
                self.factors |= dict.fromkeys(family, factors)

    def carried(self, node: NodeProto) -> list[str]:
        """The inputs whose factors its result would have."""
        inputs = self.network.variables(node)
        is_sum = node.op_type == "Add" and len(inputs) == 2
        is_alike = len({(self.ranges[x].ndim, self.ranges[x].channels) for x in inputs if x in self.ranges}) <= 1
        return inputs if node.op_type in HOMOGENEOUS or (is_sum and is_alike) else []

    def may_scale(self, family: Sequence[str]) -> bool:
        """Only if every reader can take the factors back. A ReLU6 has bounded its channels already."""
        network = self.network

        def takes_them(reader: NodeProto | None, name: str) -> bool:
            if reader is None:
                return False
            layer = network.layers.get(reader.output[0])
            is_heir = reader.output[0] in family and name in self.carried(reader)
            takes_them_back = network.is_spatial_mean(reader) or network.gated_map(reader) == name
            return is_heir or takes_them_back or bool(layer and layer.is_convolution)

        is_bounded = any(name in network.producers and network.producers[name].op_type == "Clip" for name in family)
        return not is_bounded and all(takes_them(reader, name) for name in family for reader in network.readers[name])

    def best_factors(self, family: Sequence[str]) -> np.ndarray | None:
        """Each offer is judged as if the samples that went furthest were new."""
        members = [self.ranges[name] for name in family if name in self.ranges]
        reach = np.max([each.reach for each in members], 0)
        second_reach = np.max([each.second_reach for each in members], 0)
        offers = [(False, 1, 0), *itertools.product((False, True), FLOORS, POWERS)]
        errors = [self.error(family, factors_for(second_reach, *offer)) for offer in offers]
        best = int(np.argmin(np.nan_to_num(errors, nan=np.inf)))
        return factors_for(reach, *offers[best]) if errors[best] * LEAST_GAIN < errors[0] else None

    def error(self, family: Sequence[str], factors: np.ndarray) -> float:
        """The variance that rounding the maps and the weights adds to the layers that read the family."""
        total = 0.0
        for name in filter(self.ranges.get, family):
            for layer in self.layers_behind(name):
                w = layer.w * on_inputs(layer, factors)
                variances = self.moments[layer.y].variances.reshape(len(w), 1, *w.shape[2:])
                total += least_noise(self.ranges[name], factors, np.square(w).sum((1, 3)).reshape(-1))[0]
                steps = np.abs(w).max((2, 3)) / LARGEST
                total += (np.square(steps) / 12 * (variances / on_inputs(layer, factors) ** 2).sum((2, 3))).sum()
            if any(reader and self.network.gated_map(reader) == name for reader in self.network.readers[name]):
                total += least_noise(self.ranges[name], factors, np.square(factors / self.sizes(name)))[0]
        return total

    def sizes(self, name: str) -> np.ndarray:
        return factors_for(self.ranges[name].reach, False, FLOORS[1], 0.5)

    def layers_behind(self, name: str) -> Iterator[Layer]:
        for reader in filter(None, self.network.readers[name]):
            if layer := self.network.layers.get(reader.output[0]):
                yield layer
            elif reader.output[0] not in self.ranges and name in self.carried(reader):
                yield from self.layers_behind(reader.output[0])

    def grid(self, name: str) -> tuple[np.float32, np.uint8]:
        """The scale and the zero point of a map."""
        found = self.ranges[name]
        factors = self.factors.get(name, np.ones(found.channels, np.float32))
        headroom = least_noise(found, factors, np.square(factors))[1] if found.channels > 1 else 1
        below, above = (found.reach / factors).max(1).astype(float) * headroom
        scale = np.float32((below + above) / TOP or 1)
        return scale, np.uint8(np.rint(below / scale))
