"""How many threads to use."""

import math
import operator
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from minirt.core.errors import DTypeError, InputError

MEMBERSHIPS = Path("/proc/self/cgroup")
CGROUPS = Path("/sys/fs/cgroup")
# The CPU time that a group may use in each period, in cgroup versions 2 and 1. The key names the hierarchy.
QUOTA_FILES = {"": ("cpu.max",), "cpu": ("cpu.cfs_quota_us", "cpu.cfs_period_us")}


def usable_cores() -> int:
    """What affinity and the cgroup quotas allow."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min([cores, *quotas()])


def quota_files() -> Iterator[list[Path]]:
    """Of this process's group and of each above it. A container sees its own group as the root."""
    try:
        lines = MEMBERSHIPS.read_text(errors="replace").splitlines()
    except OSError:
        return
    for _, controllers, group in (line.split(":", 2) for line in lines):
        for hierarchy in QUOTA_FILES.keys() & controllers.split(","):
            own = Path(group.lstrip("/"))
            for folder in (own, *own.parents):
                yield [CGROUPS / hierarchy / folder / name for name in QUOTA_FILES[hierarchy]]


def quotas() -> Iterator[int]:
    """In cores, rounded up."""
    for paths in quota_files():
        try:
            quota, period = map(int, b" ".join(path.read_bytes() for path in paths).split())
        except (OSError, ValueError):  # no such cgroup, or a quota of "max"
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
