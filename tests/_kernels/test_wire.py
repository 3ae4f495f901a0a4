"""The decoder against the protobuf package, and on what that would never write."""

import numpy as np
import pytest
from onnx import TensorProto, helper

from minirt._kernels import extension
from minirt.formats.onnx.schema import MESSAGES, message_classes

CLASSES = message_classes(MESSAGES)


def decode(data, kind="Tensor"):
    return extension("wire").decode(data, CLASSES[kind])


@pytest.mark.parametrize(
    "field, values",
    [
        ("int32_data", [0, -1, 127, 128, 2**31 - 1, -(2**31)]),
        ("int64_data", [0, -1, 2**63 - 1, -(2**63)]),
        ("uint64_data", [0, 2**64 - 1]),
        ("float_data", [1.5, -np.inf]),
        ("double_data", [0.1, 1e300]),
        ("dims", [3, 300]),
    ],
)
def test_lists_of_numbers_may_come_in_pieces(field, values):
    data = TensorProto(**{field: values}, doc_string="unknown here").SerializeToString()
    assert list(getattr(decode(data + data), field)) == 2 * values


def test_scalars_strings_and_nesting():
    node = helper.make_node("Op", ["é", ""], ["y"], f=0.25, i=-3, s=b"\xff", t=TensorProto(raw_data=b"abc"))
    decoded = decode(node.SerializeToString(), "Node")
    f, i, s, t = decoded.attribute
    assert (decoded.input, f.f, i.i, bytes(s.s), bytes(t.t.raw_data)) == (["é", ""], 0.25, -3, b"\xff", b"abc")
    assert (decoded.name, f.i, list(f.ints), "name" in vars(decoded)) == ("", 0, [], False)


@pytest.mark.parametrize(
    "data",
    [
        b"\x00\x00",
        b"\x08",
        b"\x08" + b"\xff" * 11,
        b"\x4a\x05abc",
        b"\x4a" + b"\xff" * 9 + b"\x01",
        b"\x0b",
        b"\x22\x03abc",
        b"\x0a\x01\x80",
        b"\x42\x01\xff",
    ],
    ids=["field 0", "no value", "endless", "short", "huge", "group", "split float", "split integer", "not UTF-8"],
)
def test_damage_is_a_value_error(data):
    with pytest.raises(ValueError):
        decode(data)
