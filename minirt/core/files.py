"""Writing a file whole."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from minirt.core.errors import ignoring_os_errors


@contextlib.contextmanager
def replacing(path: str | Path) -> Iterator[BinaryIO]:
    """Write a draft and rename it, so that no reader sees half a file, and a failure leaves an older one as it was."""
    destination = Path(os.path.realpath(path))
    draft = destination.parent / f".minirt-{os.urandom(8).hex()}.tmp"
    try:
        with draft.open("xb") as file:
            if destination.exists():
                draft.chmod(destination.stat().st_mode)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(destination)
    finally:
        with ignoring_os_errors():
            draft.unlink()
