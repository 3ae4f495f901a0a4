"""Lets a forked process say beforehand what it would mean if it crashed now."""

import contextlib
import mmap
from collections.abc import Iterator

NOTE_BYTES = 1024

_note: mmap.mmap | None = None  # in the child only, shared with its parent


def new_note() -> mmap.mmap:
    return mmap.mmap(-1, NOTE_BYTES)


def adopt(note: mmap.mmap) -> None:
    global _note
    _note = note


def may_crash() -> bool:
    return _note is not None


@contextlib.contextmanager
def meaning(text: str) -> Iterator[None]:
    assert _note is not None
    _note[:] = text.encode()[:NOTE_BYTES].ljust(NOTE_BYTES, b"\0")
    try:
        yield
    finally:
        _note[0] = 0


def read(note: mmap.mmap) -> str:
    return note[:].partition(b"\0")[0].decode(errors="replace")
