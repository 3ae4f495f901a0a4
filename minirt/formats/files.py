"""Reads a model from a path or from bytes, and tells the formats apart by their contents."""

import os
from pathlib import Path
from typing import Any

from minirt.core.errors import (
    DTypeError,
    FileError,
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


def read_program(source: Any, limits: Limits) -> tuple[Program, dict[str, Any]]:
    """The program, and all that was read for it, from which `parse` can make it again."""
    if isinstance(source, bytes | bytearray | memoryview):
        return parsed_with_source(bytes(source), None, limits)
    if not isinstance(source, str | os.PathLike):
        raise DTypeError(f"a model is loaded from a path or from bytes, got {type(source).__name__}")
    path = Path(os.fsdecode(source))
    data = read_file(path, limits)
    try:
        return parsed_with_source(data, path, limits)
    except MinirtError as error:
        raise with_context(error, str(path)) from error.__cause__


def read_file(path: Path, limits: Limits) -> bytes:
    try:
        with path.open("rb") as file:
            size = os.fstat(file.fileno()).st_size
            limits.check("model_bytes", size, f"the model file {path} has")
            if size:
                return file.read()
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


def parsed_with_source(data: bytes, path: Path | None, limits: Limits) -> tuple[Program, dict[str, Any]]:
    external: dict[Any, bytes] = {}
    return parse(data, path, external, limits), {"file": data, "external": external}


def parse(data: bytes, path: Path | None, external: dict[Any, bytes], limits: Limits) -> Program:
    if not data:
        raise ModelError("the model is empty (0 bytes)")
    limits.check("model_bytes", len(data), "the model has")
    try:
        return imported(data, path, external, limits)
    except MinirtError as error:
        if stranger := identify(data):
            raise ModelError(f"this is not an ONNX or TFLite model: it is {stranger}") from None
        raise type(error)(printable(str(error))) from error.__cause__  # it may quote the file


def imported(data: bytes, path: Path | None, external: dict[Any, bytes], limits: Limits) -> Program:
    """Each importer is imported only when a file needs it."""
    named_tflite = path is not None and path.suffix.lower() == ".tflite"
    if data[4:8] == TFLITE_MAGIC or named_tflite:
        from minirt.formats import tflite

        return tflite.parse(data, limits)
    from minirt.formats import onnx

    return onnx.parse(data, path.parent if path else None, external, limits)
