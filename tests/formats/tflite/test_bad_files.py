"""What is damaged or unsupported is refused, with its cause."""

import contextlib
import struct

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

from minirt.core.errors import InputError, MinirtError, ModelError, UnsupportedError
from minirt.formats.tflite import parse
from minirt.graph.builder import Builder
from minirt.graph.ir import Value
from tests.tflite_models import (
    RELU,
    TANH,
    Tensor,
    build,
    constant,
    describe,
    fed,
    noise,
    operator,
    pack,
    run,
    run_minirt,
)

X = fed(noise(1, 4, 4, 2))
W = noise(3, 2, 2, 2)
STRIDES = {"strideH": 1, "strideW": 1}


def small_network():
    x = operator("QUANTIZE", X, output=Tensor("int8", scale=0.01))
    w = constant(noise(3, 2, 2, 2, dtype="int8"), [0.1, 0.2, 0.3])
    x = operator("CONV_2D", operator("PAD", x, [[0, 0], [1, 1], [1, 1], [0, 0]]), w, [1, 2, 3], **STRIDES)
    x = operator("MAX_POOL_2D", x, filterHeight=2, filterWidth=2, fusedActivationFunction=RELU, **STRIDES)
    x = operator("STRIDED_SLICE", operator("RESIZE_NEAREST_NEIGHBOR", x, [3, 3]), [0, 1], [1, 3], [1, 1], endMask=1)
    return operator("SOFTMAX", operator("RESHAPE", operator("MEAN", x, [1], keepDims=True), [1, -1]), beta=1.0)


def expand(data):
    program = parse(data)
    values = {spec.name: Value(tuple(size or 1 for size in spec.shape), spec.dtype) for spec in program.inputs}
    program.expand(Builder(), program.instructions, values)


@pytest.mark.parametrize(
    "data, cause", [(b"TFL", "not a TFLite file"), (b"\xff\xff\xff\x7fTFL3", "truncated or damaged")]
)
def test_not_a_model(data, cause):
    with pytest.raises(ModelError, match=cause):
        parse(data)


def test_truncated_files():
    data = build(small_network())
    for length in range(0, len(data) - 8, 13):
        with pytest.raises(ModelError):
            parse(data[:length])


def test_a_name_that_is_cut_short():
    data = build(operator("RELU", fed(noise(2), name="the_input")))
    with pytest.raises(ModelError, match="truncated"):
        parse(data[: data.index(b"the_input") + 3])


