"""The many ways in which real files store the same thing."""

import io
import subprocess
import sys
import zipfile

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

from minirt.core.dtypes import Quantization
from minirt.formats.tflite import parse
from minirt.graph.program import TensorSpec
from tests.tflite_models import (
    Tensor,
    assert_close,
    build,
    check,
    constant,
    describe,
    fed,
    filled,
    noise,
    operator,
    pack,
    run,
    run_litert,
    run_minirt,
)

X, W = noise(2, 4), noise(3, 4)


def dense_layer(weights=W):
    return operator("FULLY_CONNECTED", fed(X), weights, None, keepNumDims=False)


def assert_is_dense_layer(data, weights=W):
    assert_close(run_minirt(data, [X]), [X @ weights.T])


@pytest.mark.parametrize("emptied", ["builtinCode", "deprecatedBuiltinCode"])
def test_only_one_opcode_field_is_filled(emptied):
    model = describe(dense_layer())
    setattr(model.operatorCodes[0], emptied, 0)
    assert_is_dense_layer(pack(model))


def test_appended_metadata():
    file = io.BytesIO(build(dense_layer()))
    with zipfile.ZipFile(file, "a") as archive:
        archive.writestr("labels.txt", "cat\ndog\n")
    assert_is_dense_layer(file.getvalue())


@pytest.mark.parametrize("offset", [2048, 2049])
def test_weights_after_the_flatbuffer_are_views_where_aligned(offset):
    model = describe(dense_layer())
    filled(model.buffers[2], data=None, offset=offset, size=W.nbytes)
    data = pack(model).ljust(offset, b"\0") + W.tobytes()
    assert_is_dense_layer(data)
    (weights,) = parse(data).constants.values()
    assert weights.flags.aligned and not weights.flags.writeable
    assert np.shares_memory(weights, np.frombuffer(data, np.uint8)) == (offset % 4 == 0)


def test_weights_are_views_of_the_file():
    data = build(dense_layer())
    (weights,) = parse(data).constants.values()
    assert np.shares_memory(weights, np.frombuffer(data, np.uint8))


def test_float16_weights():
    check(dense_layer(operator("DEQUANTIZE", W.astype(np.float16), output=Tensor())))


def test_int4_weights():
    x, weights = noise(2, 3), np.int8([[-8, 7, 0], [1, -1, 3], [-2, 5, -6]])
    model = describe(operator("FULLY_CONNECTED", fed(x), constant(weights, 0.5), None, keepNumDims=False))
    model.subgraphs[0].tensors[1].type = schema.TensorType.INT4
    model.buffers[2].data = [0x78, 0x10, 0x3F, 0x5E, 0x0A]
    assert_close(run_minirt(pack(model), [x]), [x @ weights.T * 0.5])


def dense_level(size):
    return filled(schema.DimensionMetadataT(), denseSize=size)


def compressed_level(segments, indices, kind="Int32Vector"):
    def stored(values):
        return filled(getattr(schema, f"{kind}T")(), values=values)

    code = getattr(schema.SparseIndexVector, kind)
    fields = {"arraySegmentsType": code, "arraySegments": stored(segments)}
    return filled(schema.DimensionMetadataT(), format=1, arrayIndicesType=code, arrayIndices=stored(indices), **fields)


SPARSE = [[1, 2, 0, 0], [0, 3, 0, 0], [0, 0, 0, 0], [0, 0, 4, 5]]


