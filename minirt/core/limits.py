"""Bounds on what a model may ask for. Each is checked before the memory or the time is spent."""

import math
import operator
import sys
from collections.abc import Mapping

from minirt.core.dtypes import Shape
from minirt.core.errors import DTypeError, InputError, ModelError, OutOfMemoryError, UnsupportedError
from minirt.core.immutable import Record
from minirt.core.system import machine_memory

MOST_AXES = 64  # NumPy's limit
MOST_RANK = MOST_AXES // 2  # tiling doubles the rank on its way
# Of sizes, axes or pads. Only a split into that many parts comes near it, and some checks take its square in time.
LONGEST_LIST = 10_000


class Limits(Record):
    """The fields are the keys of `load`'s `limits`, and so are public."""

    model_bytes: int = 2 << 30  # the file, its external data, and what its tensors unpack to
    rank: int = 16
    nodes: int = 100_000
    memory_bytes: int = 8 << 30  # of one plan
    plan_cache_bytes: int = 64 << 20  # of the plans that are kept for shapes that may come again

    @classmethod
    def of(cls, changes: object) -> "Limits":
        names = list(cls._defaults)
        if not isinstance(changes, Mapping | None):
            raise DTypeError(f"limits must be a dict with some of the keys {', '.join(names)}, got {changes!r}")
        chosen = {}
        for name, value in (changes or {}).items():
            if name not in names:
                raise InputError(f"there is no limit named {name!r}; the limits are {', '.join(names)}")
            try:
                chosen[name] = operator.index(value)
            except TypeError:
                raise DTypeError(f"the limit {name!r} must be an integer, got {value!r}") from None
            most = MOST_RANK if name == "rank" else sys.maxsize
            if not 1 <= chosen[name] <= most:
                raise InputError(f"the limit {name!r} must be from 1 to {most:,}, got {value}")
        return cls(**chosen)

    def check(self, name: str, amount: int, cause: str) -> None:
        """`cause` completes a sentence such as "... 5 axes"."""
        if amount > getattr(self, name):
            kind = OutOfMemoryError if name == "memory_bytes" else ModelError
            count = f"{amount:,}" if amount < 2**100 else "countless"
            raise kind(f"{cause} {count} {UNITS[name]}, {self.verdict(name)}")

    def verdict(self, name: str) -> str:
        return f"and the limit is {getattr(self, name):,}; change it with limits={{{name!r}: N}} or --limit {name}=N"


UNITS = {"model_bytes": "bytes", "rank": "axes", "nodes": "nodes", "memory_bytes": "bytes"}


class HardLimits(Limits):
    """Those that no caller sets."""

    def verdict(self, name: str) -> str:
        return f"and the limit on this machine is {getattr(self, name):,}"


DEFAULT_LIMITS = Limits()
UNLIMITED = HardLimits(sys.maxsize, MOST_AXES, sys.maxsize, sys.maxsize)


def machine_limits() -> Limits:
    """For eager ops, whose arguments are the caller's own."""
    return HardLimits(sys.maxsize, MOST_AXES, sys.maxsize, machine_memory())


class Budget:
    """A limit on bytes that many small requests use up together."""

    def __init__(self, limits: Limits, name: str) -> None:
        self.limits = limits
        self.name = name
        self.spent = 0

    def require(self, nbytes: int, cause: object) -> None:
        """For memory that is given back."""
        if self.spent + nbytes > getattr(self.limits, self.name):
            self.limits.check(self.name, self.spent + nbytes, f"{cause} needs")

    def spend(self, nbytes: int, cause: object) -> None:
        self.require(nbytes, cause)
        self.spent += nbytes


def extent_of(shape: Shape) -> int:
    """The elements, were no axis empty. An empty axis does not excuse the others, for which tables are still made."""
    return math.prod(filter(None, shape))


def require_short_list(length: int, name: str) -> None:
    if length > LONGEST_LIST:
        raise UnsupportedError(f"{name} has {length:,} entries, and minirt takes up to {LONGEST_LIST:,}")
