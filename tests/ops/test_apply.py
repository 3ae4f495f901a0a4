"""What all eager functions share: the plan cache, Python operands, odd arrays and `kernel=`."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import minirt
from minirt import Tensor, eager, ops
from minirt.opdefs.base import OPS
from tests.ops.calls import good_arguments
from tests.ops.support import check, convolve, laid_out, noise


@pytest.fixture
def plans(monkeypatch):
    """The graphs that are planned during a test."""
    graphs, make_plan = [], eager.make_plan
    monkeypatch.setattr(eager, "make_plan", lambda graph, *rest: graphs.append(graph) or make_plan(graph, *rest))
    return graphs


def test_new_contents_and_new_scalars_need_no_new_plan(plans):
    x, w = noise(1, 3, 11, 2), noise(1, 1, 2, 3)
    for scale in (2.0, 3, -0.5):
        w *= 2
        check(ops.mul(ops.conv2d(Tensor(x), w, stride=[1, 1]), scale), convolve(x, w) * scale)
    assert len(plans) == 2


def test_the_cache_is_bounded(plans, monkeypatch):
    monkeypatch.setattr(eager._plans, "_capacity", 2)
    for size in (101, 102, 103, 101):
        ops.neg(noise(size))
    assert len(plans) == 4


def test_settings_that_are_equal_in_python_are_not_confused():
    x = noise(1, 4, 4, 1)
    ops.max_pool(x, 1)
    for window in (1.0, True, np.float64(1), np.int64(1).tobytes()):
        with pytest.raises(minirt.MinirtError, match="window must be an integer"):
            ops.max_pool(x, window)
    for zero in (0.0, -0.0):
        assert np.signbit(ops.pad(x, 1, value=zero).numpy()[0, 0, 0, 0]) == np.signbit(zero)


def test_a_list_that_changes_between_calls():
    shape = [2, 3]
    assert ops.reshape(noise(6), shape).shape == (2, 3)
    shape.reverse()
    assert ops.reshape(noise(6), shape).shape == (3, 2)


def test_nan_is_a_setting_like_any_other(plans):
    for _ in range(2):
        assert np.isnan(ops.pad(noise(13), 1, value=float("nan")).numpy()[0])
    assert len(plans) == 1


def test_any_array_gives_the_same_answer():
    x, w = noise(2, 4, 4, 3), noise(2, 2, 3, 5)
    unaligned = np.frombuffer(b"\0" + x.tobytes(), np.float32, offset=1).reshape(x.shape)
    backwards = x[:, ::-1].copy()[:, ::-1]
    for given in (np.asfortranarray(x), backwards, unaligned, x.astype(">f4"), x.tolist(), Tensor(backwards)):
        np.testing.assert_array_equal(ops.conv2d(given, w), ops.conv2d(x, w), strict=True)


def test_python_data_takes_the_tensors_type():
    check(ops.mul(np.ones(1), 0.1), [0.1], np.float64)
    check(ops.mul(np.ones(1, np.float32), np.sqrt(4.0)), [2])
    check(ops.mul(np.ones(1, np.float32), 10**30), [1e30])
    check(ops.add([1, 2], np.uint8([3])), [4, 5], np.uint8)
    check(ops.add(1, [0.5]), [1.5])
    check(ops.add(1, 2), 3, np.int64)


@pytest.mark.parametrize("dtype, number", [("int32", 0.5), ("int8", 200), ("uint8", -1), ("float16", 1e5)])
def test_a_scalar_that_the_type_cannot_hold(dtype, number):
    with pytest.raises(minirt.MinirtError, match=f"b is {number}, which .*{dtype}"):
        ops.mul(np.ones(1, dtype), number)


@pytest.mark.parametrize("kernel", ["direct", "winograd", "reference"])
def test_a_chosen_kernel_sees_the_weights_of_each_call(kernel):
    x, w, bias = noise(1, 6, 7, 4), noise(3, 3, 4, 5), noise(5)
    for changed in (w, bias, x):
        y = ops.conv2d(laid_out(x, True), w, bias, layout="NCHW", filter_layout="HWIO", kernel=kernel)
        check(y, laid_out(convolve(x, w, bias), True), slack=5)
        changed += 1


def test_winograd_keeps_the_plan_for_weights_that_it_has_seen(plans):
    x, w = noise(1, 5, 9, 2), noise(3, 3, 2, 2)
    ops.conv2d(x, w, kernel="winograd")
    plans.clear()
    check(ops.conv2d(x, w.copy(), kernel="winograd"), convolve(x, w), slack=5)
    assert not plans


@pytest.mark.parametrize(
    "kernel, complaint", [("fastest", "no kernel labelled 'fastest'"), ("copy", "'copy'"), ("winograd", "3x3 window")]
)
def test_an_unknown_or_refusing_kernel_lists_what_is_registered(kernel, complaint):
    with pytest.raises(minirt.MinirtError, match=f"(?s){complaint}.*reference"):
        ops.conv2d(noise(1, 2, 4, 4), noise(3, 2, 2, 2), layout="NCHW", kernel=kernel)


def test_threads_call_side_by_side():
    def work(size):
        x = noise(size % 7 + 1, 33, seed=size)
        return np.array_equal(ops.relu(x), np.maximum(x, 0))

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(work, range(200)))


def test_a_list_of_arrays_keeps_their_dtype():
    pixels = np.ones(3, np.uint8)
    assert Tensor([np.ones(3)]).dtype == np.float64
    with pytest.raises(minirt.MinirtError, match="uint8"):
        ops.add(np.ones(3, np.float32), [pixels])
    with pytest.raises(minirt.MinirtError, match="scale the pixels"):
        minirt.trace(lambda x: ops.relu(x), np.ones((1, 3), np.float32))([pixels])


def test_a_cached_call_does_not_follow_a_list_that_changes_later():
    x, w = np.random.default_rng(0).random((2, 3, 3, 5, 5), np.float32)
    padding = [[2, 0], [2, 0]]
    ops.conv2d(x, w, padding=padding, kernel="winograd")
    padding[0] = [0, 2]
    fast, plain = (ops.conv2d(x, -w, padding=[[2, 0], [2, 0]], kernel=k).numpy() for k in ("winograd", "reference"))
    np.testing.assert_allclose(fast, plain, atol=1e-3)


@pytest.mark.parametrize(
    "numbers, mean",
    [([1_700_000_000 * 10**9] * 6, 1_700_000_000 * 10**9), ([2**53 + 1] * 2, 2**53 + 1), ([-3, -4], -3)],
)
def test_the_mean_of_integers_is_exact(numbers, mean):
    assert ops.mean(np.array(numbers, np.int64)).numpy().item() == mean


@pytest.mark.parametrize("name", ["sub", "conv1d", "max_pool"])
@pytest.mark.parametrize("keyword", ["strides", "builder", "kind", "axes"])
def test_an_unknown_keyword_is_refused_under_the_functions_own_name(name, keyword):
    function, good = good_arguments(name)
    with pytest.raises(TypeError, match=f"^{name}: got an unexpected keyword argument '{keyword}'"):
        function(**good, **{keyword: 1})


def test_every_function_and_op_has_its_own_name_and_pickles_by_it():
    functions = {name: getattr(ops, name) for name in ops.__all__}
    own_ops = {name: kind for name, kind in OPS.items() if kind.__module__.startswith("minirt.opdefs")}
    for name, thing in (functions | own_ops).items():
        assert thing.__name__ == name and pickle.loads(pickle.dumps(thing)) is thing
