"""Blocks, in bytes, in float32 and under precision="fast", and the quantized depthwise layer, which is a bare one."""

import functools
import math
from typing import Any

import numpy as np

from minirt.backends.convolution import deep_sum_refusal
from minirt.backends.cpu.epilogue import any_pixel_stride, epilogue_struct, has_many_tables, is_per_channel
from minirt.backends.cpu.gemm import MANY, Axes, Gemm, best_nr
from minirt.backends.cpu.integer_gemm import IntegerLayer, fits_bytes, pack_words, quantized_layer, reading_of
from minirt.backends.cpu.kernels.conv import conv_strides, filter_matrices, window_gemm
from minirt.backends.cpu.kernels.depthwise import with_multiplier
from minirt.backends.cpu.kernels.integer_layers import conv, filter_refusal
from minirt.backends.cpu.loops import padded
from minirt.backends.cpu.native import ABSENT, family, lanes, ref
from minirt.backends.cpu.quantized import IntegerEpilogue, integer_epilogue, integer_layer, per_channel, zero_point_of
from minirt.backends.cpu.ring import Layers, Ring, Source
from minirt.backends.cpu.rounding import GATHERED_ROWS, TOLERANCE, RoundedLayer
from minirt.backends.quantized import BYTES, centred_filter, layer_factors, output_range_of, split_clamp
from minirt.core.dtypes import CPU, FLOAT32, INT8, INT16
from minirt.core.immutable import replace
from minirt.core.strides import Strides, ceil_div, round_up
from minirt.dispatch.registry import built_in, has_fast_kernel, select_kernel
from minirt.dispatch.workbench import Params, View, Workbench
from minirt.graph.ir import Node, Value
from minirt.graph.passes.blocks import Block, is_pointwise
from minirt.opdefs.conv import Conv
from minirt.opdefs.window import Padding


def layers_of(node: Node[Block]) -> Layers:
    """Expand, depthwise and project. The last that there is gets the block's result and epilogue."""
    *layers, last = node.op.layers(node.x)
    layers.append(replace(last, outputs=node.outputs, epilogue=(*last.epilogue, *node.epilogue)))
    return layers.pop(0) if node.op.expand else None, layers.pop(0), layers.pop() if layers else None


def is_column(layer: Node[Any]) -> bool:
    return layer.x.ndim == 3 or (layer.weights.shape[1] == layer.x.shape[2] == 1 and layer.op.padding[1] == (0, 0))


def along_rows(bench: Workbench, layers: Layers) -> Any:
    """A tile is a part of a row, so layers along their first axis alone are turned."""
    if not all(map(is_column, filter(None, layers))):
        return layers

    @functools.cache
    def turned(value: Value) -> Value:
        shape = (value.shape[0], 1, value.shape[1], value.shape[-1])
        is_inner = value.constant is None and value not in bench.views
        return Value(shape, value.dtype) if is_inner else bench.value_in(bench.view(value).reshape(shape))

    def along_row(layer: Node[Any]) -> Node:
        op = layer.op
        w = Value.of(layer.weights.reshape(1, len(layer.weights), *layer.weights.shape[-2:]))
        op = replace(op, stride=(1, op.stride[0]), dilation=(1, op.dilation[0]), padding=((0, 0), op.padding[0]))
        stages = tuple(
            replace(stage, operand=turned(stage.operand))
            if stage.operand and not is_per_channel(stage.operand)
            else stage
            for stage in layer.epilogue
        )
        inputs = (turned(layer.x), w, *layer.inputs[2:])
        return replace(layer, op=op, inputs=inputs, outputs=(turned(layer.y),), epilogue=stages)

    return [layer and along_row(layer) for layer in layers]


def block_refusal(node: Node[Block]) -> str | None:
    expand, depthwise, project = layers_of(node)
    if expand and expand.y.shape[-1] != depthwise.y.shape[-1]:
        return "expands only for a depthwise layer without a multiplier"
    if slow := [layer for layer in (expand, depthwise, project) if layer and not has_fast_kernel(layer, CPU)]:
        return f"has no kernel for its {slow[0].op.name}"
    return None


