"""The functions of minirt.ops on tensors that are on a GPU."""

import numpy as np
import pytest

import minirt
from minirt import Tensor, ops, recording
from minirt.core.dtypes import FLOATS, NUMBERS, as_dtype
from minirt.core.limits import UNLIMITED
from minirt.dispatch.registry import REFERENCE, select_kernel
from minirt.graph.builder import Builder
from minirt.graph.ir import Value
from tests.backends.cuda.compiling import compiled_together
from tests.closeness import assert_close
from tests.ops.calls import good_arguments
from tests.ops.support import TOLERANCES, laid_out, noise

pytestmark = pytest.mark.filterwarnings("error:no cuda kernel")
NATIVE = [name for name in ops.__all__ if name != "top_k"]  # which a GPU hands to the CPU


def call_with(name, convert):
    """Call an op with its good arguments, of which the float arrays are converted."""
    function, arguments = good_arguments(name)

    def converted(argument):
        if isinstance(argument, list) and isinstance(argument[0], np.ndarray):
            return list(map(converted, argument))
        return convert(argument) if isinstance(argument, np.ndarray) and argument.dtype.kind == "f" else argument

    results = function(**{key: converted(argument) for key, argument in arguments.items()})
    return results if isinstance(results, tuple | list) else (results,)


@pytest.mark.parametrize("name", NATIVE)
def test_no_eager_op_lacks_a_kernel(name, monkeypatch):
    """For every dtype that the op takes. It asks only the registry, so it needs no GPU."""
    taken, builders = [], []
    monkeypatch.setattr(recording, "Builder", lambda limits: builders.append(Builder()) or builders[-1])
    for dtype in map(as_dtype, NUMBERS):
        trace = recording.Recording("cuda:0", UNLIMITED)
        try:
            call_with(name, lambda x: recording.TracedTensor(trace, "x", Value(x.shape, dtype)))  # noqa: B023
        except minirt.MinirtError:
            continue
        taken.append(dtype.name)
        nodes = builders[-1].nodes
        assert nodes
        on_the_cpu = [node.op.name for node in nodes if select_kernel(node, "cuda").label == REFERENCE]
        # Their sum can exceed 64 bits, and only the reference keeps it exact.
        is_wide_mean = name in ("mean", "global_avg_pool") and dtype.name in ("int64", "uint64")
        assert on_the_cpu == (["ReduceMean"] if is_wide_mean else []), dtype
    assert set(FLOATS) <= set(taken)


def agree(device, calls):
    """Each call is a function of `put`, which makes an operand of an array."""
    on_gpu = [lambda call=call: call(lambda x: Tensor(x, device=device)) for call in calls]
    for call, results in zip(calls, compiled_together(device, on_gpu), strict=True):
        expected = call(Tensor)
        pairs = zip(results, expected, strict=True) if isinstance(results, tuple | list) else [(results, expected)]
        for got, wanted in pairs:
            assert got.device == device
            steps = int(wanted.dtype == np.int8)
            assert_close(got.numpy(), wanted.numpy(), 3 * TOLERANCES.get(wanted.dtype.name, 0), steps)


def test_every_op_agrees_with_the_cpu(device):
    agree(device, [lambda put, name=name: call_with(name, put) for name in NATIVE])


def test_windowed_ops_take_both_layouts_in_every_float_type(device):
    calls = []
    for dtype in ("float16", "float32", "float64"):
        for layout in ("NHWC", "NCHW"):
            x, w = laid_out(noise(2, 9, 8, 12, dtype=dtype), layout == "NCHW"), noise(3, 3, 12, 2, dtype=dtype)
            options = {"padding": "same", "stride": 2, "layout": layout}
            calls += [
                lambda put, x=x, w=w, o=options: ops.conv2d(put(x), put(w), filter_layout="HWIO", **o),
                lambda put, x=x, w=w, o=options: ops.depthwise_conv2d(put(x), put(w), **o),
                lambda put, x=x, o=options: ops.max_pool(put(x), 3, **o),
                lambda put, x=x, o=options: ops.avg_pool(put(x), 3, **o),
            ]
    agree(device, calls)


def test_labels_int8_and_hundreds_of_inputs(device):
    x, w = noise(1, 8, 8, 4), noise(3, 3, 4, 4)
    x8, w8, side = (noise(*shape, dtype=np.int8) for shape in ((1, 6, 6, 8), (3, 3, 8, 4), (1, 4, 4, 4)))
    parts = [noise(2, 4, seed=seed) for seed in range(300)]
    calls = [
        lambda put: ops.conv2d(put(x), put(w), kernel="winograd"),
        lambda put: ops.conv2d(put(x), put(w), kernel="reference"),
        lambda put: ops.depthwise_conv2d(put(x), put(w), kernel="grouped_convolution"),
        lambda put: ops.fused_conv2d(put(x8), put(w8), conv_scale=1e-3, side_input=put(side), side_scale=0.5),
        lambda put: ops.concat(list(map(put, parts)), axis=1),
        lambda put: ops.add(*map(put, parts)),
    ]
    agree(device, calls)


def test_arrays_and_numbers_go_where_the_tensor_is(device):
    x = Tensor([1.0, 2.0], device=device)
    y = np.float32([3, 4]) * x * 2 * [1, -1]
    assert (y.device, y.dtype) == (device, np.float32)
    np.testing.assert_array_equal(y.numpy(), [6, -16])
    assert ops.mul(Tensor(np.zeros((0, 2), np.float32), device=device), x).numpy().shape == (0, 2)


def test_weights_may_change_between_calls(device):
    x, w = Tensor(np.ones((1, 2), np.float32), device=device), np.ones((1, 2), np.float32)
    first = x * w
    w *= 3
    np.testing.assert_array_equal([first.numpy(), (x * w).numpy()], [[[1, 1]], [[3, 3]]])


BAD_CONTENTS = {
    "out of range for an axis of size 3": lambda put, n: ops.gather(
        put(noise(3, 2)), put(np.int64([0, 2 + n * 2**32]))
    ),
    "integer division by zero": lambda put, n: ops.div(put(np.int32([4, 6])), put(np.int32([2, 1 - n]))),
    "out of range for an image": lambda put, n: ops.max_unpool(
        put(noise(1, 1, 1, 1)), put(np.full((1, 1, 1, 1), -n)), 2
    ),
    "lengths must be from 0 to 2": lambda put, n: ops.lstm(
        put(noise(2, 1, 4)), noise(1, 8, 4), noise(1, 8, 2), lengths=put(np.int32([2 + n]))
    ),
}


def test_bad_contents_are_errors_and_leave_no_trace(device):
    def put(x):
        return Tensor(x, device=device)

    agree(device, [lambda put, call=call: call(put, 0) for call in BAD_CONTENTS.values()])
    for message, call in BAD_CONTENTS.items():
        with pytest.raises(minirt.MinirtError, match=message):
            call(put, 1)
        call(put, 0)
