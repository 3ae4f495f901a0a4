"""Keeps a fork out of minirt's imports.

Much is imported on first use, and a child that is forked in the middle of another thread's import waits for ever for
that module's lock. Only the fork waits here, so this can cause no deadlock.
"""

import os
import sys
import time
from _thread import get_ident
from types import FrameType

LONGEST_WAIT = 10.0  # seconds, in case the import needs something that the forking thread holds


def is_in_our_import(frame: FrameType | None) -> bool:
    """Whether a stack has an import that minirt began. The program's own imports are none of our business."""
    importing = False
    while frame:
        importing |= frame.f_code.co_filename == "<frozen importlib._bootstrap>"
        if importing and str(frame.f_globals.get("__name__")).partition(".")[0] == "minirt":
            return True
        frame = frame.f_back
    return False


def another_thread_imports() -> bool:
    stacks = sys._current_frames()
    return any(is_in_our_import(frame) for thread, frame in stacks.items() if thread != get_ident())


def wait_for_imports() -> None:
    deadline = time.monotonic() + LONGEST_WAIT
    while another_thread_imports() and time.monotonic() < deadline:
        time.sleep(0.001)


def guard_forks() -> None:
    os.register_at_fork(before=wait_for_imports)
