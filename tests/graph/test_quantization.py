import math

import numpy as np
import pytest

from minirt.core.dtypes import UINT8
from minirt.graph.passes.quantization import use_integers
from minirt.graph.passes.tidying import fold_constants
from minirt.opdefs.elementwise import Add, Clip, Relu, Sub, Tanh
from minirt.opdefs.movement import Concat, Pad
from minirt.opdefs.pool import MaxPool
from minirt.opdefs.reduce import ReduceMax
from tests.graphs import Sketch, outline

ODD_SCALE = 0.0937  # puts no result on a tie, where float32 and float64 could round apart
SCALES = (0.001, 0.002, 0.003, 0.004)
BORDER = ((0, 0), (1, 0), (0, 2), (0, 0))


def to_integers(graph):
    return fold_constants(use_integers(graph, lambda node: True))


@pytest.fixture
def sketch():
    return Sketch()


def activation(sketch, scale=0.05):
    return sketch.dequantize(sketch.input(1, 5, 6, 4, dtype="int8"), scale)


def layer(sketch, x):
    """With filters as ONNX holds them, output channels first."""
    w = sketch.transpose(sketch.dequantize(sketch.weights(4, 4, 3, 3, dtype="int8"), SCALES, (0,) * 4, 0), (2, 3, 1, 0))
    return sketch.conv(x, w, sketch.weights(4), (1, 1), (1, 1), ((0, 0), (0, 0)), 1)


def test_a_layer_takes_its_clamps_and_follows_the_axis_of_its_weights(sketch):
    y = sketch.emit(Clip(-1, 6), sketch.channels_first(sketch.emit(Relu(), layer(sketch, activation(sketch)))))
    graph = sketch.after(to_integers, sketch.quantize(y, ODD_SCALE))
    assert outline(graph) == ["int:Conv+Relu+Clip", "Transpose"]
    _, weights, bias = graph.nodes[0].scales.inputs
    assert (weights.scale, weights.axis, bias) == (SCALES, 3, None)


def test_without_an_integer_kernel_the_weights_are_dequantized_once(sketch):
    y = sketch.quantize(layer(sketch, activation(sketch)), ODD_SCALE)
    graph = sketch.after(lambda graph: fold_constants(use_integers(graph, lambda node: not node.scales)), y)
    assert outline(graph) == ["Dequantize", "Conv", "Quantize"]


def test_a_float_result_that_is_also_an_output_is_quantized_apart(sketch):
    y = layer(sketch, activation(sketch))
    assert outline(sketch.after(to_integers, sketch.quantize(y, ODD_SCALE), y)) == ["int:Conv", "Quantize"]


@pytest.mark.parametrize(
    ("op", "expected"),
    [
        (MaxPool((2, 2), (2, 2), (1, 1), ((0, 1), (0, 0))), ["MaxPool", "Reshape"]),
        (ReduceMax((1, 2)), ["ReduceMax", "Reshape"]),
        (Pad(BORDER), ["Pad", "Reshape"]),
        (Pad(BORDER, "reflect"), ["Pad", "Reshape"]),
        (Pad(BORDER, value=1), ["int:Pad"]),
        (Tanh(), ["int:Tanh"]),
    ],
)
def test_ops_that_only_select_run_on_the_bare_integers(sketch, op, expected):
    assert outline(sketch.after(to_integers, sketch.quantize(sketch.emit(op, activation(sketch))))) == expected


def test_selecting_stays_in_float_where_only_that_has_a_kernel(sketch):
    y = sketch.quantize(sketch.emit(ReduceMax((1, 2)), activation(sketch)))
    graph = sketch.after(lambda graph: use_integers(graph, lambda node: node.x.dtype == "float32"), y)
    assert outline(graph) == ["Dequantize", "ReduceMax", "Quantize"]


def test_a_window_of_nothing_but_padding_is_below_every_integer(sketch):
    y = sketch.emit(MaxPool((1, 1), (1, 1), (1, 1), ((1, 0), (0, 0))), activation(sketch))
    assert outline(sketch.after(to_integers, sketch.quantize(y, 3 * ODD_SCALE))) == ["int:MaxPool"]


def test_parts_with_different_scales_are_rescaled_and_then_joined(sketch):
    y = sketch.emit(Concat(3), activation(sketch), activation(sketch, ODD_SCALE))
    assert outline(sketch.after(to_integers, sketch.quantize(y))) == ["Reshape", "int:Clip", "Concat"]


@pytest.mark.parametrize(
    ("output", "op"),
    [((0.05, 3, "int8"), "Reshape"), ((0.05, 3, "uint8"), "int:Clip"), ((0.05, 4, "int8"), "int:Clip")],
)
def test_a_pair_cancels_only_if_it_changes_nothing(sketch, output, op):
    assert outline(sketch.after(to_integers, sketch.quantize(activation(sketch), *output))) == [op]


@pytest.mark.parametrize("scale", [0.0, -0.05, math.inf, math.nan])
def test_strange_scales_never_reach_an_integer_kernel(sketch, scale):
    strange_input = sketch.quantize(sketch.emit(Relu(), activation(sketch, scale)), ODD_SCALE)
    strange_output = sketch.quantize(sketch.emit(Relu(), activation(sketch)), scale)
    with np.errstate(invalid="ignore"):
        assert not any(node.scales for node in sketch.after(to_integers, strange_input, strange_output).nodes)


def test_an_empty_slice_of_weights_has_no_scales(sketch):
    w = sketch.dequantize(sketch.weights(3, 4, dtype="int8"), SCALES, (0,) * 4, 1)
    y = sketch.emit(Add(), sketch.slice(w, {1: slice(0)}), sketch.input(3, 0))
    assert outline(sketch.after(to_integers, y)) == ["Add"]


def test_a_difference_on_a_far_finer_grid_still_cancels():
    sketch = Sketch()
    x = sketch.dequantize(sketch.feed(np.arange(256, dtype=np.uint8)), 0.0237, 0)
    linked = sketch.linked(sketch.quantize(sketch.emit(Sub(), x, x), 1e-9, 128, "uint8"))
    assert (linked.executable.run(sketch.feeds)["y0"] == 128).all()


@pytest.mark.parametrize("is_an_output", [False, True])
def test_only_inner_bytes_take_the_sign_that_the_device_multiplies(sketch, is_an_output):
    inner = sketch.quantize(sketch.input(1, 5, 6, 4))
    y = sketch.quantize(layer(sketch, sketch.dequantize(inner)), ODD_SCALE)
    graph = sketch.after(lambda graph: use_integers(graph, bool, UINT8), y, *[inner] * is_an_output)
    (conv,) = [node for node in graph.nodes if node.scales]
    assert (conv.x.dtype, conv.y.dtype) == ("int8" if is_an_output else "uint8", "int8")


def test_a_residual_and_an_activation_are_stages_that_round_again(sketch):
    def rounded(x, scale):
        return sketch.dequantize(sketch.quantize(x, scale), scale)

    residual = sketch.dequantize(sketch.input(1, 3, 4, 4, dtype="int8"), 0.011)
    total = sketch.emit(Add(), rounded(layer(sketch, activation(sketch)), ODD_SCALE), residual)
    y = rounded(sketch.emit(Tanh(), rounded(total, 0.0713)), 0.0083)
    assert [planned.node.fused for planned in sketch.plan(y).nodes] == [("Add", "Tanh"), ()]
