"""Living with the program's threads and forks: a cache that they share, the cycle collector, and imports."""

import contextlib
import gc
import os
import sys
import time
from _thread import RLock, get_ident  # the same as threading's, which is slow to import
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from types import FrameType
from typing import Generic, TypeVar

from minirt.core.system import around_forks

LONGEST_WAIT = 10.0  # seconds for an import, in case that needs something that the forking thread holds

_is_paused = False
Entry = TypeVar("Entry")


class Locks(dict[int, RLock]):
    """One for each process, since a forked child lacks the thread that would release its parent's."""

    @property
    def own(self) -> RLock:
        return self.get(os.getpid()) or self.setdefault(os.getpid(), RLock())


class RecentlyUsed(Generic[Entry]):
    """Forgets the least recently used entries, but never the latest, once their costs add up to over `capacity`.

    One thread at a time makes an entry, and those that want the same one wait for it. A hit takes no lock.
    """

    def __init__(self, capacity: int, cost: Callable[[Entry], int] = lambda entry: 1) -> None:
        self._capacity = capacity
        self._cost = cost
        self._spent = 0
        self._entries: OrderedDict[Hashable, Entry] = OrderedDict()
        self.locks = Locks()

    def get(self, key: Hashable, make: Callable[[], Entry]) -> Entry:
        try:
            self._entries.move_to_end(key)
            return self._entries[key]
        except KeyError:
            pass
        with self.locks.own:
            if (entry := self._entries.get(key)) is None:
                entry = make()
                cost = self._cost(entry)
                while self._entries and self._spent + cost > self._capacity:
                    self._spent -= self._cost(self._entries.popitem(last=False)[1])
                self._entries[key] = entry
                self._spent += cost
            return entry


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
    """Reading and compiling make many small objects and no cycles, and the collector's scans would add a third."""
    global _is_paused
    if not gc.isenabled():  # by the program, or by another thread, which will resume it
        yield
        return
    try:
        _is_paused = True
        gc.disable()
        yield
    finally:
        resume_collector()


def resume_collector() -> None:
    global _is_paused
    if _is_paused:
        _is_paused = False
        gc.enable()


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
    """A child that is forked in the middle of another thread's import would wait for ever for that module's lock."""
    deadline = time.monotonic() + LONGEST_WAIT
    while another_thread_imports() and time.monotonic() < deadline:
        time.sleep(0.001)


around_forks(before=wait_for_imports, after_in_child=resume_collector)
