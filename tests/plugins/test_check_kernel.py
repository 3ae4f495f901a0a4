"""`check_kernel` on kernels that are wrong on purpose, registered as a user's are."""

import contextlib
import ctypes
import re

import numpy as np
import pytest

import minirt
from minirt.core.errors import InputError, KernelError, MinirtError
from minirt.core.immutable import replace
from minirt.dispatch.registry import add_kernel, kernels_of
from minirt.opdefs.conv import Conv
from minirt.testing import check_kernel, isolation
from tests.systems import needs_fork

RELU = minirt.kernel("Relu").dtype("float32").label("mine")
CONV = minirt.kernel("Conv").dtype("float32").label("mine")


def conv2d(x, w, bias, stride, dilation, padding, mode="constant"):
    if x.ndim != 4 or x.size == 0:
        raise NotImplementedError("needs images")
    x = np.pad(x, ((0, 0), *padding, (0, 0)), mode)
    spans = [(taps - 1) * gap + 1 for taps, gap in zip(w.shape, dilation, strict=False)]
    patches = np.lib.stride_tricks.sliding_window_view(x, spans, (1, 2))
    patches = patches[:, :: stride[0], :: stride[1], :, :: dilation[0], :: dilation[1]]
    y = np.tensordot(patches, w, ((4, 5, 3), (0, 1, 2)))
    return y if bias is None else y + bias


def cropped(y, like):
    return y[tuple(map(slice, like.shape))]


def wrong_border(x, w, bias, stride, dilation, padding):
    return conv2d(x, w, bias, stride, dilation, padding, mode="edge")


def ignored_stride(x, w, bias, stride, dilation, padding):
    return cropped(conv2d(x, w, bias, (1, 1), dilation, padding), conv2d(x, w, bias, stride, dilation, padding))


def ignored_dilation(x, w, bias, stride, dilation, padding):
    return cropped(conv2d(x, w, bias, stride, (1, 1), padding), conv2d(x, w, bias, stride, dilation, padding))


