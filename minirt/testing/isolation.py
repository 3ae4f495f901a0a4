"""Judges trials in a forked process, so that a crash or a hang is a verdict like any other.

Forking, unlike spawning, brings along kernels that were defined in a notebook or inside a test.
"""

import faulthandler
import itertools
import os
import resource
import signal
import sys
import traceback
import warnings
from collections.abc import Callable, Generator, Iterable
from multiprocessing import Pipe
from typing import Any, TypeVar

from minirt.testing import crash_note
from minirt.testing.verdict import CRASHED, FENCED, HUNG, Verdict

Item = TypeVar("Item")
Verdicts = Generator[tuple[Item, Verdict], None, None]

SECONDS_FOR_A_CASE = 60.0  # the largest takes a native kernel well under one


def in_this_process(judge: Callable[[Item], Verdict], items: Iterable[Item]) -> Verdicts[Item]:
    return ((item, judge(item)) for item in items)


def in_a_child(judge: Callable[[Item], Verdict], items: Iterable[Item]) -> Verdicts[Item]:
    """The child steps through its own copy of `items`, so only verdicts travel. Closing the generator ends it."""
    pending, child = iter(items), None
    try:
        for item in pending:
            child = child if child and child.is_alive else Child(judge, itertools.chain([item], pending))
            yield item, child.next_verdict()
    finally:
        if child and child.is_alive:
            child.end()


class Child:
    def __init__(self, judge: Callable[[Any], Verdict], items: Iterable[Any]) -> None:
        self.connection, far_end = Pipe()
        self.note = crash_note.new_note()
        flush_output()  # or both would print what is buffered
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)  # about threads, and our pool survives a fork
            self.pid = os.fork()
        if self.pid == 0:
            try:
                self.connection.close()
                crash_note.adopt(self.note)
                serve(judge, items, far_end)
            except (EOFError, KeyboardInterrupt):
                pass
            except BaseException:
                traceback.print_exc()
            finally:
                os._exit(1)
        far_end.close()
        self.is_alive = True

    def next_verdict(self) -> Verdict:
        try:
            self.connection.send(None)
            if self.connection.poll(SECONDS_FOR_A_CASE):
                return self.connection.recv()
        except (EOFError, ConnectionError):
            code = self.end()
            if note := crash_note.read(self.note):
                return Verdict(FENCED, note)
            cause = f"{signal.Signals(-code).name} ({signal.strsignal(-code)})" if code < 0 else f"exit status {code}"
            return Verdict(CRASHED, f"it crashed with {cause}")
        self.end()
        hint = "If it calls a library whose threads do not survive a fork, such as OpenMP, pass isolate=False."
        return Verdict(HUNG, f"it did not finish within {SECONDS_FOR_A_CASE:g} seconds.\n{hint}")

    def end(self) -> int:
        """The exit code. A process that has died already keeps its own."""
        self.is_alive = False
        os.kill(self.pid, signal.SIGKILL)
        self.connection.close()
        return os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])


def serve(judge: Callable[[Any], Verdict], items: Iterable[Any], connection: Any) -> None:
    faulthandler.disable()  # pytest turns it on, and shrinking a crash would print dozens of dumps
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    connection.recv()
    for item in items:
        verdict = judge(item)
        flush_output()
        connection.send(verdict)
        connection.recv()


def flush_output() -> None:
    for stream in filter(None, (sys.stdout, sys.stderr)):
        stream.flush()
