"""Every error that a user can cause is a MinirtError, and the fitting built-in exception too."""

import contextlib
from collections.abc import Iterator


class MinirtError(Exception):
    """The base of every error that minirt raises on purpose."""


class FileError(MinirtError, OSError):
    """A file cannot be read or written."""


class MissingFileError(FileError, FileNotFoundError):
    """A file does not exist."""


class ModelError(MinirtError, ValueError):
    """A model is damaged or contradicts itself."""


class NotKnownError(ModelError):
    """Planning needs the contents of a tensor that only a run computes."""


class UnsupportedError(MinirtError, NotImplementedError):
    """A valid model or argument needs something that minirt does not have."""


class InputError(MinirtError, ValueError):
    """An input or an argument has the wrong name, shape or value."""


class IndexingError(InputError, IndexError):
    """An index is out of range."""


class DTypeError(MinirtError, TypeError):
    """An input or an argument has the wrong type."""


class KernelError(MinirtError, RuntimeError):
    """No kernel takes a node, or a kernel failed."""


class DeviceError(MinirtError, RuntimeError):
    """A device or an instruction set is not available."""


class OutOfMemoryError(MinirtError, MemoryError):
    """A plan needs more memory than can be had."""


def with_context(error: MinirtError, context: str) -> MinirtError:
    """The same kind of error, with where it happened put in front."""
    return type(error)(f"{context}: {error}")


def out_of_memory(error: MemoryError) -> MinirtError:
    """Python's and NumPy's error as ours."""
    return error if isinstance(error, MinirtError) else OutOfMemoryError(f"out of memory. {error}".strip())


@contextlib.contextmanager
def ignoring_os_errors() -> Iterator[None]:
    """Those of the system have a number. A TimeoutError from the program's signal handler is an OSError too."""
    try:
        yield
    except OSError as error:
        if error.errno is None or isinstance(error, TimeoutError):
            raise


def printable(text: str) -> str:
    """Text from a file, with whatever could steer a terminal spelt out."""
    return text if text.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
