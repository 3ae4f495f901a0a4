"""Whatever code does with a free size, a replay gives what running the code would."""

import functools
import math
import pickle

import numpy as np
import pytest

from minirt.core.free_sizes import Trace, fixed, larger, memoized, per_shape
from minirt.core.strides import picked
from minirt.opdefs.base import require


def quotient_or_none(a, b):
    try:
        return a // b
    except ZeroDivisionError:
        return None


def with_growing_list(n):
    numbers, sums = [1], []
    for more in (n, 2):
        sums += [per_shape(sum)(numbers, n), per_shape(lambda nested, size: sum(nested[0]) + size)((numbers,), n)]
        numbers.append(more)
    return sums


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
    "isinstance": (lambda n: [isinstance(n, int), isinstance(n / 2, float), isinstance(n, str)], 1),
    "a method": (lambda n: (n // 4).bit_length(), 4),
    "None": (lambda n: per_shape({4: 1}.get)(n) is None, 2),
    "a string": (lambda n: per_shape(lambda size: "odd" if size % 2 else "even")(n) == "odd", 2),
    "an int or a float": (lambda n: str(type(fixed(per_shape(lambda size: 1 if size % 2 else 1.0)(n) * 0))), 2),
    "a dtype": (lambda n: per_shape(lambda size: np.zeros(1, "i" if size % 2 else "f"))(n).dtype, 2),
    "NaN": (lambda n: math.isnan(per_shape(lambda size: math.nan if size % 2 else 0.0)(n)), 2),
    "minus zero": (lambda n: math.copysign(1, (n - 7) * 0.0), 2),
    "a caught error": (lambda n: quotient_or_none(12, n % 3), 2),
    "a list that changes": (lambda n: with_growing_list(n), 1),
    "a pickle": (lambda n: pickle.loads(pickle.dumps(n // 7)), 2),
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


def recorded(function, size=3):
    root = Trace()
    return root.bind("key", function, *root.inputs([size]))


def test_a_size_that_was_kept_is_refused_by_another_trace():
    kept = []
    recorded(kept.append)
    with pytest.raises(RuntimeError, match="after its trace had ended"):
        recorded(lambda n: n + kept[0])


def test_nothing_that_a_trace_reads_can_change():
    table = np.zeros(9)
    with pytest.raises(ValueError, match="read-only"):
        recorded(lambda n: (per_shape(np.take)(table, n), table.fill(1)))
    with pytest.raises(TypeError, match="a set cannot"):
        recorded(lambda n: per_shape(set.__contains__)({3}, n))


def test_a_size_in_text_is_no_key_and_no_result_but_may_be_in_an_error():
    texts = []
    for _ in range(2):
        recorded(lambda n: texts.append(repr((n, 1))))
    assert len({*texts, "(3, 1)"}) == 3
    with pytest.raises(RuntimeError, match="text would keep"):
        recorded(lambda n: f"{n} rows")
    with pytest.raises(ValueError, match=r"^got \(3000,\) or 3,000$"):
        recorded(lambda n: require(False, f"got {(n,)} or {n:,}"), 3000)


@pytest.mark.parametrize("kind", [TimeoutError, ValueError, ZeroDivisionError])
def test_an_error_from_outside_passes_through_a_replay(kind):
    root, pending = Trace(), []

    @per_shape
    def interrupted(n):
        if pending:
            raise pending.pop()
        return n

    root.bind("key", interrupted, *root.inputs([3]))
    pending.append(kind)
    with pytest.raises(kind):
        root.bind("key", interrupted, *root.inputs([4]))
    assert root.bind("key", interrupted, *root.inputs([5])) == 5


def test_picked_is_pythons_slicing():
    ends = (None, -7, -3, -1, 0, 1, 3, 7)
    for size in range(5):
        for cut in (slice(start, stop, step) for start in ends for stop in ends for step in (None, 2, -1, -3)):
            first, count, step = picked(size, cut)
            assert [first + index * step for index in range(count)] == list(range(size)[cut])
