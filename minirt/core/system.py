"""What the machine offers: cores, caches and memory. What differs between operating systems is kept here."""

import ctypes
import errno
import math
import mmap
import operator
import os
import re
import struct
import sys
from collections.abc import Callable, Iterator
from typing import SupportsIndex

import numpy as np

from minirt.core.errors import DTypeError, InputError, OutOfMemoryError, ignoring_os_errors
from minirt.core.immutable import Record

ALIGNMENT = 64  # a cache line, and the widest vector
POINTER_BYTES = np.dtype(np.intp).itemsize
HUGE_PAGE = 2 << 20
CACHE_FOLDER = "/sys/devices/system/cpu/cpu0/cache"
CORES_TO_AN_L3 = 8  # a virtual machine sees the whole L3 cache, but not the cores that it shares it with
MEMBERSHIPS = "/proc/self/cgroup"
CGROUPS = "/sys/fs/cgroup"
# The CPU time that a group may use in each period, in cgroup versions 2 and 1. The key names the hierarchy.
QUOTA_FILES = {"": ("cpu.max",), "cpu": ("cpu.cfs_quota_us", "cpu.cfs_period_us")}


CAN_FORK = hasattr(os, "fork")
CLOSED_PIPE_ERROR = errno.EINVAL if sys.platform == "win32" else errno.EPIPE


def around_forks(**handlers: Callable[[], object]) -> None:
    if CAN_FORK:
        os.register_at_fork(**handlers)


def kernel32() -> ctypes.CDLL:
    return ctypes.CDLL("kernel32")


def sysctl(name: str) -> int:
    """A number that macOS knows, or 0."""
    value = ctypes.c_uint64()
    size = ctypes.c_size_t(ctypes.sizeof(value))
    ctypes.CDLL(None).sysctlbyname(name.encode(), ctypes.byref(value), ctypes.byref(size), None, ctypes.c_size_t(0))
    return value.value


def usable_cores() -> int:
    """What affinity and the cgroup quotas allow. A Mac's efficiency cores would only hold the others up."""
    if sys.platform == "darwin":
        return sysctl("hw.perflevel0.logicalcpu") or os.cpu_count() or 1
    if sys.platform == "win32":
        masks = (ctypes.c_size_t * 2)()  # of this process, whose handle is -1, and of the system
        kernel32().GetProcessAffinityMask(ctypes.c_void_p(-1), masks, ctypes.byref(masks, 8))
        return masks[0].bit_count() or os.cpu_count() or 1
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


def linux_caches() -> dict[int, int]:
    """The bytes of data at each level."""
    sizes = {}
    for index in range(4):
        kind, level, size = (contents(f"{CACHE_FOLDER}/index{index}/{name}") for name in ("type", "level", "size"))
        if kind.strip() != b"Instruction" and (kibibytes := re.fullmatch(rb"([1-9]\d*)K\s*", size)):
            sizes[int(level)] = int(kibibytes[1]) << 10
    return sizes


def mac_caches() -> dict[int, int]:
    """Apple's own chips describe their performance cores apart, and those share an L2 cache."""
    prefix = "hw.perflevel0" if sysctl("hw.perflevel0.l2cachesize") else "hw"
    l2 = sysctl(f"{prefix}.l2cachesize") // (sysctl(f"{prefix}.cpusperl2") or 1)
    return {1: sysctl(f"{prefix}.l1dcachesize"), 2: l2, 3: sysctl(f"{prefix}.l3cachesize")}


def windows_caches() -> dict[int, int]:
    """From SYSTEM_LOGICAL_PROCESSOR_INFORMATION: the records of caches (2) that are not for instructions (1)."""
    records = ctypes.create_string_buffer(1 << 16)
    kernel32().GetLogicalProcessorInformation(records, ctypes.byref(ctypes.c_ulong(len(records))))
    fields = reversed([*struct.iter_unpack("<8xI4xB3xII4x", records)])  # so that the first core's caches count
    return {level: size for relation, level, size, kind in fields if relation == 2 and kind != 1}


def read_caches() -> Caches:
    sizes = {"darwin": mac_caches, "win32": windows_caches}.get(sys.platform, linux_caches)()
    l2 = sizes.get(2) or Caches.l2
    l3 = min(Caches.l3, sizes.get(3, 0) // CORES_TO_AN_L3 or Caches.l3)
    return Caches(sizes.get(1) or Caches.l1, l2, max(2 * l2, l3))


def machine_memory() -> int:
    if sys.platform == "win32":
        status = (ctypes.c_uint64 * 8)(64)  # MEMORYSTATUSEX, which starts with its own size
        kernel32().GlobalMemoryStatusEx(status)
        return status[1]
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def fenced_pages(nbytes: int) -> np.ndarray:
    """Whole pages, between two that cannot be read."""
    page = mmap.PAGESIZE
    pages = np.frombuffer(mmap.mmap(-1, nbytes + 2 * page, access=mmap.ACCESS_COPY), np.uint8)
    for offset in (0, page + nbytes):
        fence = ctypes.c_void_p(pages.ctypes.data + offset), ctypes.c_size_t(page)
        if sys.platform == "win32":
            kernel32().VirtualProtect(*fence, 1, ctypes.byref(ctypes.c_ulong()))  # PAGE_NOACCESS
        else:
            ctypes.CDLL(None).mprotect(*fence, 0)
    return pages[page:-page]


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


def linking_flags() -> list[str]:
    """For a library that calls Python's C API."""
    if sys.platform == "win32":
        return ["-static", os.path.join(sys.base_prefix, "python{}{}.dll".format(*sys.version_info))]
    return ["-undefined", "dynamic_lookup"] if sys.platform == "darwin" else []
