"""The emulator for the length of one test, and without the cost of counting its traffic."""

import contextlib
import os
import sys
from pathlib import Path
from unittest import mock

from minirt.backends.cuda import gpu
from minirt.emulator.rig import GPUS, STAND_IN, compiler_settings, controls, library

__all__ = ["controls", "library", "plugged_in"]

CACHE = {"XDG_CACHE_HOME": str(Path(__file__).parents[3] / "build" / "cache")}

_opened_gpus = {}


@contextlib.contextmanager
def plugged_in():
    """Afterwards the process has no GPU again."""
    if str(STAND_IN) not in sys.path:
        sys.path.append(str(STAND_IN))
    with mock.patch.dict(os.environ, CACHE), mock.patch.object(gpu, "_gpus", _opened_gpus):
        os.environ.update(compiler_settings(counts=False))
        controls().devices = GPUS
        try:
            yield
        finally:
            controls().devices = 0
