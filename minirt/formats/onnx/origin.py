"""Where a model's tensors have their bytes: in its own file, or in files beside it."""

import os
from pathlib import Path

from minirt.core.errors import FileError, MissingFileError, ModelError
from minirt.core.limits import Budget, Limits
from minirt.formats.mistaken_files import LFS_OPENING, LFS_POINTER

# External data by its location, offset and size.
Pieces = dict[tuple[str, int, int], bytes]

WORTH_SHARING = 4096  # bytes
OPENING = 64  # bytes, which nearly always tell one tensor from another


class Origin:
    """`folder` is None for a model that came as bytes. `pieces` has what was read before, and gets what is read now."""

    def __init__(self, data: bytes, folder: Path | None, pieces: Pieces, limits: Limits) -> None:
        self.data, self.folder, self.pieces = data, folder, pieces
        self.position = 0
        self.budget = Budget(limits, "model_bytes")
        self.budget.spend(len(data), "the model")

    def shared(self, raw: bytes) -> bytes | memoryview:
        """The same bytes within the file, which a Model keeps anyway. Protobuf gives only copies, and no offsets."""
        start = self.data.find(raw[:OPENING], self.position) if len(raw) >= WORTH_SHARING else -1
        if start < 0 or not self.data.startswith(raw, start):
            return raw
        self.position = start + len(raw)
        return memoryview(self.data)[start : self.position]

    def external(self, place: dict[str, str], size: int) -> bytes:
        location = place.get("location", "")
        try:
            offset, length = int(place.get("offset", 0)), int(place.get("length", size))
        except ValueError:
            raise ModelError(f"the place of its data makes no sense: {place}") from None
        if offset < 0 or length != size:
            raise ModelError(f"it needs {size} bytes, but names {length} at offset {offset} of {location!r}")
        if (location, offset, size) not in self.pieces:
            self.budget.spend(size, "with its external data, the model")
            self.pieces[location, offset, size] = read_piece(self.path_of(location), offset, size)
        return self.pieces[location, offset, size]

    def path_of(self, location: str) -> Path:
        """A model cannot make us read anything outside its folder."""
        if self.folder is None:
            raise ModelError(f"its data is in the file {location!r}: load the model by its path, not from bytes")
        try:
            path = (self.folder / location).resolve()
        except (ValueError, OSError, RuntimeError):
            raise ModelError(f"the place of its data makes no sense: {location!r}") from None
        if not location or not path.is_relative_to(self.folder.resolve()):
            is_link = os.path.islink(self.folder / location)
            hint = ", which is a link to somewhere else; copy the model and its data into one folder" if is_link else ""
            raise ModelError(f"its data must be in a file inside the model's folder, got {location!r}{hint}")
        return path


def read_piece(path: Path, offset: int, size: int) -> bytes:
    try:
        if not path.is_file():
            raise FileNotFoundError
        with path.open("rb") as file:
            if file.read(len(LFS_OPENING)) == LFS_OPENING:
                raise ModelError(f"its data file {path} is {LFS_POINTER}")
            if (available := path.stat().st_size) < offset + size:
                raise ModelError(f"{path} is truncated: it has {available} bytes, and the data ends at {offset + size}")
            file.seek(offset)
            return file.read(size)
    except FileNotFoundError:
        raise MissingFileError(f"its data file {path} is missing; keep it beside the model") from None
    except OSError as error:
        raise FileError(f"cannot read its data file {path}: {error.strerror}") from None