def block_strides(node: Node[Block], value: Value, strides: Strides) -> bool:
    reads_windows = value is node.x and node.op.expand and not is_pointwise(node.op.expand)
    return (conv_strides if reads_windows else any_pixel_stride)(node, value, strides)


def windows_of(expand: Node[Conv], x: View) -> Gemm:
    """Its results lie nowhere."""
    return window_gemm(expand, x, replace(x, shape=expand.y.shape))


def border_of(expand: Node[Conv]) -> Padding:
    return expand.op.window_of(expand.input(1).shape).reach(expand.x.shape[1:-1])


def is_requantized_in_registers(layer: Node) -> bool:
    is_one_table = not any(stage.operand or has_many_tables(stage.op) for stage in layer.epilogue)
    return is_one_table and integer_epilogue(layer).is_bounded


def requantizing(layer: Node | None, bench: Workbench, flip: int = 0) -> Params:
    """The struct of that name, which also flips its results."""
    if not (layer and is_requantized_in_registers(layer)):
        output_range = {"low": 0, "high": 0, "zero_point": 0}
        return {"scales": ABSENT, "biases": ABSENT, "output_range": output_range, "table": ABSENT}
    output_range = output_range_of(layer)
    table = np.arange(256, dtype=np.uint8)
    stages = split_clamp(layer.epilogue)[2]
    for stage in stages:
        table = stage.evaluate(table.view(layer.y.dtype), None).view(np.uint8)
    channels = layer.y.shape[-1]
    scales, biases = (per_channel(bench, Value.of(factors), channels, channels) for factors in layer_factors(layer))
    return {
        "scales": scales.ref,
        "biases": biases.ref,
        "output_range": output_range if stages else output_range | {"zero_point": output_range["zero_point"] + flip},
        "table": ref(bench.constant(table ^ np.uint8(flip)) if stages else None),
    }


