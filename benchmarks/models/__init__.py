"""The models that the benchmarks run: well-known architectures and others of their kinds, with seeded weights."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import onnx

from benchmarks.models import classic, mobile, pixelwise
from benchmarks.models.int8 import to_int8
from benchmarks.models.network import Map, Network, Shape


@dataclass(frozen=True)
class Recipe:
    architecture: Callable[[Network], Map]
    input_shape: Shape = (1, 3, 224, 224)
    encode: Callable[[onnx.ModelProto], bytes] = onnx.ModelProto.SerializeToString


def as_tflite(model: onnx.ModelProto) -> bytes:
    from benchmarks.models.to_tflite import to_tflite  # it needs LiteRT, which a GPU machine may lack

    return to_tflite(model)


MODELS = {
    "mobilenet_v2.onnx": Recipe(mobile.mobilenet_v2),
    "mobilenet_v3_small.onnx": Recipe(mobile.mobilenet_v3_small),
    "efficientnet_b0.onnx": Recipe(mobile.efficientnet_b0),
    "shufflenet_v2.onnx": Recipe(mobile.shufflenet_v2),
    "resnet18.onnx": Recipe(classic.resnet18),
    "squeezenet.onnx": Recipe(classic.squeezenet),
    "unet.onnx": Recipe(pixelwise.unet, (1, 3, 128, 128)),
    "regnet_like.onnx": Recipe(classic.regnet_like),
    "resnext_like.onnx": Recipe(classic.resnext_like),
    "densenet_like.onnx": Recipe(classic.densenet_like),
    "inception_like.onnx": Recipe(classic.inception_like),
    "ghostnet_like.onnx": Recipe(mobile.ghostnet_like),
    "convnext_like.onnx": Recipe(mobile.convnext_like),
    "odd_channels.onnx": Recipe(mobile.odd_channels, (1, 3, 157, 203)),
    "deeplab_like.onnx": Recipe(pixelwise.deeplab_like, (1, 3, 256, 256)),
    "espcn.onnx": Recipe(pixelwise.espcn, (1, 1, 128, 128)),
    "fsrcnn.onnx": Recipe(pixelwise.fsrcnn, (1, 1, 128, 128)),
    "mobilenet_v2_int8.onnx": Recipe(mobile.mobilenet_v2, encode=to_int8),
    "mobilenet_v3_small_int8.onnx": Recipe(mobile.mobilenet_v3_small, encode=to_int8),
    "unet_int8.onnx": Recipe(pixelwise.unet, (1, 3, 128, 128), to_int8),
    "resnet18_int8.onnx": Recipe(classic.resnet18, encode=to_int8),
    "mobilenet_v2.tflite": Recipe(mobile.mobilenet_v2, encode=as_tflite),
    "resnet18.tflite": Recipe(classic.resnet18, encode=as_tflite),
}


def write_model(name: str, folder: Path, input_shape: Shape | None = None) -> Path:
    """`input_shape` is NCHW, whatever the format."""
    recipe = MODELS[name]
    net = Network(input_shape or recipe.input_shape)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / name).write_bytes(recipe.encode(net.finish(recipe.architecture(net))))
    return folder / name
