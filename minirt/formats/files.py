"""Reads a model from a path or from bytes, and tells the formats apart by their contents."""

import contextlib
import mmap
import os
from typing import Any, BinaryIO

from minirt.core.errors import (
    DTypeError,
    FileError,
    InputError,
    MinirtError,
    MissingFileError,
    ModelError,
    OutOfMemoryError,
    printable,
    with_context,
)
from minirt.core.limits import Limits
from minirt.formats import TFLITE_MAGIC
from minirt.formats.mistaken_files import identify
from minirt.graph.program import Program

CHUNK_BYTES = 1 << 20
WORTH_MAPPING = 4 << 20  # bytes. Each mapping holds a file descriptor


def read_program(source: Any, limits: Limits, signature: str | None = None) -> tuple[Program, dict[str, Any]]:
    """The program, and all that was read for it, from which `parse` can make it again."""
    if not isinstance(signature, str | None):
        raise DTypeError(f"signature must be a name, got {signature!r}")
    if isinstance(source, bytes | bytearray | memoryview):
        return parsed_with_source(bytes(source), None, limits, signature)
    if not isinstance(source, str | os.PathLike):
        raise DTypeError(f"a model is loaded from a path or from bytes, got {type(source).__name__}")
    path = os.fsdecode(source)
    data = read_file(path, limits)
    try:
        return parsed_with_source(data, path, limits, signature)
    except MinirtError as error:
        raise with_context(error, path) from error.__cause__


def private_copy(file: BinaryIO, size: int) -> mmap.mmap | None:
    """The file's contents in a nameless one, which nobody can change and whose pages need not stay in memory.

    A model keeps its source for pickles and further plans. In memory that would double its size.
    """
    if size < WORTH_MAPPING or not hasattr(os, "O_TMPFILE"):
        return None
    with (
        contextlib.suppress(OSError),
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
            streamed = bytearray()  # a pipe tells no size, and may never end
            while chunk := file.read(CHUNK_BYTES):
                streamed += chunk
                limits.check("model_bytes", len(streamed), f"the model file {path} has at least")
            return bytes(streamed)
    except MinirtError:
        raise
    except FileNotFoundError:
        raise MissingFileError(f"the model file {path} does not exist") from None
    except MemoryError:
        raise OutOfMemoryError(f"the model file {path} does not fit in memory") from None
    except (OSError, ValueError) as error:
        raise FileError(f"cannot read the model file {path}: {getattr(error, 'strerror', error)}") from None


def parsed_with_source(
    data: bytes, path: str | None, limits: Limits, signature: str | None
) -> tuple[Program, dict[str, Any]]:
    external: dict[Any, bytes] = {}
    chosen = {} if signature is None else {"signature": signature}
    return parse(data, path, external, limits, signature), {"file": data, "external": external, **chosen}


def parse(
    data: bytes, path: str | None, external: dict[Any, bytes], limits: Limits, signature: str | None = None
) -> Program:
    if not data:
        raise ModelError("the model is empty (0 bytes)")
    limits.check("model_bytes", len(data), "the model has")
    try:
        return imported(data, path, external, limits, signature)
    except MinirtError as error:
        if stranger := identify(data):
            raise ModelError(f"this is not an ONNX or TFLite model: it is {stranger}") from None
        raise type(error)(printable(str(error))) from error.__cause__  # it may quote the file


def imported(
    data: bytes, path: str | None, external: dict[Any, bytes], limits: Limits, signature: str | None
) -> Program:
    """Each importer is imported only when a file needs it."""
    named_tflite = path is not None and path.lower().endswith(".tflite")
    if data[4:8] == TFLITE_MAGIC or named_tflite:
        from minirt.formats import tflite

        return tflite.parse(data, limits, signature)
    if signature is not None:
        raise InputError(f"there is no signature {signature!r}: only TFLite files have signatures")
    from minirt.formats import onnx

    return onnx.parse(data, None if path is None else os.path.dirname(path) or ".", external, limits)
