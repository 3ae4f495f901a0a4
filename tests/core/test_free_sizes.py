"""Whatever code does with a free size, a replay gives what running the code would."""

import functools
import math

import numpy as np
import pytest

from minirt.core.free_sizes import Trace, fixed, larger, memoized, per_shape
from minirt.core.strides import picked

# And how many traces the sizes from 2 to 13 leave.
FUNCTIONS = {
    "arithmetic": (lambda n: [(n + 2 - 3) // 2 + 1, 7 - n, n % 3, n / 4, -n * n, divmod(n, 5), abs(5 - n)], 1),
    "a branch": (lambda n: "odd" if n % 2 else n, 2),
    "max": (lambda n: max(n, 8), 2),
    "larger": (lambda n: larger(n, 8), 1),
    "per_shape": (lambda n: per_shape(math.gcd)(n, 12) + 1, 1),
    "a per_shape test": (lambda n: per_shape(lambda size: size > 4)(n), 2),
    "a table": (lambda n: per_shape(np.arange)(n).shape, 1),
    "a table's elements": (lambda n: list(per_shape(np.arange)(n).tolist()), 12),
    "structures": (lambda n: {"a": (n, [slice(n)]), "b": 1}, 1),
    "memoized": (lambda n: memoized(abs)(n), 1),
    "range": (lambda n: sum(range(n)), 12),
    "a set": (lambda n: len({n, 5}), 12),
    "a dict": (lambda n: {5: "five"}.get(n), 12),
    "numpy": (lambda n: [np.zeros(n).size, (np.float32([1]) * n).dtype, np.array([n, 1]).tolist()], 12),
    "a NumPy number": (lambda n: (np.int64(3) * n, n * np.int64(3), bool(n < np.int64(5))), 12),
    "fixed": (lambda n: fixed((n // 4, 1)), 4),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_replay_agrees_with_the_code(name):
    (function, traces), root, recorded = FUNCTIONS[name], Trace(), []

    def counted(n):
        recorded.append(1)
        return function(n)

    for size in (*range(2, 14), *range(13, 1, -1)):
        assert root.bind("key", counted, *root.inputs([size])) == function(size)
    assert len(recorded) == traces


def test_a_partial_holds_a_size_and_a_closure_fails_loudly():
    root = Trace()
    for size in (3, 4):
        assert root.bind("partial", lambda n: functools.partial(pow, n), *root.inputs([size]))(2) == size**2
    with pytest.raises(RuntimeError, match="after its trace had ended"):
        root.bind("closure", lambda n: lambda: n + 1, *root.inputs([3]))()


def test_picked_is_pythons_slicing():
    ends = (None, -7, -3, -1, 0, 1, 3, 7)
    for size in range(5):
        for cut in (slice(start, stop, step) for start in ends for stop in ends for step in (None, 2, -1, -3)):
            first, count, step = picked(size, cut)
            assert [first + index * step for index in range(count)] == list(range(size)[cut])
