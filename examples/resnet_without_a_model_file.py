"""A pretrained network with no model file.

    pip install huggingface_hub safetensors
    python resnet_without_a_model_file.py [PICTURE]

A checkpoint holds only named arrays, and the network is code. Here that code is ResNet-18 in `minirt.ops`, on the
ImageNet weights of timm/resnet18.a1_in1k (47 MB, downloaded once). After a stem, it is eight of these blocks:

    x --+--> conv 3x3 --> norm --> relu --> conv 3x3 --> norm --> (+) --> relu
        +-------- as it is, or a 1x1 conv and a norm where the size halves --^

It is written as plainly as it can be, in PyTorch's layout. Tracing then does what loading a file does: it moves to
channels last, folds each norm into its convolution's weights, fuses the rest, and packs the weights once.
"""

import sys
import timeit

import numpy as np
from PIL import Image, ImageOps

import minirt
from minirt import Tensor, ops

try:
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file

    weights = load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
except (ImportError, OSError) as error:
    print(f"needs huggingface_hub, safetensors and a download ({type(error).__name__})", file=sys.stderr)
    sys.exit(77)


def conv(x: Tensor, name: str, stride: int = 1) -> Tensor:
    w = weights[f"{name}.weight"]
    return ops.conv2d(x, w, stride=stride, padding=w.shape[-1] // 2, layout="NCHW")


def norm(x: Tensor, name: str) -> Tensor:
    """After training, batch norm is a fixed scale and shift for each channel."""
    parts = ("weight", "bias", "running_mean", "running_var")
    gain, shift, mean, variance = (weights[f"{name}.{part}"][:, None, None] for part in parts)
    scale = gain / np.sqrt(variance + 1e-5)
    return x * scale + (shift - mean * scale)


def block(x: Tensor, name: str, stride: int) -> Tensor:
    y = ops.relu(norm(conv(x, f"{name}.conv1", stride), f"{name}.bn1"))
    y = norm(conv(y, f"{name}.conv2"), f"{name}.bn2")
    if stride > 1:
        x = norm(conv(x, f"{name}.downsample.0", stride), f"{name}.downsample.1")
    return ops.relu(x + y)


def resnet18(image: Tensor) -> Tensor:
    x = ops.relu(norm(conv(image, "conv1", stride=2), "bn1"))
    x = ops.max_pool(x, 3, stride=2, padding=1, layout="NCHW")
    for stage in (1, 2, 3, 4):
        x = block(x, f"layer{stage}.0", stride=1 if stage == 1 else 2)
        x = block(x, f"layer{stage}.1", stride=1)
    features = ops.global_avg_pool(x, layout="NCHW")
    return ops.softmax(ops.fully_connected(features, weights["fc.weight"], weights["fc.bias"]))


def prepared(picture: Image.Image) -> np.ndarray:
    """As in training: the central square, with ImageNet's mean and deviation taken out."""
    square = ImageOps.fit(picture.convert("RGB"), (224, 224), Image.Resampling.BICUBIC, bleed=0.025)
    pixels = (np.asarray(square) / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
    return pixels.transpose(2, 0, 1)[None].astype(np.float32, order="C")


image = prepared(Image.open(sys.argv[1]) if sys.argv[1:] else Image.radial_gradient("L"))
model = minirt.trace(resnet18, image)
print(model.explain())

probabilities = model(image)[0]
np.testing.assert_allclose(probabilities, resnet18(Tensor(image)).numpy()[0], atol=1e-4)
best = np.argsort(-probabilities)[:5]
print("ImageNet classes (cats are 281 to 285):", *(f"{c}: {probabilities[c]:.1%}" for c in best), sep="  ")
runs = {"op by op": lambda: resnet18(Tensor(image)), "traced": lambda: model(image)}
for name, run in runs.items():
    print(f"{name}: {1e3 * min(timeit.repeat(run, number=1, repeat=5)):.1f} ms")
