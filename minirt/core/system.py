"""What the machine offers: cores, caches and memory."""

import math
import mmap
import operator
import os
import re
from collections.abc import Iterator
from typing import SupportsIndex

import numpy as np

from minirt.core.errors import DTypeError, InputError, OutOfMemoryError, ignoring_os_errors
from minirt.core.immutable import Record

ALIGNMENT = 64  # a cache line, and the widest vector
HUGE_PAGE = 2 << 20
CACHE_FOLDER = "/sys/devices/system/cpu/cpu0/cache"
CORES_TO_AN_L3 = 8  # a virtual machine sees the whole L3 cache, but not the cores that it shares it with
MEMBERSHIPS = "/proc/self/cgroup"
CGROUPS = "/sys/fs/cgroup"
# The CPU time that a group may use in each period, in cgroup versions 2 and 1. The key names the hierarchy.
QUOTA_FILES = {"": ("cpu.max",), "cpu": ("cpu.cfs_quota_us", "cpu.cfs_period_us")}


def usable_cores() -> int:
    """What affinity and the cgroup quotas allow."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min([cores, *quotas()])


def contents(path: str) -> bytes:
    with ignoring_os_errors(), open(path, "rb") as file:
        return file.read()
    return b""


def quota_files() -> Iterator[list[str]]:
    """Of this process's group and of each above it. A container sees its own group as the root."""
    lines = os.fsdecode(contents(MEMBERSHIPS)).splitlines()
    for _, controllers, group in (line.split(":", 2) for line in lines):
        for hierarchy in QUOTA_FILES.keys() & controllers.split(","):
            folders = [*filter(None, group.split("/"))]
            for depth in range(len(folders) + 1):
                yield [os.path.join(CGROUPS, hierarchy, *folders[:depth], name) for name in QUOTA_FILES[hierarchy]]


def quotas() -> Iterator[int]:
    """In cores, rounded up."""
    for paths in quota_files():
        try:
            quota, period = map(int, b" ".join(map(contents, paths)).split())
        except ValueError:  # no such cgroup, or a quota of "max"
            continue
        if quota > 0:
            yield math.ceil(quota / period)


def thread_count(threads: SupportsIndex | None) -> int:
    """By default all the usable cores. More threads than that could only take turns."""
    if threads is None:
        return usable_cores()
    try:
        count = operator.index(threads)
    except TypeError:
        raise DTypeError(f"threads must be an integer or None, got {threads!r}") from None
    if count < 1:
        raise InputError(f"threads must be at least 1, got {count}")
    return 1 if count == 1 else min(count, usable_cores())


class Caches(Record):
    """The bytes that one core can count on at each level. The defaults are for a system that does not tell."""

    l1: int = 32 << 10
    l2: int = 512 << 10
    l3: int = 4 << 20


def read_caches() -> Caches:
    sizes = {}
    for index in range(4):
        kind, level, size = (contents(f"{CACHE_FOLDER}/index{index}/{name}") for name in ("type", "level", "size"))
        if kind.strip() != b"Instruction" and (kibibytes := re.fullmatch(rb"([1-9]\d*)K\s*", size)):
            sizes[level.strip()] = int(kibibytes[1]) << 10
    l2 = sizes.get(b"2", Caches.l2)
    l3 = min(Caches.l3, sizes[b"3"] // CORES_TO_AN_L3) if b"3" in sizes else Caches.l3
    return Caches(sizes.get(b"1", Caches.l1), l2, max(2 * l2, l3))


def machine_memory() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def allocate(nbytes: int) -> np.ndarray:
    """Zeroed, aligned bytes. Large blocks ask for huge pages, which spare the TLB and fill the caches evenly."""
    huge = nbytes >= HUGE_PAGE // 2 and hasattr(mmap, "MADV_HUGEPAGE")
    try:
        if huge:
            pages = mmap.mmap(-1, (nbytes // HUGE_PAGE + 2) * HUGE_PAGE, flags=mmap.MAP_PRIVATE)
            block = np.frombuffer(pages, np.uint8)
        else:
            block = np.zeros(nbytes + ALIGNMENT, np.uint8)
    except TimeoutError:
        raise
    except (MemoryError, OSError, OverflowError, ValueError):
        raise OutOfMemoryError(f"cannot allocate {nbytes:,} bytes") from None
    start = -block.ctypes.data % (HUGE_PAGE if huge else ALIGNMENT)
    if huge:
        with ignoring_os_errors():  # Linux can be built without them
            pages.madvise(mmap.MADV_HUGEPAGE, start, round(nbytes / HUGE_PAGE) * HUGE_PAGE)
    return block[start : start + nbytes]
