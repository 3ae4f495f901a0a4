"""A bad argument is a MinirtError, and the fitting built-in too, that names the argument and the values."""

import inspect

import numpy as np
import pytest

import minirt
from minirt import ops
from minirt.core import errors
from tests.ops.calls import POOLED, ROWS, W, X, good_arguments
from tests.ops.support import noise

FIRST = {"layout": "NCHW", "filter_layout": "HWIO"}
X_FIRST, X_INT8, W_INT8 = noise(1, 4, 6, 8), X.astype(np.int8), W.astype(np.int8)

BAD_VALUES = [
    (lambda: ops.conv2d(X[0], W), r"conv2d: x must have 4 axes \(NHWC\), got 3"),
    (lambda: ops.conv2d(X, W[0]), r"w must have 4 axes \(HWIO\), got 3"),
    (lambda: ops.conv2d(X[..., :3], W), "x has 3 channels but w expects 4"),
    (lambda: ops.conv2d(X, W, noise(3)), r"bias must have shape \(2,\), got \(3,\)"),
    (lambda: ops.conv2d(X, W, stride=0), "stride must be at least 1, got 0"),
    (lambda: ops.conv2d(X, W, dilation=(1, -1)), "dilation must be at least 1, got -1"),
    (lambda: ops.conv2d(X, W, dilation=3), r"window spans \(7, 7\), more than the padded input \(6, 8\)"),
    (lambda: ops.conv2d(X, W, padding=-1), "padding must be at least 0, got -1"),
    (lambda: ops.conv2d(X, W, stride=[1, 1, 1]), "stride needs 2 entries.* got 3"),
    (lambda: ops.conv2d(X, W, padding=[1, 1, 1, 1]), "padding needs 2 entries.* got 4"),
    (lambda: ops.conv2d(X, W, padding=[(1, 1, 1), 0]), r"padding needs 2 numbers.* got \(1, 1, 1\)"),
    (lambda: ops.conv2d(X, W, padding="full"), "padding must be one of 'valid', 'same', got 'full'"),
    (lambda: ops.conv2d(X, W, layout="HWCN"), "layout must be one of 'NHWC', 'NCHW', got 'HWCN'"),
    (lambda: ops.conv2d(X, W, filter_layout="IOHW"), "filter_layout must be one of 'HWIO', .* got 'IOHW'"),
    (lambda: ops.conv2d(X, noise(3, 3, 2, 3), groups=2), r"groups \(2\) must divide .* \(3\)"),
    (lambda: ops.depthwise_conv2d(X, noise(3, 3, 5, 1)), "x has 4 channels but w .* expects 5"),
    (lambda: ops.fused_conv2d(X, W, activation="gelu"), "activation must be one of .*'relu'.* got 'gelu'"),
    (lambda: ops.fused_conv2d(X, W, conv_scale=[1, 2, 3]), r"conv_scale.* \(2,\), got \(3,\)"),
    (
        lambda: ops.fused_conv2d(X_FIRST, W, side_input=noise(1, 4, 6, 2), **FIRST),
        r"side_input must have shape \(1, 2, 4, 6\), got \(1, 4, 6, 2\)",
    ),
    (lambda: ops.max_pool(ROWS, 2), r"x must have 3, 4 or 5 axes.* got \(2, 4\)"),
    (lambda: ops.max_pool(X, 7), r"window spans \(7, 7\), more than the padded input \(6, 8\)"),
    (lambda: ops.avg_pool(X, 2, layout="NCW"), "layout must be one of 'NHWC', 'NCHW', got 'NCW'"),
    (
        lambda: ops.max_pool_grad(X_FIRST, POOLED, 2, layout="NCHW"),
        r"grad_output must have shape \(1, 4, 3, 4\), got \(1, 3, 4, 4\)",
    ),
    (lambda: ops.avg_pool_grad(X.shape, X, 2), r"grad_output must have shape \(1, 3, 4, 4\), got \(1, 6, 8, 4\)"),
    (lambda: ops.max_unpool(POOLED, np.full(POOLED.shape, 48), (6, 8)), r"indices holds .* \(6, 8\)"),
    (lambda: ops.add(ROWS, ROWS, X[0, 0]), r"tensor 0 \(2, 4\).* tensor 2 \(8, 4\) do not broadcast"),
    (lambda: ops.matmul(ROWS, ROWS), "4 columns but b .* has 2 rows"),
    (lambda: ops.fully_connected(ROWS, ROWS.T), r"w \(4, 2\) expects 2 inputs .* x \(2, 4\)"),
    (lambda: ops.softmax(ROWS, 2), r"axis 2 is out of range for shape \(2, 4\)"),
    (lambda: ops.mean(ROWS, (1, -1)), "twice"),
    (lambda: ops.reshape(ROWS, (3, -1)), r"cannot reshape \(2, 4\).* \(3, -1\)"),
    (lambda: ops.split(ROWS, 3, 1), "3 equal parts, but axis 1 has size 4"),
    (lambda: ops.pad(ROWS, (1, 2)), r"padding needs a \(before, after\) pair.* got \(1, 2\)"),
    (lambda: ops.gather(ROWS, [0, 2]), "ind.* out of range"),
    (lambda: ops.div(np.int32([1]), 0), "division by zero"),
    (lambda: ops.space_to_depth(X, 4), r"block_size \(4\) must divide the image \(6 x 8\)"),
]
BAD_TYPES = [
    (lambda: ops.conv2d(X.astype(np.int32), W.astype(np.int32)), "float32.* got int32"),
    (lambda: ops.conv2d(X.astype(np.complex64), W), "x: dtype complex64 is not supported.* float32"),
    (lambda: ops.conv2d(X, W.astype(np.float64)), "w is float64 but x is float32"),
    (lambda: ops.conv2d(X, None), "w must be a tensor.* got None"),
    (lambda: ops.conv2d(X, W, stride=2.0), "stride must be an integer, got 2.0"),
    (lambda: ops.fused_conv2d(X_INT8, W_INT8, np.int32([1, 2])), "bias is int32 but .* float32"),
    (lambda: ops.fully_connected(ROWS, ROWS.astype(np.int8)), "int8 w needs a scale"),
    (lambda: ops.add(ROWS, ROWS.astype(np.float16)), "tensor 1 is float16 but tensor 0 is float32"),
    (lambda: (ops.add(ROWS, ROWS), ops.add(ROWS, ROWS, None)), "tensor 2 .* None"),
    (lambda: ops.gather(ROWS, [0.0]), "indices .*float32"),
]


