"""What is damaged or unsupported is refused with its cause, and never by a stray exception."""

import contextlib

import numpy as np
import pytest
from onnx import TensorProto, helper

from minirt.core.errors import MinirtError, ModelError, UnsupportedError
from minirt.formats.onnx import parse
from minirt.graph.builder import Builder
from minirt.graph.ir import Value
from tests.onnx_models import MICROSOFT, Net, floats, ints


def small_model():
    net = Net()
    y = net.op("Conv", net.input(1, 2, 5, 5), net.weights(2, 2, 2, 2), pads=[0, 0, 1, 1], strides=[1, 2])
    y = net.op("MaxPool", net.op("Resize", y, None, floats(1, 1, 2, 2), mode="linear"), kernel_shape=[2, 2])
    y = net.op("QuantizeLinear", net.op("Reshape", y, ints(0, -1)), np.float32(0.1), domain=MICROSOFT)
    return net.serialize(y)


def expanded(data):
    program = parse(data)
    values = {spec.name: Value((1, 2, 5, 5), spec.dtype) for spec in program.inputs}
    program.expand(Builder(), program.instructions, values)
    return [values[spec.name].shape for spec in program.outputs]


def test_the_file_that_gets_damaged_is_sound():
    assert expanded(small_model()) == [(1, 90)]


def test_truncated_at_every_byte():
    data = small_model()
    for length in range(1, len(data)):
        with pytest.raises(ModelError, match="truncated"):
            parse(data[:length])


def test_any_damaged_byte_gives_a_program_or_a_minirt_error():
    data, rng = small_model(), np.random.default_rng(0)
    for position in range(len(data)):
        for flip in (1, rng.integers(2, 256)):
            damaged = bytearray(data)
            damaged[position] ^= flip
            with contextlib.suppress(MinirtError):
                expanded(bytes(damaged))


def test_all_that_is_unsupported_is_named_at_once():
    net = Net()
    x = net.input(1, 1, 2, 2)
    outputs = [
        net.op("Det", x),
        net.op("Det", x),
        net.op("Fancy", x, domain="org.example"),
        net.op("Relu", x, leak=0.1),
        net.op("Pad", x, ints(*[0] * 8), mode="mirror"),
        net.op("Cast", x, to=TensorProto.STRING),
        net.op("BatchNormalization", x, *[floats(1)] * 4, training_mode=1),
    ]
    with pytest.raises(UnsupportedError) as caught:
        parse(net.serialize(*outputs))
    for part in ("Det", "org.example.Fancy", "'leak'", "mode='mirror'", "string", "training_mode=1"):
        assert str(caught.value).count(part) == 1


@pytest.mark.parametrize(
    ("op_type", "inputs", "attributes", "message"),
    [
        ("Conv", ["x"], {}, r"Conv node 'y': input 1 \(w\) is missing"),
        ("Add", ["", "x"], {}, r"input 0 \(a\) is missing"),
        ("Sum", ["x", "", "x"], {}, r"input 1 \(others\) is missing"),
        ("Relu", ["x", "x"], {}, "at most 1 inputs, got 2"),
        ("MaxPool", ["x"], {}, "attribute 'kernel_shape' is missing"),
        ("Cast", ["x"], {"to": 0}, "attribute 'to' is missing"),
        ("MaxPool", ["x"], {"kernel_shape": 2}, "must be a list of integers, got an integer"),
        ("LeakyRelu", ["x"], {"alpha": "small"}, "must be a float, got a string"),
        ("Squeeze", ["x", "x"], {"axes": [0]}, "both as an input and as an attribute"),
        ("Constant", [], {}, "one attribute"),
        ("Relu", ["ghost"], {}, "'ghost', which nothing defines"),
        ("Add", ["x", "y"], {}, "cycle"),
    ],
)
def test_malformed_nodes(op_type, inputs, attributes, message):
    net = Net()
    net.inputs.append(helper.make_tensor_value_info("x", TensorProto.FLOAT, [1]))
    net.nodes.append(helper.make_node(op_type, inputs, ["y"], **attributes))
    with pytest.raises(ModelError, match=message):
        parse(net.serialize("y"))


def test_an_op_whose_shape_depends_on_data_has_one_output():
    net = Net()
    net.nodes.append(helper.make_node("NonZero", [net.input(2)], ["y", "z"]))
    with pytest.raises(ModelError, match="NonZero node 'y': gives 1 output, but the file names 2"):
        parse(net.serialize("y", "z"))


def test_malformed_graphs():
    net = Net()
    y = net.op("Relu", net.input(2))
    with pytest.raises(ModelError, match="no outputs"):
        parse(net.serialize())
    with pytest.raises(ModelError, match="nothing defines the output 'ghost'"):
        parse(net.serialize("ghost"))
    net.nodes.append(net.nodes[0])
    with pytest.raises(ModelError, match="defined 2 times"):
        parse(net.serialize(y))


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"dims": [3], "raw_data": bytes(8)}, "needs 3 elements, but the file holds 2"),
        ({"dims": [3], "raw_data": bytes(11)}, "11 bytes"),
        ({"dims": [1], "float_data": [1, 2]}, "needs 1 elements, but the file holds 2"),
        ({"dims": [-1, -1], "float_data": [1]}, "impossible"),
        ({"dims": [0, 2**62]}, "impossible"),
    ],
)
def test_malformed_tensors(fields, message):
    net = Net()
    net.initializers.append(TensorProto(name="w", data_type=TensorProto.FLOAT, **fields))
    with pytest.raises(ModelError, match=f"tensor 'w'.*{message}"):
        parse(net.serialize("w"))


def test_inputs_must_be_tensors():
    net = Net()
    net.inputs.append(helper.make_tensor_sequence_value_info("x", TensorProto.FLOAT, [1]))
    with pytest.raises(UnsupportedError, match="input 'x': only tensors"):
        parse(net.serialize("x"))


@pytest.mark.parametrize(
    ("op_type", "operands", "attributes", "message"),
    [
        ("Conv", [np.ones((1, 2, 3, 3), np.float32)], {"kernel_shape": [2, 2]}, "contradicts w's shape"),
        ("Conv", [np.ones((1, 2, 3, 3), np.float32)], {"auto_pad": "VALID", "pads": [1] * 4}, "contradicts auto_pad"),
        ("MaxPool", [], {"kernel_shape": [2, 2], "strides": [0, 1]}, "stride must be at least 1"),
        ("Reshape", [floats(32)], {}, "must be a list of integers, got float32"),
        ("Squeeze", [ints(1)], {}, "must have size 1"),
        ("Slice", [ints(0, 0), ints(1, 1), ints(1, -3)], {}, "one axis twice"),
        ("Pad", [ints(0, 0, -3, 0, 0, 0, -2, 0)], {}, "crops more than all"),
        ("Resize", [], {}, "either scales or sizes"),
        ("Dropout", [np.float32(0.5), np.True_], {}, "training mode"),
        ("GatherND", [ints(0, 2)], {}, "indices holds .* out of range"),
    ],
)
def test_contradictions_are_found_with_the_shapes(op_type, operands, attributes, message):
    net = Net()
    y = net.op(op_type, net.input(1, 2, 4, 4), *operands, **attributes)
    with pytest.raises(MinirtError, match=f"{op_type} node.*{message}"):
        net.run(y)
