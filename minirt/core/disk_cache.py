"""Where minirt keeps what it can make again, and under which name."""

import hashlib
import os
from pathlib import Path

from minirt.core.errors import ignoring_os_errors
from minirt.core.files import replacing


def cache_folder(name: str) -> Path:
    return Path(os.path.abspath(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")), "minirt", name)


def write_cache(path: Path, data: bytes) -> None:
    """A cache that cannot be written only costs time."""
    with ignoring_os_errors():
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as file:
            file.write(data)


def fingerprint(*facts: object) -> str:
    """A name for all that goes into a cached thing. Each fact is bytes, or has a `repr` that tells it from others."""
    pieces = (fact if isinstance(fact, bytes) else repr(fact).encode() for fact in facts)
    return hashlib.sha256(b"".join(hashlib.sha256(piece).digest() for piece in pieces)).hexdigest()[:20]