@pytest.mark.parametrize("kind", ["Int32Vector", "Uint16Vector", "Uint8Vector"])
@pytest.mark.parametrize(
    "order, blocked, outer, segments, indices, block, values",
    [
        ([0, 1], [], 4, [0, 2, 3, 3, 5], [0, 1, 1, 2, 3], [], [1, 2, 3, 4, 5]),
        ([1, 0], [], 4, [0, 1, 3, 4, 5], [0, 0, 1, 3, 3], [], [1, 2, 3, 4, 5]),
        ([0, 1, 2], [1], 4, [0, 1, 2, 2, 3], [0, 0, 1], [2], [1, 2, 0, 3, 4, 5]),
        ([0, 1, 2, 3], [0, 1], 2, [0, 1, 2], [0, 1], [2, 2], [1, 2, 0, 3, 0, 0, 4, 5]),
    ],
)
def test_sparse_weights(kind, order, blocked, outer, segments, indices, block, values):
    levels = [dense_level(outer), compressed_level(segments, indices, kind), *map(dense_level, block)]
    sparsity = filled(schema.SparsityParametersT(), traversalOrder=order, blockMap=blocked, dimMetadata=levels)
    weights = operator("DENSIFY", Tensor(shape=(4, 4), data=np.float32(values), sparsity=sparsity))
    y = operator("ADD", fed(np.zeros((4, 4), np.float32)), weights)
    assert run(y)[0].tolist() == SPARSE
    check(y)


def test_reshape_takes_its_shape_in_three_ways():
    x = fed(noise(2, 6))
    from_input = operator("RESHAPE", x, [3, -1], newShape=[12])
    from_options = operator("RESHAPE", x, newShape=[3, -1])
    from_output = operator("RESHAPE", x, output=Tensor(shape=(3, 4)))
    assert_close(run(from_input, from_options, from_output), [x.feed.reshape(3, 4)] * 3)


def test_reshape_to_a_scalar():
    x = fed(noise(1, 1))
    check(operator("RESHAPE", x, newShape=[0]), operator("RESHAPE", x, np.zeros(0, np.int32)))


def test_a_wrong_depth_multiplier_does_not_matter():
    inputs = fed(noise(1, 3, 3, 2)), noise(1, 2, 2, 4), noise(4)
    check(operator("DEPTHWISE_CONV_2D", *inputs, strideH=1, strideW=1, depthMultiplier=0))


def test_repeated_and_empty_names():
    x = fed(X, name="same")
    inner = operator("ADD", x, constant(noise(4), name="out"), output=Tensor(name="same"))
    inner = operator("MUL", inner, constant(noise(2, 1), name=""), output=Tensor(name="same_2"))
    y = operator("NEG", operator("ABS", inner, output=Tensor(name="")), output=Tensor(name="out"))
    program = parse(build(y))
    names = [*program.constants, *(instruction.name for instruction in program.instructions)]
    assert (program.inputs[0].name, program.outputs[0].name) == ("same", "out")
    assert len({"", "same", *names}) == len(names) + 2
    check(y)


def test_specs_and_free_sizes():
    x = fed(noise(1, 4, dtype="int8"), 0.5, -3, name="x", signature=(-1, 4))
    data = build(operator("DEQUANTIZE", x, output=Tensor(name="y", shape=(1, 4), signature=(-1, 4))))
    program = parse(data)
    assert program.inputs == (TensorSpec("x", (None, 4), np.dtype("int8"), Quantization(0.5, -3)),)
    assert program.outputs == (TensorSpec("y", (None, 4), np.dtype("float32")),)
    batch = [noise(5, 4, dtype="int8")]
    assert_close(run_minirt(data, batch), run_litert(data, batch))


def test_a_scale_left_on_indices_does_not_matter():
    check(operator("GATHER", fed(X), constant([1, 0], 0.3)))


def test_only_inputs_that_decide_shapes_need_their_data():
    x = fed(noise(1, 2, 2, 3))
    shape = operator("SHAPE", x, output=Tensor("int32"))
    y = operator("TRANSPOSE_CONV", shape, noise(3, 1, 1, 3), x, output=Tensor(), strideH=1, strideW=1)
    instructions = parse(build(operator("RESHAPE", y, newShape=[-1]))).instructions
    assert [(i.needs_data, i.reads_only_shapes) for i in instructions] == [((), True), ((0,), False), ((), False)]


def test_the_importer_does_not_need_litert():
    code = "import sys, minirt.formats.tflite; sys.exit('ai_edge_litert' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
