"""Trains the denoiser of the course's project in plain NumPy, and writes it into the package.

    python -m scripts.train_denoiser

It never sees a photo. It learns from "dead leaves", discs of all sizes that cover each other, which have much the
same edges and flat areas. The network is four 3x3 convolutions, whose result is added to the noisy picture.
"""

import itertools
import math

import numpy as np
import onnx
from onnx import helper, numpy_helper

from minirt.course import DENOISER
from scripts.train_digits import Weights, conv

LAYERS = {f"conv{n}": (outs, ins, 3, 3) for n, (ins, outs) in enumerate(itertools.pairwise((1, 16, 16, 16, 1)), 1)}
NOISE = 0.1  # its standard deviation, for pixels from -0.5 to 0.5
SIDE = 24
DISCS = 40
PICTURES = 4000
STEPS = 3000
BATCH = 8
LEARNING_RATE = 4e-3


def dead_leaves(rng: np.random.Generator) -> np.ndarray:
    """Drawn at twice the size, so that edges are soft."""
    rows, columns = np.indices((2 * SIDE, 2 * SIDE))
    picture = np.full(rows.shape, rng.uniform(-0.5, 0.5))
    contrast = rng.uniform(0, 1)
    for radius in np.minimum(1.5 / rng.random(rng.integers(1, DISCS)) ** 1.5, 4 * SIDE):
        row, column = rng.uniform(-0.3, 1.3, 2) * 2 * SIDE
        disc = np.hypot(rows - row, columns - column) < radius
        picture[disc] += contrast * (rng.uniform(-0.5, 0.5) - picture[disc])
    return picture.reshape(1, SIDE, 2, SIDE, 2).mean((2, 4)).astype(np.float32)


def loss_gradients(clean: np.ndarray, noisy: np.ndarray, weights: Weights) -> Weights:
    """The gradient of the mean squared error for each weight."""
    gradients: Weights = {}
    tape = []
    x = noisy
    for name in LAYERS:
        x, backward = conv(x, name, weights, gradients)
        passes = (x > 0) | (x.shape[1] == 1)  # a ReLU, in all but the last layer
        tape.append((passes, backward))
        x = x * passes
    gradient = (noisy + x - clean) / clean.size
    for passes, backward in reversed(tape):
        gradient = backward(gradient * passes)
    return gradients


def train(rng: np.random.Generator) -> Weights:
    """Adam, at a rate that falls along a cosine."""
    pictures = np.stack([dead_leaves(rng) for _ in range(PICTURES)])
    weights = {f"{name}.b": np.zeros(shape[0], np.float32) for name, shape in LAYERS.items()}
    for name, shape in LAYERS.items():
        weights[f"{name}.w"] = rng.standard_normal(shape, np.float32) / math.sqrt(9 * max(shape[:2]))
    means = {name: np.zeros_like(w) for name, w in weights.items()}
    squares = {name: np.zeros_like(w) for name, w in weights.items()}
    for step in range(STEPS):
        rate = LEARNING_RATE * min(1, step / 100) * (1 + math.cos(math.pi * step / STEPS)) / 2
        clean = pictures[rng.integers(PICTURES, size=BATCH)]
        noisy = clean + NOISE * rng.standard_normal(clean.shape, np.float32)
        for name, gradient in loss_gradients(clean, noisy, weights).items():
            means[name] += 0.1 * (gradient - means[name])
            squares[name] += 0.01 * (gradient**2 - squares[name])
            weights[name] -= rate * means[name] / (np.sqrt(squares[name]) + 1e-9)
    return weights


def to_onnx(weights: Weights) -> onnx.ModelProto:
    nodes = []
    x = "noisy"
    for name in LAYERS:
        nodes.append(helper.make_node("Conv", [x, f"{name}.w", f"{name}.b"], [name], name, pads=[1] * 4))
        x = f"{name}.relu"
        nodes.append(helper.make_node("Relu", [name], [x], x))
    nodes[-1] = helper.make_node("Add", [name, "noisy"], ["clean"], "add")
    shape: list[int | str] = [1, 1, "height", "width"]
    noisy, clean = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape) for name in ("noisy", "clean"))
    constants = [numpy_helper.from_array(w, name) for name, w in weights.items()]
    graph = helper.make_graph(nodes, "denoiser", [noisy], [clean], constants)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


if __name__ == "__main__":
    onnx.save(to_onnx(train(np.random.default_rng(0))), DENOISER)
