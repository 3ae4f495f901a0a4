"""The ONNX messages, cut down to the fields that we read.

Importing the `onnx` package takes longer than loading a small model, so the message classes are made here from a
table. Protobuf skips the fields that the table leaves out.
"""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

from minirt.core.errors import ModelError

# The classes exist only at run time, so a type checker cannot know their fields.
Message = Any

# message: {field: (number, type)}, where a type that ends in [] is repeated.
MESSAGES = {
    "Model": {"graph": (7, "Graph"), "opset_import": (8, "Opset[]")},
    "Opset": {"domain": (1, "string"), "version": (2, "int64")},
    "Graph": {
        "node": (1, "Node[]"),
        "initializer": (5, "Tensor[]"),
        "input": (11, "ValueInfo[]"),
        "output": (12, "ValueInfo[]"),
        "sparse_initializer": (15, "SparseTensor[]"),
    },
    "Node": {
        "input": (1, "string[]"),
        "output": (2, "string[]"),
        "name": (3, "string"),
        "op_type": (4, "string"),
        "attribute": (5, "Attribute[]"),
        "domain": (7, "string"),
    },
    "Attribute": {
        "name": (1, "string"),
        "f": (2, "float"),
        "i": (3, "int64"),
        "s": (4, "bytes"),
        "t": (5, "Tensor"),
        "floats": (7, "float[]"),
        "ints": (8, "int64[]"),
        "strings": (9, "bytes[]"),
        "type": (20, "int32"),
        "sparse_tensor": (22, "SparseTensor"),
    },
    "Tensor": {
        "dims": (1, "int64[]"),
        "data_type": (2, "int32"),
        "float_data": (4, "float[]"),
        "int32_data": (5, "int32[]"),
        "int64_data": (7, "int64[]"),
        "name": (8, "string"),
        "raw_data": (9, "bytes"),
        "double_data": (10, "double[]"),
        "uint64_data": (11, "uint64[]"),
        "external_data": (13, "Entry[]"),
        "data_location": (14, "int32"),
    },
    "SparseTensor": {"values": (1, "Tensor"), "indices": (2, "Tensor"), "dims": (3, "int64[]")},
    "Entry": {"key": (1, "string"), "value": (2, "string")},
    "ValueInfo": {"name": (1, "string"), "type": (2, "Type")},
    "Type": {"tensor_type": (1, "TensorType")},
    "TensorType": {"elem_type": (1, "int32"), "shape": (2, "Shape")},
    "Shape": {"dim": (1, "Dimension[]")},
    # Read as a list, which looks the same in the file, so that an unset size differs from a size of 0.
    "Dimension": {"dim_value": (1, "int64[]")},
}


def make_model_class() -> Any:
    # With proto3, a name that is not UTF-8 is a decoding error.
    file = descriptor_pb2.FileDescriptorProto(name="onnx.proto", syntax="proto3")
    for message_name, fields in MESSAGES.items():
        message = file.message_type.add(name=message_name)
        for name, (number, declared) in fields.items():
            kind = declared.removesuffix("[]")
            field = message.field.add(name=name, number=number)
            field.label = field.LABEL_OPTIONAL if kind == declared else field.LABEL_REPEATED
            if kind in MESSAGES:
                field.type, field.type_name = field.TYPE_MESSAGE, f".{kind}"
            else:
                field.type = getattr(field, f"TYPE_{kind.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Model"))


MODEL_CLASS = make_model_class()


def decode_model(data: bytes) -> Message:
    try:
        return MODEL_CLASS.FromString(data)
    except DecodeError:
        raise ModelError("the file is truncated or damaged, or is not an ONNX model: it cannot be decoded") from None