def dropped_channel_tail(x, w, bias, stride, dilation, padding):
    kept = max(8, x.shape[-1] // 8 * 8)
    return conv2d(x[..., :kept], w[..., :kept, :], bias, stride, dilation, padding)


def modified_input(x):
    x.flags.writeable = True
    return np.maximum(x, 0, out=x)


def report(op):
    with pytest.raises(AssertionError) as failure:
        check_kernel(op, label="mine")
    return str(failure.value)


def assert_reproduces(text, finding, repair):
    """The snippet fails as the report says, and passes once the kernel is repaired."""
    script = text.partition("this reproduces it:")[2]
    assert re.search(finding, text)
    with pytest.raises(AssertionError, match=finding):
        exec(script, {})
    repair()
    exec(script, {})


def test_right_kernels_pass():
    CONV.register(conv2d)
    minirt.kernel("Relu").label("mine").register(lambda x: np.maximum(x, x.dtype.type(0)))
    check_kernel("Conv", label="mine", cases=20)
    check_kernel("Relu", label="mine", cases=5)
    check_kernel("MaxPool", label="simd", cases=2)


@pytest.mark.parametrize(
    ("bug", "smallest"),
    [
        (wrong_border, r"padding=.*1.* of float32\[1, 1, 1, 1\], (constant )?float32\[1, 1, 1, 1\] ->"),
        (ignored_stride, r"stride=\((2, 1|1, 2)\), dilation=\(1, 1\)"),
        (ignored_dilation, r"stride=\(1, 1\), dilation=\((2, 1|1, 2)\)"),
        (dropped_channel_tail, r"of float32\[1, 1, 1, 9\], (constant )?float32\[1, 1, 9, 1\] ->"),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_a_wrong_convolution_is_caught_shrunk_and_reproduced(bug, smallest):
    CONV.register(bug)
    text = report("Conv")
    assert re.search(smallest, text)
    assert "inputs=[" in text
    assert_reproduces(text, "results are wrong", lambda: CONV.register(conv2d))


@pytest.mark.parametrize(
    ("bug", "finding"),
    [
        (lambda x: np.zeros_like(x), r"at \(0,\) got 0.0, expected 1.0"),
        (lambda x: np.maximum(x, 0).astype(np.float64), r"returned float64\[1?\] instead of float32"),
        (lambda x: x * (x > 0), "got nan, expected 0.0"),
        (lambda x: np.where(x > 0, x, 0), "got 0.0, expected nan"),
        (modified_input, r"wrote where it must not.*the input float32\[1?\]"),
        (lambda x: np.maximum(x, 0, out=x), r"(?s)read-only.*test_check_kernel.py.*in <lambda>"),
        pytest.param(lambda x: ctypes.string_at(0), "crashed with SIGSEGV", marks=needs_fork),
    ],
    ids=["all zeros", "wrong dtype", "NaN made", "NaN lost", "modified input", "exception", "crash"],
)
def test_a_wrong_numpy_kernel(bug, finding):
    RELU.register(bug)
    assert_reproduces(report("Relu"), finding, lambda: RELU.register(lambda x: np.maximum(x, 0)))


@pytest.mark.parametrize(
    ("bug", "finding"),
    [
        ("ZEROS", "1 of 1 results are wrong"),
        ("DROPPED_TAIL", "never writes 1 of 1 outputs"),
        ("PAST_THE_END", "wrote where it must not: at byte 4 of the 4 that hold the output"),
        ("MODIFIED_INPUT", "wrote where it must not.*the input"),
        ("CRASH", r"crashed with SIGSEGV.*\n.*of float32\[1?\]"),
        ("CRASH_ON_A_TAIL", "crashed with SIGSEGV"),
        ("FAILURE", "reported a failure"),
    ],
)
def test_a_wrong_native_kernel(native, bug, finding):
    RELU.register_native(lambda bench, x: native.relu(bench, x, bug=native.Bug[bug]))
    assert_reproduces(report("Relu"), finding, lambda: RELU.register_native(native.relu))


def test_a_kernel_that_never_returns(native, monkeypatch):
    monkeypatch.setattr(isolation, "SECONDS_FOR_A_CASE", 0.3)
    RELU.register_native(lambda bench, x: native.relu(bench, x, bug=native.Bug.ENDLESS))
    assert re.search(r"(?s)did not finish.*seed=\d+, cases=1", report("Relu"))


def test_a_case_too_large_to_write_out_is_given_by_its_seed():
    RELU.register(lambda x: np.maximum(x, 0) if x.size < 1000 else -x)
    text = report("Relu")
    assert re.search(r"seed=\d+, cases=1", text)
    assert_reproduces(text, "results are wrong", lambda: RELU.register(lambda x: np.maximum(x, 0)))


def test_a_built_in_kind_of_kernel_is_shrunk_to_the_stage_at_fault():
    depthwise = kernels_of("DepthwiseConv", "cpu")["simd"]

    def without_relu(node, bench):
        depthwise.prepare(replace(node, epilogue=tuple(s for s in node.epilogue if s.op.name != "Relu")), bench)

    add_kernel(replace(depthwise, label="mine", dtypes={0: ("float32",)}, prepare=without_relu))
    assert re.findall(r"^then (.*)", report("DepthwiseConv"), re.MULTILINE) == ["Relu()"]


def test_a_declared_tolerance_is_honoured():
    def rough(x):
        return np.maximum(x, 0) * np.float32(1.0005)

    RELU.register(rough)
    assert "results are wrong" in report("Relu")
    RELU.tolerance(1e-3).register(rough)
    check_kernel("Relu", label="mine", cases=20)


def test_refusing_everything_is_no_pass(monkeypatch):
    def picky(x):
        raise NotImplementedError("not today")

    monkeypatch.setattr("minirt.testing.check.ATTEMPTS", 30)
    RELU.register(picky)
    assert re.search("proves too little.*not today", report("Relu"))
    with pytest.raises(AssertionError, match=r"could not be tried.*not today"):
        check_kernel("Relu", label="mine", inputs=[[1.0]])


def test_without_isolation_the_kernel_runs_in_this_process():
    shapes = set()
    RELU.register(lambda x: shapes.add(x.shape) or np.maximum(x, 0))
    check_kernel("Relu", label="mine", cases=20, isolate=False)
    assert len(shapes) > 10


@pytest.mark.parametrize(
    ("op", "arguments", "kind", "message"),
    [
        ("Rellu", {"label": "simd"}, KernelError, "there is no op 'Rellu'"),
        ("Relu", {"label": "gone"}, KernelError, "its labels are .*'simd'"),
        ("NonZero", {"label": "reference"}, KernelError, "depends on the data"),
        ("Relu", {"label": "simd", "cases": 0}, InputError, "cases must be"),
        ("Relu", {"label": "simd", "attributes": {}}, InputError, "give its inputs too"),
        ("Relu", {"label": "simd", "inputs": np.ones(3)}, MinirtError, "must be a list"),
        ("Softmax", {"label": "simd", "inputs": [[1.0]]}, InputError, "the attributes axis"),
    ],
)
def test_bad_arguments_are_errors_and_not_failures(op, arguments, kind, message):
    with pytest.raises(kind, match=message):
        check_kernel(op, **arguments)


def test_zeros_do_not_pass_for_small_results():
    minirt.kernel("MatMul").dtype("float32").label("mine").register(lambda a, b: 0 * (a @ b))
    inputs = [np.full((2, 2), 1e-3, np.float32)] * 2
    check_kernel("MatMul", label="gemm", inputs=inputs)
    with pytest.raises(AssertionError, match="results are wrong"):
        check_kernel("MatMul", label="mine", inputs=inputs)


@pytest.mark.parametrize("rounding, passes", [(np.rint, True), (lambda y: np.floor(y + 0.48), True), (np.floor, False)])
def test_an_integer_may_be_a_step_off_only_near_a_tie(rounding, passes):
    @minirt.kernel("Add").dtype("int8").label("mine").register
    def add(a, b, *, quantization):
        reals = sum(q.dequantize(x) if q else x for x, q in zip((a, b), quantization.inputs, strict=True))
        return np.clip(rounding(reals / quantization.output.scale) + quantization.output.zero_point, -128, 127).astype(
            "i1"
        )

    with contextlib.nullcontext() if passes else pytest.raises(AssertionError, match="results are wrong"):
        check_kernel("Add", label="mine", cases=20)


@pytest.mark.parametrize("spill", [0, 1e-7], ids=["NaN", "outlier"])
def test_a_convolution_must_keep_an_odd_input_in_its_windows(spill):
    @minirt.kernel("Conv").dtype("float32").label("mine").register
    def conv(x, w, bias=None, **attributes):
        total = np.sum(x if spill == 0 else x[np.isfinite(x)], dtype=np.float64) / max(1, x.size) ** 0.5
        return Conv(**attributes).evaluate([x, w, bias])[0] + np.float32(spill * total)

    with pytest.raises(AssertionError, match="results are wrong") as caught:
        check_kernel("Conv", label="mine", cases=300)
    with pytest.raises(AssertionError, match="results are wrong"):
        exec(str(caught.value).partition("this reproduces it:")[2])


def test_a_kernel_for_halves_gets_halves():
    seen = set()
    minirt.kernel("Sqrt").dtype("float16").label("mine").register(lambda x: seen.add(x.dtype.name) or np.sqrt(x))
    for choice in ("mine", ["mine", "auto"]):
        seen.clear()
        model = minirt.trace(lambda x: minirt.ops.sqrt(x * 2), np.float16([2]), kernels={"Sqrt": choice})
        assert model(np.float16([8])) == 4 and seen == {"float16"}
