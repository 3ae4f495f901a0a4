"""Where a model's tensors have their bytes: in its own file, or in files beside it."""

import os

from minirt.core.errors import FileError, MissingFileError, ModelError
from minirt.core.limits import Budget, Limits
from minirt.formats.mistaken_files import LFS_OPENING, LFS_POINTER

# External data by its location, offset and size.
Pieces = dict[tuple[str, int, int], bytes]


class Origin:
    """`folder` is None for a model that came as bytes. `pieces` has what was read before, and gets what is read now."""

    def __init__(self, file_bytes: int, folder: str | None, pieces: Pieces, limits: Limits) -> None:
        self.folder, self.pieces = folder, pieces
        self.budget = Budget(limits, "model_bytes")
        self.budget.spend(file_bytes, "the model")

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

    def path_of(self, location: str) -> str:
        """A model cannot make us read anything outside its folder."""
        if self.folder is None:
            raise ModelError(f"its data is in the file {location!r}: load the model by its path, not from bytes")
        try:
            path = os.path.realpath(os.path.join(self.folder, location))
        except (ValueError, OSError, RuntimeError):
            raise ModelError(f"the place of its data makes no sense: {location!r}") from None
        if not location or not f"{path}{os.sep}".startswith(os.path.join(os.path.realpath(self.folder), "")):
            is_link = os.path.islink(os.path.join(self.folder, location))
            hint = ", which is a link to somewhere else; copy the model and its data into one folder" if is_link else ""
            raise ModelError(f"its data must be in a file inside the model's folder, got {location!r}{hint}")
        return path


def read_piece(path: str, offset: int, size: int) -> bytes:
    try:
        if not os.path.isfile(path):
            raise FileNotFoundError
        with open(path, "rb") as file:
            if file.read(len(LFS_OPENING)) == LFS_OPENING:
                raise ModelError(f"its data file {path} is {LFS_POINTER}")
            if (available := os.path.getsize(path)) < offset + size:
                raise ModelError(f"{path} is truncated: it has {available} bytes, and the data ends at {offset + size}")
            file.seek(offset)
            return file.read(size)
    except FileNotFoundError:
        raise MissingFileError(f"its data file {path} is missing; keep it beside the model") from None
    except TimeoutError:
        raise
    except OSError as error:
        raise FileError(f"cannot read its data file {path}: {error.strerror}") from None
