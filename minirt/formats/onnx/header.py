"""What an ONNX file says about itself. It is decoded only on request, so damage here cannot stop a model."""

from minirt.formats.onnx.schema import Message, decode_model, message_classes

# As MESSAGES in schema.py. Text is read as bytes, since nothing makes a writer keep to UTF-8.
HEADER = message_classes(
    {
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
)["Model"]


def text(data: bytes) -> str:
    return str(data, "utf-8", "replace")


def read_header(data: bytes) -> Message:
    return decode_model(data, HEADER)


def read_metadata(data: bytes) -> dict[str, str]:
    return {text(entry.key): text(entry.value) for entry in read_header(data).metadata_props}
