"""Reads the files that a user names, and writes results whole or not at all."""

import contextlib
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

from minirt.core.errors import FileError, MissingFileError
from minirt.core.files import replacing


def read_bytes(path: str, role: str) -> bytes:
    try:
        return Path(path).read_bytes()
    except FileNotFoundError:
        raise MissingFileError(f"the {role} {path} does not exist") from None
    except OSError as error:
        raise FileError(f"cannot read the {role} {path}: {error.strerror}") from None


def check_destination(path: str, suffix: str, sources: Iterable[str]) -> None:
    """Refuse before the model runs what would fail, or destroy something, after it."""
    if os.path.exists(path):
        for source in sources:
            if os.path.exists(source) and os.path.samefile(path, source):
                raise FileError(f"the output file {path} would overwrite {source}, which this command reads")
        if not os.path.isfile(path):
            raise FileError(f"cannot write the output file {path}: it is not a regular file")
        if not os.access(path, os.W_OK):
            raise FileError(f"cannot write the output file {path}: it is read-only")
    if not path.lower().endswith(suffix):  # which also keeps safe a model's external weights, and pictures
        raise FileError(f"the name of the output file must end in {suffix}, got {path!r}")
    folder = os.path.dirname(os.path.realpath(path))
    if not os.path.isdir(folder) or not os.access(folder, os.W_OK):
        raise FileError(f"cannot write the output file {path}: {folder} is not a folder that may be written to")


@contextlib.contextmanager
def output_file(path: str) -> Iterator[BinaryIO]:
    try:
        with replacing(path) as file:
            yield file
    except OSError as error:
        raise FileError(f"cannot write the output file {path}: {error.strerror or error}") from None
