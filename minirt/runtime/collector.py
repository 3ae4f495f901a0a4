"""Pauses Python's cycle collector while a model is read or compiled.

That work makes many small objects and no garbage cycles, and the collector's scans of them would add a third to it.
"""

import contextlib
import gc
import os
from collections.abc import Iterator

_is_paused = False


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
    global _is_paused
    if not gc.isenabled():  # by the program, or by another thread, which will resume it
        yield
        return
    try:
        _is_paused = True
        gc.disable()
        yield
    finally:
        resume()


def resume() -> None:
    global _is_paused
    if _is_paused:
        _is_paused = False
        gc.enable()


os.register_at_fork(after_in_child=resume)
