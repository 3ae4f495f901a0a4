"""Judges trials in a forked process, so that a crash or a hang is a verdict like any other.

Forking, unlike spawning, brings along kernels that were defined in a notebook or inside a test.
"""

import faulthandler
import itertools
import os
import signal
import sys
import traceback
import warnings
from collections.abc import Callable, Generator, Iterable
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from typing import NoReturn, TypeVar

from minirt.testing.probes import Forewarn
from minirt.testing.verdict import Verdict

Item = TypeVar("Item")
Judge = Callable[[Item, Forewarn | None], Verdict]
Verdicts = Generator[tuple[Item, Verdict], None, None]

SECONDS_FOR_A_CASE = 60.0  # the largest takes a native kernel well under one
HUNG = "hung"


def in_a_child(judge: Judge[Item], items: Iterable[Item]) -> Verdicts[Item]:
    """The child steps through its own copy of `items`, so only verdicts travel. Closing the generator ends it."""
    pending = iter(items)
    child = None
    try:
        for item in pending:
            child = child if child and child.is_alive else Child(judge, itertools.chain([item], pending))
            yield item, child.next_verdict()
    finally:
        if child and child.is_alive:
            child.end()


class Child:
    def __init__(self, judge: Judge[Item], items: Iterable[Item]) -> None:
        self.connection, far_end = Pipe()
        flush_output()  # or both would print what is buffered
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)  # about threads, and our pool survives a fork
            self.pid = os.fork()
        if self.pid == 0:
            self.connection.close()
            serve(judge, items, far_end)
        far_end.close()
        self.is_alive = True

    def next_verdict(self) -> Verdict:
        forewarning = ""
        try:
            self.connection.send(None)
            while self.connection.poll(SECONDS_FOR_A_CASE):
                if isinstance(answer := self.connection.recv(), Verdict):
                    return answer
                forewarning = answer
        except (EOFError, ConnectionError):
            code = self.end()
            cause = f"{signal.Signals(-code).name} ({signal.strsignal(-code)})" if code < 0 else f"exit status {code}"
            return Verdict("fenced" if forewarning else "crashed", forewarning or f"it crashed with {cause}")
        self.end()
        hint = "If it calls a library whose threads do not survive a fork, such as OpenMP, pass isolate=False."
        return Verdict(HUNG, f"it did not finish within {SECONDS_FOR_A_CASE:g} seconds.\n{hint}")

    def end(self) -> int:
        """The exit code. A process that has died already keeps its own."""
        self.is_alive = False
        os.kill(self.pid, signal.SIGKILL)
        self.connection.close()
        return os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])


def serve(judge: Judge[Item], items: Iterable[Item], connection: Connection) -> NoReturn:
    """The child's whole life. It judges an item only when it is asked to."""
    import resource

    try:
        faulthandler.disable()  # pytest turns it on, and shrinking a crash would print dozens of dumps
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        for item in items:
            connection.recv()
            verdict = judge(item, connection.send)
            flush_output()
            connection.send(verdict)
    except (EOFError, KeyboardInterrupt):
        pass
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


def flush_output() -> None:
    for stream in filter(None, (sys.stdout, sys.stderr)):
        stream.flush()
