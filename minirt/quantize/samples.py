"""Inputs for a model, stacked along the batch. They are read one at a time, so that memory does not grow with them."""

import contextlib
import functools
import math
import os
import zipfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from minirt.core.errors import FileError, InputError, MinirtError, MissingFileError
from minirt.core.immutable import Record
from minirt.graph.program import TensorSpec
from minirt.model.feeds import input_listing

Feeds = dict[str, np.ndarray]


class Samples(Record):
    names: Sequence[str]  # for reports
    read: Callable[[int], Feeds]  # gives none for a picture that cannot be read


class StoredArray:
    """An .npy file, or a member of an .npz file, of which slices along the first axis are read."""

    def __init__(self, file: IO[bytes], name: str) -> None:
        self.file = file
        self.name = name
        with self.reading():
            read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
            self.shape, is_by_columns, self.dtype = read_header(file)
            self.start = file.tell()
            if self.dtype.hasobject:
                raise ValueError("it holds Python objects, which minirt never unpickles")
            file.seek(0)
            self.whole = npy.read_array(file) if is_by_columns or not self.shape else None

    @contextlib.contextmanager
    def reading(self) -> Iterator[None]:
        try:
            yield
        except (MemoryError, TimeoutError):
            raise
        except Exception as error:  # a damaged header can raise anything that Python's parser can
            raise InputError(f"{self.name} is no array as numpy.save writes one: {error}") from None

    def __getitem__(self, cut: Any) -> np.ndarray:
        if self.whole is not None:
            return self.whole[cut]
        row_bytes = math.prod(self.shape[1:]) * self.dtype.itemsize
        count = cut.stop - cut.start
        with self.reading():
            self.file.seek(self.start + cut.start * row_bytes)
            return np.frombuffer(self.file.read(count * row_bytes), self.dtype).reshape(count, *self.shape[1:])


def stored_arrays(path: str, files: contextlib.ExitStack) -> StoredArray | dict[str, StoredArray]:
    try:
        file = files.enter_context(open(path, "rb"))  # noqa: SIM115
        if file.peek(2)[:2] != b"PK":
            return StoredArray(file, path)
        archive = zipfile.ZipFile(file)
        return {name.removesuffix(".npy"): StoredArray(archive.open(name), path) for name in archive.namelist()}
    except MinirtError:
        raise
    except FileNotFoundError:
        raise MissingFileError(f"the samples {path} do not exist") from None
    except (OSError, zipfile.BadZipFile) as error:
        raise FileError(f"cannot read the samples {path}: {getattr(error, 'strerror', error)}") from None


def sample_of(array: Any, spec: TensorSpec, index: int) -> np.ndarray:
    """An array of one more axis than the input holds whole inputs, and a scalar serves every sample."""
    if not array.shape:
        return np.asarray(array[...])
    if spec.shape is not None and len(array.shape) == len(spec.shape) + 1:
        return np.asarray(array[index : index + 1][0])
    return np.asarray(array[index * batch_of(array, spec) : (index + 1) * batch_of(array, spec)])


def batch_of(array: Any, spec: TensorSpec) -> int:
    return (spec.shape and len(array.shape) == len(spec.shape) and spec.shape[0]) or 1


def stacked_samples(source: Any, specs: Sequence[TensorSpec], files: contextlib.ExitStack) -> Samples:
    """From an array, a dict of them, or the path of an .npy or an .npz file."""
    found = stored_arrays(os.fsdecode(source), files) if isinstance(source, str | os.PathLike) else source
    given = dict(found) if isinstance(found, Mapping) else {"": found}
    if len(given) == len(specs) == 1:
        given = {specs[0].name: given.popitem()[1]}
    if given.keys() != {spec.name for spec in specs}:
        raise InputError(
            f"the samples need an array under each input's name, as in an .npz file; {input_listing(specs)}"
        )
    arrays = {name: x if isinstance(x, StoredArray) else np.asarray(x) for name, x in given.items()}
    counts = {spec.name: x.shape[0] // batch_of(x, spec) for spec in specs if (x := arrays[spec.name]).shape}
    if len({*counts.values()}) != 1 or 0 in counts.values():
        raise InputError(f"each input needs as many samples as the others, and at least one; got {counts or 'none'}")
    names = [f"sample {index}" for index in range(max(counts.values()))]
    return Samples(names, functools.partial(feeds_at, arrays, specs))


def feeds_at(arrays: Mapping[str, Any], specs: Sequence[TensorSpec], index: int) -> Feeds:
    return {spec.name: sample_of(arrays[spec.name], spec, index) for spec in specs}
