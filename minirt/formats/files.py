"""Reads a model from a path, from bytes or from an object, and tells the formats apart by their contents."""

import io
import mmap
import os
import re
from typing import Any, BinaryIO

from minirt.core.errors import (
    DTypeError,
    FileError,
    InputError,
    MinirtError,
    MissingFileError,
    ModelError,
    OutOfMemoryError,
    ignoring_os_errors,
    printable,
    with_context,
)
from minirt.core.limits import Limits
from minirt.formats import LFS_OPENING, LFS_POINTER, TFLITE_MAGIC, Pieces
from minirt.graph.program import Program

CHUNK_BYTES = 1 << 20
WORTH_MAPPING = 4 << 20  # bytes. Each mapping holds a file descriptor
DEFAULT_SIGNATURE = "serving_default"

EXPORT = "which minirt never unpickles; export the model with torch.onnx.export"
UNPACK = "unpack it, and load the .onnx or .tflite file inside"
CONVERT = "convert the model to ONNX or TFLite"

# The files that are often taken for a model. The first pattern that matches counts.
MISTAKEN_FILES = {
    re.escape(LFS_OPENING): LFS_POINTER,
    rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype html|html|head|body|!--)": "an HTML page; download the raw file instead",
    rb"(\xef\xbb\xbf)?\s*<\?xml": "an XML document, such as a server's error message or an OpenVINO model",
    rb"PK\x03\x04.{26,1000}(data\.pkl|/version|/archive_format)": f"a PyTorch checkpoint, {EXPORT}",
    rb"\x80[\x02-\x05].{1,11}minirt\.": "a pickle of minirt's own; open it with pickle.load, if you trust its source",
    rb"\x80[\x02-\x05]": f"a pickle, such as a PyTorch checkpoint, {EXPORT}",
    rb"PK\x03\x04": f"a zip archive; {UNPACK}",
    rb"\x1f\x8b": f"a gzip archive; {UNPACK}",
    rb"BZh\d|\xfd7zXZ|7z\xbc\xaf|\x28\xb5\x2f\xfd|Rar!": f"a compressed archive; {UNPACK}",
    rb".{257}ustar": f"a tar archive; {UNPACK}",
    rb"\x89HDF": f"an HDF5 file, such as a Keras model; {CONVERT}",
    rb".{4}\x00{4}\{\s*\"": f"a safetensors file, which holds only weights; {CONVERT}",
    rb".{4}ORTM": "in onnxruntime's own format; load the .onnx file that it was made from",
    rb"\x93NUMPY": "a NumPy array",
    rb"\x89PNG|\xff\xd8\xff": "a picture",
    rb"(\xef\xbb\xbf)?\s*\{\s*\"": "JSON text",
}
OPENING_BYTES = 2048  # all that is looked at. Nothing is unpacked


class SignatureNeededError(InputError):
    """A file has several entry points, and none of them is the default."""

    signatures: tuple[str, ...] = ()


def read_program(source: object, limits: Limits, signature: str | None = None) -> tuple[Program, dict[str, Any]]:
    """The program, and all that was read for it, from which `parse` can make it again."""
    if not isinstance(signature, str | None):
        raise DTypeError(f"signature must be a name, got {signature!r}")
    if not isinstance(source, str | os.PathLike):
        name = getattr(source, "name", None)  # an open file's external data lies beside it
        beside = name if isinstance(name, str) and os.path.isfile(name) else None
        return with_source(bytes_of(source, limits), beside, limits, signature)
    path = os.fsdecode(source)
    data = read_file(path, limits)
    try:
        return with_source(data, path, limits, signature)
    except SignatureNeededError:
        raise  # a copy would lack the signatures
    except MinirtError as error:
        raise with_context(error, path) from error.__cause__


def bytes_of(source: Any, limits: Limits) -> bytes:
    """Other libraries' objects are known by their members, so that none has to be imported."""
    if isinstance(source, bytes | bytearray | memoryview):
        return bytes(source)
    if any(base.__module__.startswith("torch.nn.") for base in type(source).__mro__):
        example = "minirt.load(torch.onnx.export(module.eval(), (example,), dynamo=True))"
        raise DTypeError(f"export the PyTorch module first: {example}")
    if isinstance(source, io.TextIOBase):
        raise DTypeError("the model's file is open as text; open it with 'rb'")
    kind = type(source).__name__
    try:
        if hasattr(message := getattr(source, "model_proto", source), "SerializeToString"):
            return message.SerializeToString()
        if hasattr(source, "read"):
            # A buffer that an exporter has just filled stands at its end.
            return read_stream(source, "the model", limits) or getattr(source, "getvalue", bytes)()
    except (MinirtError, TimeoutError):
        raise
    except (OSError, ValueError) as error:
        raise FileError(f"cannot read the model from the {kind}: {error}") from None
    raise DTypeError(f"a model is loaded from a path, bytes, an open file or an ONNX ModelProto, got {kind}")


