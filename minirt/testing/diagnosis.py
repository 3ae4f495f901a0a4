"""Names the cause of a wrong result, by clearing one kind of poisoned memory at a time and seeing what changes."""

from collections.abc import Sequence

import numpy as np

from minirt.testing.compare import WrongResults
from minirt.testing.guarded import NAN_BYTE, GuardedPlan


class NeverWritten(WrongResults):
    """A part of the output keeps what the memory held before."""


class ReadTooEarly(WrongResults):
    """The results depend on what the output, a temporary or the scratch held before."""


class StrayRead(WrongResults):
    """The results depend on what lies around the inputs."""


def element_bytes(array: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).reshape(array.size, array.itemsize)


def diagnosed(plan: GuardedPlan, poisoned: Sequence[np.ndarray], finding: AssertionError) -> AssertionError:
    """`poisoned` is what the kernel gave with NaN in all unused memory."""

    def changed(results: Sequence[np.ndarray]) -> bool:
        return [y.tobytes() for y in results] != [y.tobytes() for y in poisoned]

    if changed(plan.run(1, seed=0)) or changed(plan.run(1, seed=0)):
        return WrongResults(f"its results differ from run to run, as with a race or a missing barrier. So {finding}")
    cleared = plan.run(1, seed=0, cleared="outputs")
    for before, after in zip(poisoned, cleared, strict=True):
        untouched = (element_bytes(before) == NAN_BYTE).all(1) & (element_bytes(after) == 0).all(1)
        if untouched.any():
            place = tuple(map(int, np.unravel_index(untouched.argmax(), before.shape)))
            return NeverWritten(f"it never writes {untouched.sum()} of {before.size} outputs, the first at {place}")
    if changed(cleared):
        return ReadTooEarly(f"it reads the output before it has written it, as `+=` does. So {finding}")
    for memory, name in (("temporaries", "a temporary"), ("scratch", "its scratch")):
        if changed(plan.run(1, seed=0, cleared=memory)):
            return ReadTooEarly(f"it reads {name} before it has written it. So {finding}")
    if changed(plan.run(1, seed=0, cleared="surroundings")):
        return StrayRead(f"it reads outside an input. So {finding}")
    return finding
