"""Trains the small CNN of `minirt demo` in plain NumPy, and writes it and the held-out digits into the package.

    pip install scikit-learn onnx
    python scripts/train_digits.py

The data is scikit-learn's copy of the optical digits of Alpaydin and Kaynak: see minirt/cli/digits/NOTICE.
The network is twice a 3x3 convolution, a ReLU and a 2x2 max pool, then a dense layer and a softmax.
"""

import math
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
from numpy.lib.stride_tricks import sliding_window_view
from onnx import helper, numpy_helper

FOLDER = Path(__file__).resolve().parent.parent / "minirt" / "cli" / "digits"
FULL_INK = 16  # the value of a black pixel
HELD_OUT = 360  # a fifth of the data
EPOCHS, BATCH = 60, 32
LEARNING_RATE, MOMENTUM, WEIGHT_DECAY = 0.05, 0.9, 5e-4
# Filters are [out, in, 3, 3], and the dense layer's weights [out, in].
LAYERS = {"conv1": (16, 1, 3, 3), "conv2": (32, 16, 3, 3), "dense": (10, 32 * 2 * 2)}
# Tells `minirt classify` that the model takes pixels from 0 to 1.
METADATA = {"input_mean": "0", "input_std": "255"}

Weights = dict[str, np.ndarray]
# Each layer returns its output, and a function from the gradient of that to the gradient of its input.
Backward = Callable[[np.ndarray], np.ndarray]


def windows(x: np.ndarray) -> np.ndarray:
    """Each pixel's 3x3 neighbourhood: [batch, channels, height, width, 3, 3]."""
    return sliding_window_view(np.pad(x, ((0, 0), (0, 0), (1, 1), (1, 1))), (3, 3), axis=(2, 3))


def conv(x: np.ndarray, name: str, weights: Weights, gradients: Weights) -> tuple[np.ndarray, Backward]:
    seen, w = windows(x), weights[f"{name}.w"]

    def backward(dy: np.ndarray) -> np.ndarray:
        gradients[f"{name}.w"] = np.einsum("nohw,nihwkl->oikl", dy, seen, optimize=True)
        gradients[f"{name}.b"] = dy.sum(axis=(0, 2, 3))
        return np.einsum("nohwkl,oikl->nihw", windows(dy), w[:, :, ::-1, ::-1], optimize=True)

    return np.einsum("nihwkl,oikl->nohw", seen, w, optimize=True) + weights[f"{name}.b"][:, None, None], backward


def relu_and_pool(x: np.ndarray) -> tuple[np.ndarray, Backward]:
    batch, channels, height, width = x.shape
    blocks = x.reshape(batch, channels, height // 2, 2, width // 2, 2)
    largest = blocks.max(axis=(3, 5), keepdims=True)
    winners = (blocks == largest) & (largest > 0)
    return np.maximum(largest, 0).squeeze((3, 5)), lambda dy: (winners * dy.reshape(largest.shape)).reshape(x.shape)


def dense(x: np.ndarray, weights: Weights, gradients: Weights) -> tuple[np.ndarray, Backward]:
    flat = x.reshape(len(x), -1)

    def backward(dy: np.ndarray) -> np.ndarray:
        gradients["dense.w"], gradients["dense.b"] = dy.T @ flat, dy.sum(axis=0)
        return (dy @ weights["dense.w"]).reshape(x.shape)

    return flat @ weights["dense.w"].T + weights["dense.b"], backward


def loss_gradients(x: np.ndarray, labels: np.ndarray, weights: Weights) -> Weights:
    """The gradient of the mean cross-entropy for each weight."""
    gradients: Weights = {}
    tape = []
    for name in ("conv1", "conv2"):
        x, conv_backward = conv(x, name, weights, gradients)
        x, pool_backward = relu_and_pool(x)
        tape += [conv_backward, pool_backward]
    logits, dense_backward = dense(x, weights, gradients)
    odds = np.exp(logits - logits.max(axis=1, keepdims=True))
    gradient = (odds / odds.sum(axis=1, keepdims=True) - np.eye(10)[labels]) / len(labels)
    for backward in reversed([*tape, dense_backward]):
        gradient = backward(gradient)
    return gradients


def train(images: np.ndarray, labels: np.ndarray, rng: np.random.Generator) -> Weights:
    """Gradient descent with momentum, at a rate that falls along a cosine."""
    weights = {}
    for name, shape in LAYERS.items():
        weights[f"{name}.w"] = rng.standard_normal(shape) * math.sqrt(2 / math.prod(shape[1:]))
        weights[f"{name}.b"] = np.zeros(shape[0])
    velocity = {name: np.zeros_like(w) for name, w in weights.items()}
    for epoch in range(EPOCHS):
        rate = LEARNING_RATE * (1 + math.cos(math.pi * epoch / EPOCHS)) / 2
        for batch in np.array_split(rng.permutation(len(labels)), len(labels) // BATCH):
            for name, gradient in loss_gradients(images[batch], labels[batch], weights).items():
                velocity[name] = MOMENTUM * velocity[name] + gradient + WEIGHT_DECAY * weights[name]
                weights[name] -= rate * velocity[name]
    return weights


def to_onnx(weights: Weights) -> onnx.ModelProto:
    same, halve = {"pads": [1, 1, 1, 1]}, {"kernel_shape": [2, 2], "strides": [2, 2]}
    chain: list[tuple[str, str, dict]] = [
        ("Conv", "conv1", same),
        ("Relu", "relu1", {}),
        ("MaxPool", "pool1", halve),
        ("Conv", "conv2", same),
        ("Relu", "relu2", {}),
        ("MaxPool", "pool2", halve),
        ("Flatten", "features", {}),
        ("Gemm", "dense", {"transB": 1}),
        ("Softmax", "probabilities", {}),
    ]
    nodes, previous = [], "image"
    for kind, name, attributes in chain:
        parameters = [f"{name}.w", f"{name}.b"] if name in LAYERS else []
        nodes.append(helper.make_node(kind, [previous, *parameters], [name], name, **attributes))
        previous = name
    graph = helper.make_graph(
        nodes,
        "digits",
        [helper.make_tensor_value_info("image", onnx.TensorProto.FLOAT, ["batch", 1, 8, 8])],
        [helper.make_tensor_value_info("probabilities", onnx.TensorProto.FLOAT, ["batch", 10])],
        [numpy_helper.from_array(w.astype(np.float32), name) for name, w in weights.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    helper.set_model_props(model, METADATA)
    return model


def main() -> None:
    from sklearn.datasets import load_digits

    rng, digits = np.random.default_rng(0), load_digits()
    images, labels = digits.images[:, None] / FULL_INK, digits.target
    held_out, training = np.split(rng.permutation(len(labels)), [HELD_OUT])
    onnx.save(to_onnx(train(images[training], labels[training], rng)), FOLDER / "model.onnx")
    samples = images[held_out].astype(np.float32)
    np.savez_compressed(FOLDER / "samples.npz", images=samples, labels=labels[held_out].astype(np.uint8))
    print(f"trained on {len(training)} digits and held out {HELD_OUT}; `minirt demo` measures the accuracy")


if __name__ == "__main__":
    main()
