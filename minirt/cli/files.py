"""Reads the files that a user names, and writes results whole or not at all."""

import contextlib
import csv
import io
import os
import zipfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import BinaryIO

import numpy as np
from numpy.lib import format as npy

from minirt.core.errors import FileError, InputError, MissingFileError
from minirt.core.files import replacing

FORMULA_STARTS = ("=", "+", "-", "@")
ZIP_MAGIC = b"PK"
LONGEST_ZIP_NAME = 0xFFFF  # in bytes


def read_bytes(path: str, role: str) -> bytes:
    try:
        return Path(path).read_bytes()
    except FileNotFoundError:
        raise MissingFileError(f"the {role} {path} does not exist") from None
    except OSError as error:
        raise FileError(f"cannot read the {role} {path}: {error.strerror}") from None


def read_array(path: str) -> np.ndarray:
    data = read_bytes(path, "input file")  # in one go, as NumPy cannot read from a pipe
    if not data:
        raise InputError(f"the input file {path} is empty (0 bytes)")
    if not npy.MAGIC_PREFIX.startswith(data[: len(npy.MAGIC_PREFIX)]):
        kind = "an archive, such as an .npz file" if data.startswith(ZIP_MAGIC) else "not an .npy file"
        raise InputError(f"the input file {path} is {kind}; save each input with numpy.save")
    try:
        return npy.read_array(io.BytesIO(data), allow_pickle=False)
    except Exception as error:  # a damaged header can raise anything that Python's parser can
        if "allow_pickle" in str(error):
            raise InputError(f"the input file {path} holds Python objects, which minirt never unpickles") from None
        raise InputError(f"the input file {path} is truncated or damaged: {error}") from None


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


def write_arrays(path: str, arrays: Mapping[str, np.ndarray]) -> None:
    """numpy.savez takes names as keywords, and so cannot store one called "file" or "allow_pickle"."""
    with output_file(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            member = f"{name}.npy"
            if "\0" in member or len(member.encode()) > LONGEST_ZIP_NAME:
                raise FileError(f"an .npz file cannot hold the name of the output {name[:80]!r}")
            if array.dtype.name == "bfloat16":  # the format has no such type, and float32 holds it exactly
                array = array.astype(np.float32)
            with archive.open(member, "w", force_zip64=True) as stream:
                npy.write_array(stream, array, allow_pickle=False)


def write_table(path: str, rows: Iterable[Sequence[object]]) -> None:
    table = io.StringIO()
    csv.writer(table).writerows(rows)
    with output_file(path) as file:
        file.write(table.getvalue().encode(errors="backslashreplace"))  # a file's name need not be Unicode


def as_text(cell: str) -> str:
    """A spreadsheet would run a cell that starts like a formula. An apostrophe keeps it text."""
    return f"'{cell}" if cell.lstrip().startswith(FORMULA_STARTS) else cell
