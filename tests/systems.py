"""Marks for the tests that need what only some systems have."""

import ctypes
import os
import sys

import pytest

from minirt._kernels.compiler_flags import predefined_macros
from minirt.core.system import CAN_FORK

IS_WINDOWS = sys.platform == "win32"
IS_WINE = IS_WINDOWS and hasattr(ctypes.CDLL("ntdll"), "wine_get_version")
HAS_COMPILER = bool(predefined_macros())

needs_fork = pytest.mark.skipif(not CAN_FORK, reason="needs fork")
needs_compiler = pytest.mark.skipif(not HAS_COMPILER, reason="there is no C compiler")
needs_posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX's links, pipes, signals or shell")
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's /proc or /sys")
needs_dask_cluster = pytest.mark.skipif(IS_WINE, reason="Dask waits for ever for Wine's clock to tick evenly")