def integer_block(bench: Workbench, expand: Node[Any] | None, depthwise: Node[Any], project: Node | None) -> None:
    weights = [centred_filter(layer) for layer in (expand, depthwise) if layer]
    dtype = INT8 if all(map(fits_bytes, weights)) else INT16
    ring = Ring(bench, (expand, depthwise, project), best_nr(MANY, depthwise.y.shape[-1], family("integer_gemm")))
    wide_reading = reading_of(bench, depthwise.x.dtype, 4 // dtype.itemsize, zero_point_of(depthwise, bench))
    params = {
        "x_reading": wide_reading,
        "wide_reading": wide_reading,
        "expand": requantizing(expand, bench, wide_reading["flip"]),
        "depthwise": requantizing(depthwise, bench),
        "epilogue": integer_epilogue(depthwise).struct(bench, ring.y),
    }
    if expand:
        w = Value.of(weights[0].astype(dtype))
        layer = IntegerLayer(bench, expand, w, zero_point_of(expand, bench), IntegerEpilogue())
        gemm = windows_of(layer.node, layer.input(border_of(expand), in_words=True))
        source = Source(gemm.a, gemm.rows.strides, *layer.panels_and_depth(gemm, ring.nr))
        params["x_reading"] = layer.reading
    else:
        x = with_multiplier(bench, bench.view(depthwise.x), depthwise.y.shape[-1])
        source = Source(x, x.strides[:3])
    taps = weights[-1].astype(dtype)
    ring.emit(family("integer_block"), source, taps, taps.sum((0, 1, 2), np.int32), params)


def integer_refusal(node: Node[Block]) -> str | None:
    expand = node.op.expand
    return (
        "needs an expand whose results fit int32, with one table at most"
        if expand and not is_requantized_in_registers(expand)
        else None
    )


BLOCK = built_in("Block").fuses().unless(block_refusal).strides(block_strides)


@BLOCK.label("integer").dtype(*BYTES).unless(integer_refusal).register
def quantized_block(node: Node[Block], bench: Workbench) -> None:
    integer_block(bench, *along_rows(bench, layers_of(node)))


def constant_filter(node: Node) -> str | None:
    return "needs constant weights" if node.input(1).constant is None else None


@integer_layer("DepthwiseConv").unless(constant_filter).unless(filter_refusal).strides(any_pixel_stride).register
def depthwise(node: Node[Any], bench: Workbench) -> None:
    op = node.op
    if node.x.ndim == 5:
        conv(quantized_layer, replace(node, op=Conv(op.stride, op.dilation, op.padding, node.x.shape[-1])), bench)
        return
    integer_block(bench, *along_rows(bench, (None, node, None)))


def rounded_source(bench: Workbench, expand: Node[Conv], nr: int) -> tuple[Source, Params]:
    layer = RoundedLayer(expand, bench)
    x = bench.view(expand.x)
    pixels = math.prod(x.shape[:3])
    channels = x.shape[3]
    # A pixel is stored in whole vectors, so it needs that room, or it would spill into another thread's.
    words = bench.temporary((*x.shape[:3], round_up(channels, 2 * lanes())), INT16)
    steps = bench.temporary((round_up(pixels, GATHERED_ROWS),), FLOAT32)
    places = {"x": x.ref, "y": words.ref, "steps": steps.ref, "x_stride": 4 * x.pixel_stride}
    sizes = {"y_stride": 2 * words.shape[3], "pixels": pixels, "channels": channels}
    bench.add_native(family("float_block").round_pixels, places | sizes, ceil_div(pixels, GATHERED_ROWS), x.size / 2)
    panels = pack_words(bench, filter_matrices(layer.node, 1), 1, channels, nr)
    biases = per_channel(bench, layer.bias, expand.y.shape[-1], expand.y.shape[-1])
    source = Source(words, words.strides[:3], panels, Axes((ceil_div(channels, 2),), (2,)))
    return source, {"steps": steps.ref, "biases": biases.ref}


def float_source(bench: Workbench, expand: Node[Conv], nr: int) -> tuple[Source, Params]:
    gemm = windows_of(expand, padded(bench, bench.view(expand.x), border_of(expand)))
    panels = gemm.weights.pack(bench, math.prod(gemm.depth.sizes), nr)
    return Source(gemm.a, gemm.rows.strides, panels, gemm.depth), {"steps": ABSENT, "biases": ABSENT}


def float_block(may_round: bool, node: Node[Block], bench: Workbench) -> None:
    layers = along_rows(bench, layers_of(node))
    expand, depthwise, project = (layer and replace(layer, may_round=may_round) for layer in layers)
    assert expand and depthwise
    ring = Ring(bench, (expand, depthwise, project), 2 * lanes())
    rounds = is_pointwise(expand) and select_kernel(expand, CPU).rounds
    source, params = (rounded_source if rounds else float_source)(bench, expand, ring.nr)
    params["expand"] = epilogue_struct(expand.epilogue, bench)
    params["depthwise"] = epilogue_struct(depthwise.epilogue, bench)
    bias = depthwise.optional_input(2)
    starts = np.asarray(bias.constant) if bias else np.zeros(0, FLOAT32)
    ring.emit(family("float_block"), source, depthwise.weights, starts, params)


def float_refusal(node: Node[Block]) -> str | None:
    """Without an expand, depthwise.pyx reads the input where it lies."""
    op = node.op
    return deep_sum_refusal(op.expand) or deep_sum_refusal(op.depthwise) if op.expand else "needs an expand"


FLOAT_BLOCK = BLOCK.dtype("float32").unless(float_refusal)
FLOAT_BLOCK.label("simd").register(functools.partial(float_block, False))
FLOAT_BLOCK.label("int16").priority(1).rounds().tolerance(TOLERANCE).register(functools.partial(float_block, True))
