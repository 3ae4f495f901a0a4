"""How many threads to use."""

import math
import operator
import os
from collections.abc import Iterator
from typing import Any

from minirt.core.errors import DTypeError, InputError, ignoring_os_errors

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


def thread_count(threads: Any) -> int:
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
