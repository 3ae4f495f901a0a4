"""What a native module was built for. One that was built for anything else may misread the executor's structs."""

import functools
import hashlib
from pathlib import Path

from minirt.backends.cpu import native
from minirt.core import version

PACKAGE = Path(__file__).parent.parent
HEADERS = (
    "native/step.pxd",
    "native/simd.pxd",
    "native/minirt.h",
    "_kernels/executor/step.pxd",
    "_kernels/simd/__init__.pxd",
    "_kernels/simd/simd.h",
)


@functools.cache
def headers_digest() -> str:
    """Tells apart two checkouts that have the same version number."""
    return hashlib.sha256(b"".join((PACKAGE / header).read_bytes() for header in HEADERS)).hexdigest()[:8]


def current_stamp() -> str:
    return f"minirt {version.VERSION} (headers {headers_digest()}) on {native.instruction_set}"
