"""Writing a file whole, and where minirt keeps what it can make again."""

import contextlib
import hashlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from minirt.core.errors import ignoring_os_errors


def cache_folder(name: str) -> Path:
    return Path(os.path.abspath(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")), "minirt", name)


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


def write_cache(path: Path, data: bytes) -> None:
    """A cache that cannot be written only costs time."""
    with ignoring_os_errors():
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as file:
            file.write(data)


def fingerprint(*facts: object) -> str:
    """A name for all that goes into a cached thing. Each fact's `repr` must tell it from any other."""
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:20]
