"""Reads .npy files without unpickling anything, and writes .npz files."""

import io
import zipfile
from collections.abc import Mapping

import numpy as np
from numpy.lib import format as npy

from minirt.cli.files import output_file, read_bytes
from minirt.core.errors import FileError, InputError

ZIP_MAGIC = b"PK"
LONGEST_ZIP_NAME = 0xFFFF  # in bytes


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