def test_damage_raises_only_our_errors():
    data, rng = build(small_network()), np.random.default_rng(0)
    expand(data)
    for _ in range(400):
        damaged = bytearray(data)
        word = rng.choice([0, 1, -1, 7, 2**31 - 1, -(2**31), rng.integers(2**16)])
        struct.pack_into("<i", damaged, 4 * rng.integers(len(data) // 4), word)
        with contextlib.suppress(MinirtError):
            expand(bytes(damaged))


PARTS = {
    "model": lambda model: model,
    "graph": lambda model: model.subgraphs[0],
    "operator": lambda model: model.subgraphs[0].operators[0],
    "weights": lambda model: model.subgraphs[0].tensors[1],
    "scales": lambda model: model.subgraphs[0].tensors[1].quantization,
    "buffer": lambda model: model.buffers[2],
    "code": lambda model: model.operatorCodes[0],
}


@pytest.mark.parametrize(
    "part, field, value, error, cause",
    [
        ("model", "subgraphs", [], ModelError, "no subgraph"),
        ("model", "version", 2, UnsupportedError, "schema version 2"),
        ("graph", "inputs", [], ModelError, "'t0' has no data"),
        ("graph", "inputs", [0, 2], ModelError, "'t2' is defined twice"),
        ("graph", "outputs", [], ModelError, "no outputs"),
        ("graph", "outputs", [9], ModelError, "tensor 9"),
        ("operator", "opcodeIndex", 5, ModelError, "operator code 5"),
        ("operator", "inputs", [0], ModelError, r"input 1 \(w\) is missing"),
        ("operator", "inputs", [0, 1, 1, 1], ModelError, "at most 3 inputs, got 4"),
        ("operator", "inputs", [0, -1], ModelError, r"input 1 \(w\) is missing"),
        ("operator", "inputs", [2, 1], ModelError, "read before"),
        ("operator", "outputs", [], ModelError, "outputs"),
        ("operator", "builtinOptionsType", schema.BuiltinOptions.Pool2DOptions, ModelError, "Conv2DOptions"),
        ("code", "builtinCode", 999, UnsupportedError, "builtin operator 999"),
        ("weights", "buffer", 77, ModelError, "buffer 77"),
        ("weights", "shape", [3, 2, 2, 3], ModelError, "needs 36 elements"),
        ("weights", "shape", [-3, -8], ModelError, "impossible"),
        ("weights", "type", schema.TensorType.STRING, UnsupportedError, "string tensors"),
        ("weights", "externalBuffer", 1, UnsupportedError, "external buffers"),
        ("weights", "sparsity", schema.SparsityParametersT(), ModelError, "traversal order"),
        ("scales", "quantizedDimension", 1, ModelError, "3 scales for axis 1"),
        ("scales", "scale", [1, np.nan, 1], ModelError, "not finite"),
        ("scales", "zeroPoint", [0, 0], ModelError, "2 zero points"),
        ("buffer", "offset", 10**6, ModelError, "truncated"),
    ],
)
def test_inconsistent_files(part, field, value, error, cause):
    model = describe(operator("CONV_2D", X, constant(noise(3, 2, 2, 2, dtype="int8"), [1, 2, 3]), **STRIDES))
    setattr(PARTS[part](model), field, value)
    with pytest.raises(error, match=cause):
        parse(pack(model))


@pytest.mark.parametrize(
    "y, cause",
    [
        (operator("CONV_2D", X, W), "stride must be at least 1"),
        (operator("CONV_2D", X, W[0], **STRIDES), "must have 4 axes"),
        (operator("CONV_2D", X, noise(3, 2, 2, 5), **STRIDES), "2 channels but w expects 5"),
        (operator("CONV_2D", X, W, padding=7, **STRIDES), "neither SAME nor VALID"),
        (operator("ADD", X, [1, 2]), "int32"),
        (operator("RELU", X, output=Tensor("int32")), "declares 't1' as int32"),
        (operator("RESHAPE", X, [5, -1]), "cannot reshape"),
        (operator("RESHAPE", X, np.float32([32])), "must hold integers"),
        (operator("PAD", X, [[1, 1]]), "must hold 8 integers"),
        (operator("TILE", X, [2**30] * 4), "impossible"),
        (operator("SLICE", X, [0] * 4, [1, 5, 1, 1]), "do not fit"),
        (operator("STRIDED_SLICE", X, [3], [4], [1], shrinkAxisMask=1), "index 3 is out of range"),
        (operator("MEAN", X, [4]), "axis 4"),
        (operator("SPLIT", 1, X, output=Tensor(), numSplits=2), "2 parts"),
        (operator("RESIZE_BILINEAR", X, [2, 2], alignCorners=True, halfPixelCenters=True), "cannot both"),
        (operator("RELU", X, output=[Tensor(), Tensor()])[0], "gives 1 outputs, but the file names 2"),
        (operator("WHERE", X, output=[Tensor("int64"), Tensor("int64")])[0], "gives 1 output, but the file names 2"),
        (operator("UNIDIRECTIONAL_SEQUENCE_LSTM", X, W), "input 19 is missing"),
        (operator("MaxUnpooling2D", X, X, custom_options=b"\1"), "need 24 bytes"),
        (operator("TFLite_Detection_PostProcess", X, X, X, custom_options=b"\1\2"), "FlexBuffer"),
    ],
)
def test_malformed_operators(y, cause):
    with pytest.raises(ModelError, match=f"{y.source.kind} node .*{cause}"):
        run(y)


def test_an_unfitting_free_size_is_the_callers_error():
    data = build(operator("ADD", fed(noise(1), signature=(-1,)), noise(3)))
    with pytest.raises(InputError, match="do not broadcast"):
        run_minirt(data, [noise(2)])


def test_one_error_names_all_that_is_unsupported():
    y = operator("Mystery", operator("SVDF", operator("SVDF", operator("UNIQUE", X))), custom_options=b"")
    y = operator("ADD", operator("LSTM", y, kernelType=0), y, fusedActivationFunction=TANH)
    y = operator("FULLY_CONNECTED", y, y, weightsFormat=1)
    with pytest.raises(UnsupportedError) as caught:
        parse(build(y))
    assert str(caught.value).partition(": ")[2].split("; ") == [
        "ADD with the fused activation TANH",
        "FULLY_CONNECTED with shuffled weights",
        "LSTM with the full kernel",
        "SVDF",
        "UNIQUE",
        "custom operator 'Mystery'. minirt.define_op can add a custom operator in NumPy",
    ]


def test_an_option_from_a_newer_schema_is_refused():
    with pytest.raises(UnsupportedError, match="FULLY_CONNECTED with options newer"):
        parse(build(operator("FULLY_CONNECTED", X, noise(3, 2), quantSpec=[1])))