def read_stream(file: BinaryIO, name: str, limits: Limits) -> bytes:
    """A pipe tells no size, and may never end."""
    streamed = bytearray()
    while chunk := file.read(CHUNK_BYTES):
        streamed += chunk
        limits.check("model_bytes", len(streamed), f"{name} has at least")
    return bytes(streamed)


def private_copy(file: BinaryIO, size: int) -> mmap.mmap | None:
    """The file's contents in a nameless one, which nobody can change and whose pages need not stay in memory.

    A model keeps its source for pickles and further plans. In memory that would double its size.
    """
    if size < WORTH_MAPPING or not hasattr(os, "O_TMPFILE"):
        return None
    with (
        ignoring_os_errors(),
        open(os.open(os.environ.get("TMPDIR") or "/var/tmp", os.O_TMPFILE | os.O_RDWR, 0o600), "rb") as copy,
    ):
        done = 0
        while done < size and (sent := os.sendfile(copy.fileno(), file.fileno(), done, size - done)):
            done += sent
        return mmap.mmap(copy.fileno(), size, prot=mmap.PROT_READ) if done == size else None
    return None


def read_file(path: str, limits: Limits) -> Any:
    try:
        with open(path, "rb") as file:
            size = os.fstat(file.fileno()).st_size
            limits.check("model_bytes", size, f"the model file {path} has")
            if size:
                return private_copy(file, size) or file.read()
            return read_stream(file, f"the model file {path}", limits)
    except (MinirtError, TimeoutError):
        raise
    except FileNotFoundError:
        raise MissingFileError(f"the model file {path} does not exist") from None
    except MemoryError:
        raise OutOfMemoryError(f"the model file {path} does not fit in memory") from None
    except (OSError, ValueError) as error:
        raise FileError(f"cannot read the model file {path}: {getattr(error, 'strerror', error)}") from None


def with_source(data: bytes, path: str | None, limits: Limits, signature: str | None) -> tuple[Program, dict[str, Any]]:
    external: Pieces = {}
    if signature is None:
        signature = default_signature(data, limits)
    chosen = {} if signature is None else {"signature": signature}
    return parse(data, path, external, limits, signature), {"file": data, "external": external, **chosen}


def default_signature(data: bytes, limits: Limits) -> str | None:
    """None stands for the first subgraph, under its tensors' names.

    The choice is made here and stored, since a pickle with no signature means the first subgraph of any file.
    """
    if data[4:8] != TFLITE_MAGIC:
        return None
    from minirt.formats.tflite.reader import Reader

    file = Reader(data, limits)
    if len(file.signatures) <= 1:
        return None
    if DEFAULT_SIGNATURE not in file.signatures:
        error = SignatureNeededError(
            f"the model has the signatures {', '.join(map(repr, file.signatures))}, and none is "
            f"{DEFAULT_SIGNATURE!r}; choose one with signature=NAME or --signature NAME"
        )
        error.signatures = tuple(file.signatures)
        raise error
    return None if file.signature(DEFAULT_SIGNATURE).subgraph == 0 else DEFAULT_SIGNATURE


def identify(data: bytes) -> str | None:
    """What the file is and what to do about it, to follow "it is"."""
    opening = data[:OPENING_BYTES]
    return next((kind for pattern, kind in MISTAKEN_FILES.items() if re.match(pattern, opening, re.DOTALL)), None)


def parse(data: bytes, path: str | None, external: Pieces, limits: Limits, signature: str | None = None) -> Program:
    """Each importer is imported only when a file needs it."""
    if not data:
        raise ModelError("the model is empty (0 bytes)")
    limits.check("model_bytes", len(data), "the model has")
    try:
        if data[4:8] == TFLITE_MAGIC or (path or "").lower().endswith(".tflite"):
            from minirt.formats import tflite

            return tflite.parse(data, limits, signature)
        if signature is not None:
            raise InputError(f"there is no signature {signature!r}: only TFLite files have signatures")
        from minirt.formats import onnx

        return onnx.parse(data, None if path is None else os.path.dirname(path) or ".", external, limits)
    except MinirtError as error:
        if stranger := identify(data):
            raise ModelError(f"this is not an ONNX or TFLite model: it is {stranger}") from None
        raise type(error)(printable(str(error))) from error.__cause__  # it may quote the file
    except MemoryError:
        raise OutOfMemoryError("the model's tensors do not fit in memory") from None


def read_metadata(data: bytes, limits: Limits) -> dict[str, str]:
    if data[4:8] == TFLITE_MAGIC:
        from minirt.formats.tflite import metadata

        return metadata.read_metadata(data, limits)
    from minirt.formats.onnx.schema import read_header, text

    return {text(entry.key): text(entry.value) for entry in read_header(data).metadata_props}


def read_carried_files(data: bytes, limits: Limits) -> dict[str, bytes]:
    if data[4:8] != TFLITE_MAGIC:
        return {}
    from minirt.formats.tflite import metadata

    return metadata.read_files(data, limits)
