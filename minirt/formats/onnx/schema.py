"""The ONNX messages, cut down to the fields that we read.

Importing the `onnx` package takes longer than loading a small model, so the message classes are made here from a
table. The decoder skips the fields that the table leaves out.
"""

from typing import Any

from minirt._kernels import extension
from minirt.core.errors import ModelError

# The classes exist only at run time, so a type checker cannot know their fields.
Message = Any

# message: {field: (number, type)}, where a type that ends in [] is repeated.
MESSAGES = {
    "Model": {"graph": (7, "Graph"), "opset_import": (8, "Opset[]"), "functions": (25, "Function[]")},
    "Function": {
        "name": (1, "string"),
        "input": (4, "string[]"),
        "output": (5, "string[]"),
        "node": (7, "Node[]"),
        "opset_import": (9, "Opset[]"),
        "domain": (10, "string"),
        "attribute_proto": (11, "Attribute[]"),
        "overload": (13, "string"),
    },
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
        "overload": (8, "string"),
    },
    "Attribute": {
        "name": (1, "string"),
        "f": (2, "float"),
        "i": (3, "int64"),
        "s": (4, "bytes"),
        "t": (5, "Tensor"),
        "g": (6, "Graph"),
        "floats": (7, "float[]"),
        "ints": (8, "int64[]"),
        "strings": (9, "bytes[]"),
        "type": (20, "int32"),
        "ref_attr_name": (21, "string"),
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
    "Type": {"tensor_type": (1, "TensorType"), **{f"other_{number}": (number, "bytes") for number in (4, 5, 7, 8, 9)}},
    "TensorType": {"elem_type": (1, "int32"), "shape": (2, "Shape")},
    "Shape": {"dim": (1, "Dimension[]")},
    "Dimension": {"dim_value": (1, "int64")},
}
# What a file says about itself. It is decoded only on request, so damage here cannot stop a model. Text is read as
# bytes, since nothing makes a writer keep to UTF-8.
HEADER = {
    "Model": {
        "ir_version": (1, "int64"),
        "producer_name": (2, "bytes"),
        "domain": (4, "bytes"),
        "model_version": (5, "int64"),
        "doc_string": (6, "bytes"),
        "graph": (7, "Graph"),
        "metadata_props": (14, "Entry[]"),
    },
    "Entry": {"key": (1, "bytes"), "value": (2, "bytes")},
    "Graph": {
        "name": (2, "bytes"),
        "doc_string": (10, "bytes"),
        "input": (11, "ValueInfo[]"),
        "output": (12, "ValueInfo[]"),
    },
    "ValueInfo": {"name": (1, "bytes"), "type": (2, "Type")},
    "Type": {"tensor_type": (1, "TensorType")},
    "TensorType": {"shape": (2, "Shape")},
    "Shape": {"dim": (1, "Dimension[]")},
    "Dimension": {"dim_param": (2, "bytes"), "denotation": (3, "bytes")},
}
EMPTY = {"string": "", "bytes": b"", "float": 0.0}


def message_classes(messages: dict[str, dict[str, tuple[int, str]]]) -> dict[str, Any]:
    """A field that the file leaves out reads as its class's attribute, and is not among `vars(message)`."""
    classes: dict[str, Any] = {name: type(name, (), {"FIELDS": {}}) for name in messages}
    for message, fields in messages.items():
        for name, (number, declared) in fields.items():
            kind = declared.removesuffix("[]")
            classes[message].FIELDS[number] = name, classes.get(kind, kind), kind != declared
            empty = classes[kind]() if kind in classes else EMPTY.get(kind, 0)
            setattr(classes[message], name, empty if kind == declared else ())
    return classes


MODEL_CLASS = message_classes(MESSAGES)["Model"]


def decode_model(data: bytes, kind: type = MODEL_CLASS) -> Message:
    try:
        return extension("wire").decode(data, kind)
    except ValueError:
        raise ModelError("the file is truncated or damaged, or is not an ONNX model: it cannot be decoded") from None


def read_header(data: bytes) -> Message:
    return decode_model(data, message_classes(HEADER)["Model"])


def text(data: bytes) -> str:
    return str(data, "utf-8", "replace")


def changed(message: Message, **fields: object) -> Message:
    twin = type(message)()
    vars(twin).update(vars(message), **fields)
    return twin
