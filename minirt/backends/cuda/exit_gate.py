"""Keeps daemon threads out of CUDA while the interpreter ends.

Python stops such a thread wherever it is, and PyCUDA aborts the process if that is inside a context.
"""

import atexit
import os
import threading
import time

PATIENCE_SECONDS = 30


class Gate:
    def __init__(self) -> None:
        self._inside: list[int] = []  # a thread for each entry. Appending and removing need no lock
        self._last_thread: int | None = None
        os.register_at_fork(after_in_child=self._inside.clear)
        atexit.register(id, Closer(self))

    def enter(self) -> None:
        thread = threading.get_ident()
        self._inside.append(thread)
        if self._last_thread not in (None, thread) and self._inside.count(thread) == 1:
            self.leave()
            raise SystemExit  # which ends a thread quietly

    def leave(self) -> None:
        self._inside.remove(threading.get_ident())

    def close(self) -> None:
        self._last_thread, deadline = threading.get_ident(), time.monotonic() + PATIENCE_SECONDS
        while set(self._inside) - {self._last_thread} and time.monotonic() < deadline:
            time.sleep(0.001)


class Closer:
    """atexit drops its arguments only after the last handler, so the user's handlers can still use their workers."""

    def __init__(self, gate: Gate) -> None:
        self.gate = gate

    def __del__(self) -> None:
        self.gate.close()
