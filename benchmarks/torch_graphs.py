"""Turns an ONNX file of the benchmarks' kind into a plain PyTorch function, as its author would have written it.

The function is generated as straight-line code, so that eager PyTorch pays for no interpreter of ours.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from torch.nn import functional

PLAIN: dict[str, Callable[..., Any]] = {
    "Add": torch.add,
    "Mul": torch.mul,
    "MatMul": torch.matmul,
    "Relu": torch.relu,
    "Sigmoid": torch.sigmoid,
    "HardSigmoid": functional.hardsigmoid,
    "HardSwish": functional.hardswish,
    "Silu": functional.silu,
    "Gemm": functional.linear,
}


def even_padding(attributes: dict[str, Any]) -> list[int] | int:
    pads = attributes.get("pads", [])
    if pads[: len(pads) // 2] != pads[len(pads) // 2 :]:
        raise NotImplementedError(f"uneven padding {pads}")
    return pads[: len(pads) // 2] or 0


def layer(kind: str, a: dict[str, Any], known: list[Any], ndim: int) -> Callable[..., Any]:
    """A function of the node's inputs. `a` has its attributes, and `known` the contents of its small constants."""
    axes, stride = ndim - 2, a.get("strides", 1)
    match kind:
        case "Conv":
            conv = getattr(functional, f"conv{axes}d")
            settings = (stride, even_padding(a), a.get("dilations", 1), a.get("group", 1))
            return lambda x, w, bias=None: conv(x, w, bias, *settings)
        case "ConvTranspose":
            spread = (stride, even_padding(a), a.get("output_padding", 0))
            return lambda x, w, bias=None: functional.conv_transpose2d(x, w, bias, *spread)
        case "MaxPool" | "AveragePool":
            pool = getattr(functional, f"{'max' if kind == 'MaxPool' else 'avg'}_pool{axes}d")
            window, ceil_mode = (a["kernel_shape"], stride, even_padding(a)), bool(a.get("ceil_mode"))
            return lambda x: pool(x, *window, ceil_mode=ceil_mode)
        case "GlobalAveragePool" | "ReduceMean":
            reduced = a.get("axes") or (known[1] if known[1:] else list(range(2, ndim)))
            return lambda x, *_: x.mean(reduced, bool(a.get("keepdims", 1)))
        case "Clip":
            return lambda x, *_: x.clamp(*known[1:])
        case "Concat":
            return lambda *parts: torch.cat(parts, a["axis"])
        case "Flatten":
            return lambda x: x.flatten(1)
        case "Reshape":
            return lambda x, _: x.reshape(known[1])
        case "Transpose":
            return lambda x: x.permute(a["perm"])
        case "Slice":
            (start,), (stop,), (axis,) = known[1:4]
            cut = (*(slice(None),) * axis, slice(start, stop))
            return lambda x, *_: x[cut]
        case "Resize":
            sizes = {"size": known[3][2:]} if known[3:] else {"scale_factor": known[2][2:]}
            mode = "nearest" if a.get("mode", b"nearest") == b"nearest" else "bilinear"
            return lambda x, *_: functional.interpolate(x, mode=mode, **sizes)
    if kind not in PLAIN:
        raise NotImplementedError(kind)
    return PLAIN[kind]


def with_silu(nodes: list[onnx.NodeProto]) -> list[onnx.NodeProto]:
    """`x * sigmoid(x)` is one call in PyTorch."""
    gates = {node.output[0]: node.input[0] for node in nodes if node.op_type == "Sigmoid"}
    is_silu = [node.op_type == "Mul" and gates.get(node.input[1]) == node.input[0] for node in nodes]
    nodes = [
        helper.make_node("Silu", n.input[:1], n.output) if silu else n for n, silu in zip(nodes, is_silu, strict=True)
    ]
    read = {name for node in nodes for name in node.input}
    return [node for node in nodes if node.op_type != "Sigmoid" or node.output[0] in read or node is nodes[-1]]


def shape_arithmetic(node: onnx.NodeProto, model: onnx.ModelProto, inputs: list[np.ndarray]) -> np.ndarray:
    from onnx.reference import ReferenceEvaluator

    opsets = {entry.domain: entry.version for entry in model.opset_import}
    return ReferenceEvaluator(node, opsets=opsets).run(None, dict(zip(node.input, inputs, strict=True)))[0]  # type: ignore[index]


def like(example: torch.Tensor, constant: torch.Tensor) -> torch.Tensor:
    """On its device, and with its type of float and its order in memory, as `Module.to` would do."""
    is_last = example.ndim == constant.ndim == 4 and not example.is_contiguous()
    order = torch.channels_last if is_last else torch.contiguous_format
    return constant.to(example.device, example.dtype if constant.is_floating_point() else None, memory_format=order)


def as_function(path: Path, example: torch.Tensor) -> Callable[[torch.Tensor], torch.Tensor]:
    """For one input like `example`, and one output. What depends only on shapes is worked out here, once."""
    model = onnx.load(path)
    constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    samples = {next(port.name for port in model.graph.input if port.name not in constants): example}
    variables, scope, lines = dict.fromkeys(samples, "x"), dict[str, Any](), []

    for index, node in enumerate(with_silu(list(model.graph.node))):
        if node.op_type == "Shape" or all(name in constants for name in node.input):
            inputs = [constants[n] if n in constants else np.empty(samples[n].shape) for n in node.input]
            constants[node.output[0]] = np.asarray(shape_arithmetic(node, model, inputs))
            continue
        for name in (name for name in node.input if name in constants and name not in variables):
            variables[name] = f"constant{len(scope)}"
            samples[name] = scope[variables[name]] = like(example, torch.tensor(constants[name]))
        known = [constants[n].tolist() if n in constants and constants[n].size <= 8 else None for n in node.input]
        attributes = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
        function = scope[f"layer{index}"] = layer(node.op_type, attributes, known, samples[node.input[0]].ndim)
        samples[node.output[0]], variables[node.output[0]] = function(*map(samples.get, node.input)), f"y{index}"
        lines.append(f"y{index} = layer{index}({', '.join(variables.get(name, 'None') for name in node.input)})")
    exec("\n    ".join(["def forward(x):", *lines, f"return {variables[model.graph.output[0].name]}"]), scope)
    return scope["forward"]