@pytest.mark.parametrize(
    "built_in, call, message",
    [(ValueError, *case) for case in BAD_VALUES] + [(TypeError, *case) for case in BAD_TYPES],
)
def test_the_error_names_the_argument_and_the_values(built_in, call, message):
    with pytest.raises(built_in, match=message) as caught:
        call()
    assert isinstance(caught.value, minirt.MinirtError)


def test_an_absurd_size_is_refused_before_any_work():
    with pytest.raises(MemoryError, match=r"padding=.* bytes"):
        ops.conv2d(X, W, padding=10**9)


def test_every_error_is_also_a_built_in_one():
    for _, kind in inspect.getmembers(errors, lambda x: inspect.isclass(x) and x.__module__ == errors.__name__):
        built_ins = [base for base in kind.__mro__[:-3] if base.__module__ == "builtins"]
        assert issubclass(kind, minirt.MinirtError)
        assert built_ins or kind is minirt.MinirtError


ODD = [
    *(None, "same", b"x", object(), {}, lambda: 0, 1j, True, 0, -1, 1.5, float("nan"), float("inf"), 1e300),
    *(2**31 - 1, 2**63, -(10**30), 10**400, [], [[]], [None, "x"], [[1], [1, 2]], [1] * 70, range(10**15)),
    *([2**31 - 1] * 4, np.array(["x"]), np.zeros((0, 2)), np.ones((2, 2), int), np.float32(2), minirt.Tensor([1, 2])),
]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ops.__all__)
def test_no_other_exception_escapes(name):
    """Each parameter in turn gets each odd value. Some of those are fine, and the rest must be refused properly."""
    function, good = good_arguments(name)
    function(**good)
    escaped = []
    for key in inspect.signature(function).parameters:
        for position, value in enumerate(ODD):
            try:
                function(**good | {key: value})
            except minirt.MinirtError:
                pass
            except Exception as error:
                escaped.append(f"{key}=ODD[{position}]: {error!r:.100}")
    assert not escaped
