"""A Tensor's operators and the newer functions against NumPy, both eager and traced."""

import ctypes
import math
import operator

import numpy as np
import pytest

import minirt
from minirt import Tensor, ops
from minirt.core import dlpack
from tests.ops.support import noise

X = noise(3, 4, 5)
BYTES = np.uint8([[200, 0, 255], [3, 200, 7]])


def check(function, expected, x=X):
    for got in (function(Tensor(x)).numpy(), minirt.trace(function, x)(x)):
        assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
        np.testing.assert_allclose(got, expected, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("name", ["eq", "ne", "lt", "le", "gt", "ge"])
@pytest.mark.parametrize("other", [200, 300, -1, 6.5, 2**40, [3, 0, 255], BYTES.astype(np.int64), np.float32(3)])
def test_comparisons_are_elementwise_across_types(name, other):
    compare = getattr(operator, name)
    check(lambda x: compare(x, other), compare(BYTES, other), BYTES)
    check(lambda x: compare(other, x), compare(other, BYTES), BYTES)


def test_numpy_can_reduce_a_comparison():
    matches = Tensor([1, 2, 3, 4]) == np.int32([1, 2, 0, 4])
    assert (np.mean(matches), np.sum(matches), np.all(matches)) == (0.75, 3, False)


@pytest.mark.parametrize("compare", [operator.eq, operator.ne, operator.lt])
@pytest.mark.parametrize("values", [[1.0, 2], [math.nan, 1], []])
def test_only_a_comparison_of_one_element_has_a_truth(compare, values):
    x = Tensor(values)
    for other in (x, Tensor(values), 1):
        with pytest.raises(ValueError, match="one element"):
            bool(compare(x, other))
    with pytest.raises(ValueError, match="do not broadcast"):
        compare(x, Tensor([1.0, 2, 3]))
    for number in (1.0, math.nan):
        single = Tensor([number])
        assert bool(compare(single, single)) == bool(compare(single.numpy(), single.numpy()))


def test_a_tensor_works_in_dicts_and_beside_what_is_no_number():
    a, twin = Tensor([1.0, 2]), Tensor([1.0, 2])
    assert a in [None, "a", {}, a] and a not in [None, "a"]
    assert {a: 1, twin: 2}[a] == 1 and 2 in a and 3 not in a


@pytest.mark.parametrize("condition", [lambda a, b: a == 0, operator.eq, operator.ne, lambda a, b: a == a])
def test_a_traced_comparison_has_no_truth(condition):
    with pytest.raises(minirt.MinirtError, match="no contents"):
        minirt.trace(lambda a, b: a if condition(a, b) else b, X, X)


def test_division_is_true_division():
    check(lambda x: x / 255, BYTES / np.float32(255), BYTES)
    check(lambda x: 3 / (x + 2), np.float32(3) / (BYTES + 2), BYTES)
    check(lambda x: x / np.full(3, 4.0), BYTES / 4.0, BYTES)
    assert ops.div(BYTES, 255).numpy().tolist() == [[0, 0, 1], [0, 0, 0]]


@pytest.mark.parametrize(
    "key", [1, -1, (0, 1, 2), (..., 0), (None, 1, slice(None, None, -2)), (slice(1, 9), ..., None), (), np.int64(2)]
)
def test_indexing(key):
    check(lambda x: x[key], np.asarray(X[key]))


@pytest.mark.parametrize(
    ("key", "error"),
    [(3, IndexError), ((0, 0, 0, 0), IndexError), ([0], TypeError), (X > 0, TypeError), (0.5, TypeError)],
)
def test_wrong_indices(key, error):
    with pytest.raises(error) as caught:
        Tensor(X)[key]
    assert isinstance(caught.value, minirt.MinirtError)


def test_the_small_members():
    x = Tensor(X)
    assert (len(x), x.ndim, x[1, 2, 3].item(), [row.shape for row in x]) == (3, 3, X[1, 2, 3], [(4, 5)] * 3)
    check(lambda x: x.reshape(-1, 6) ** 2 + 2 ** x.reshape((10, 6)), (X**2 + 2**X).reshape(10, 6))


def test_the_functions():
    check(lambda x: ops.cast(x * 9, "int32"), (X * 9).astype(np.int32))
    check(lambda x: ops.where(x > 0, x, 0.5), np.where(X > 0, X, 0.5))
    check(lambda x: ops.clip(x, -0.5, 0.25) + ops.clip(x, high=0), X.clip(-0.5, 0.25) + np.minimum(X, 0))
    check(lambda x: ops.leaky_relu(x, 0.2), np.maximum(X, 0.2 * X))
    check(ops.swish, X / (1 + np.exp(-X)))
    check(ops.gelu, X * (1 + np.vectorize(math.erf, "f")(X / math.sqrt(2))) / 2)
    check(lambda x: ops.reduce_sum(x, 0, dtype="int32"), BYTES.sum(0, np.int32), BYTES)
    check(lambda x: ops.mean(x > 5, 1, dtype="float32"), (BYTES > 5).mean(1, np.float32), BYTES)


@pytest.mark.parametrize("axis", [None, 0, -1])
@pytest.mark.parametrize("keepdims", [False, True])
def test_argmax(axis, keepdims):
    check(lambda x: ops.argmax(x, axis, keepdims=keepdims), np.asarray(X.argmax(axis, keepdims=keepdims)))


def test_a_deep_product_of_equal_terms_hardly_drifts():
    for rows in (1, 7):
        y = ops.matmul(np.full((rows, 25_000), 0.1, np.float32), np.full((25_000, 70), 0.7, np.float32))
        np.testing.assert_allclose(y.numpy(), 1750, rtol=2e-5)


@pytest.mark.parametrize("copy", [None, True])
def test_dlpack_says_when_it_has_copied(copy):
    capsule = Tensor(X).__dlpack__(max_version=(1, 0), copy=copy)
    header = dlpack.header_of(capsule)
    flags = ctypes.c_uint64.from_address(ctypes.addressof(header) - 8).value
    assert (flags, header.data == X.ctypes.data) == ((2, False) if copy else (0, True))


def test_dlpack_gives_an_empty_tensor_no_address():
    capsule = Tensor(X[:0]).__dlpack__()
    assert dlpack.header_of(capsule).data is None and np.from_dlpack(Tensor(X[:0])).shape == (0, 4, 5)


HABITS = {
    "abs": abs,
    "T": lambda x: x.T,
    "astype": lambda x: x.astype(np.float64),
    "sum": lambda x: x.sum(),
    "sum of rows": lambda x: x.sum(-1, keepdims=True),
    "mean": lambda x: x.mean(axis=(0, 1)),
    "max": lambda x: x.max(0),
    "argmax": lambda x: x.argmax(1),
    "flat argmax": lambda x: x.argmax(),
    "numpy's sum": lambda x: np.sum(x, axis=0),
    "masks": lambda x: ((x > 0) & ~(x > 100)) | (x < -1),
    "count": lambda x: (x > 0).sum(),
    "share": lambda x: (x > 0).mean(),
    "any": lambda x: (x > 0).max(1),
}


@pytest.mark.parametrize("x", [X, BYTES], ids=["floats", "bytes"])
@pytest.mark.parametrize("habit", HABITS)
def test_numpy_habits_carry_over(habit, x):
    check(HABITS[habit], np.asarray(HABITS[habit](x)), x)


def test_bitwise_operators_and_tolist():
    check(lambda x: (~x & 0x0F) | (128 & x), (~BYTES & 0x0F) | (128 & BYTES), BYTES)
    assert Tensor(BYTES).tolist() == BYTES.tolist()
    with pytest.raises(TypeError):
        Tensor(X) & Tensor(X)


def test_stack_top_k_and_hard_sigmoid():
    check(lambda x: ops.stack([x, -x], -1), np.stack([X, -X], -1))
    check(lambda x: ops.top_k(x, 2)[0], np.sort(X)[..., :-3:-1])
    check(lambda x: ops.top_k(x, 1, 0, largest=False)[1], X.argmin(0)[None])
    check(lambda x: ops.hard_sigmoid(x * 3), np.clip(X * 3 + 3, 0, 6) / 6)
    with pytest.raises(ValueError, match="one shape"):
        ops.stack([X, X.T])


@pytest.mark.parametrize(("layout", "axis"), [(None, 2), ("NCW", 1)])
def test_batch_norm(layout, axis):
    vectors = np.abs(noise(4, X.shape[axis]))
    mean, variance, scale, bias = vectors.reshape(4, -1, *[1] * (2 - axis))
    expected = (X - mean) / np.sqrt(variance + np.float32(0.01)) * scale + bias
    check(lambda x: ops.batch_norm(x, *vectors, epsilon=0.01, layout=layout), expected)


def test_non_max_suppression():
    boxes = np.float32([[0, 0, 2, 2], [0, 0, 2, 2.2], [5, 5, 6, 6], [8, 8, 9, 9]])
    scores = np.float32([0.8, 0.9, 0.95, 0.1])
    assert ops.non_max_suppression(boxes, scores).tolist() == [2, 1, 3]
    assert ops.non_max_suppression(boxes, scores, 0.95, score_threshold=0.5).tolist() == [2, 1, 0]
    assert ops.non_max_suppression(boxes, scores, max_boxes=1).tolist() == [2]
    assert ops.non_max_suppression(boxes[:0], scores[:0]).tolist() == []
    with pytest.raises(ValueError, match="count, 4"):
        ops.non_max_suppression(boxes.T[:3], scores)
