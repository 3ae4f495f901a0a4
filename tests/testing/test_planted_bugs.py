"""The kit must catch kernels that are wrong on purpose. Each is a built-in one with a twist."""

import numpy as np
import pytest

from minirt.backends.cpu.epilogue import MAX_STAGES
from minirt.backends.cpu.loops import copy, fill
from minirt.core.immutable import replace
from minirt.dispatch.registry import REFERENCE, any_strides, kernels_of
from minirt.dispatch.workbench import NativeStep, PythonStep, View
from minirt.testing.suite import Subject, usual_count
from tests.checking import check_trial, trials


def expect_failure(kernel, message, dtype="float32", quantized=False):
    subject = Subject(kernel, dtype, quantized)
    with pytest.raises(AssertionError, match=message):
        for trial in trials(subject, usual_count(subject)):
            check_trial(trial)


def twisted(op, label, twist):
    """`twist(prepare, node, bench)` prepares the node in place of the kernel."""
    kernel = kernels_of(op, "cpu")[label]
    return replace(kernel, prepare=lambda node, bench: twist(kernel.prepare, node, bench))


def cell(view, offset):
    return View(view.slot, view.dtype, (1,), (1,), offset)


def after_the_kernel(damage):
    def twist(prepare, node, bench):
        prepare(node, bench)
        damage(bench, bench.view(node.x), bench.view(node.y))

    return twist


def overrun_a_temporary(bench, x, y):
    fill(bench, cell(bench.temporary((5,), y.dtype), 5), 1)


def fill_the_gaps(bench, x, y):
    if len(y.shape) > 1 and y.shape[-2] > 1 and y.strides[-2] > y.shape[-1] * y.strides[-1]:
        fill(bench, cell(y, y.offset + y.shape[-1] * y.strides[-1]), 1)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda bench, x, y: fill(bench, y, 0), "results are wrong"),
        (lambda bench, x, y: fill(bench, cell(y, y.offset), np.nan), "1 of .* results are wrong"),
        (
            lambda bench, x, y: fill(bench, cell(y, bench.buffers[y.slot] // 4), 1),
            "wrote where it must not.*the output",
        ),
        (lambda bench, x, y: fill(bench, cell(y, -1), 1), "at byte -4 .*the output"),
        (fill_the_gaps, "wrote where it must not.*the output"),
        (lambda bench, x, y: fill(bench, cell(x, x.offset), 7), "wrote where it must not.*the input"),
        (overrun_a_temporary, "at byte 20 of the 20 that hold a temporary"),
        (lambda bench, x, y: fill(bench, bench.constant(np.ones(3)), 2), "a constant"),
        (lambda bench, x, y: copy(bench, bench.temporary((1,), y.dtype), cell(y, y.offset)), "got nan"),
        (lambda bench, x, y: copy(bench, cell(x, bench.buffers[x.slot] // 4), cell(y, y.offset)), "got nan"),
    ],
    ids=[
        "all zeros",
        "one NaN",
        "past the end",
        "before the start",
        "between pixels",
        "modified input",
        "temporary overrun",
        "modified constant",
        "uninitialised temporary",
        "read past the input",
    ],
)
def test_stray_reads_and_writes(damage, message):
    expect_failure(twisted("DepthwiseConv", "simd", after_the_kernel(damage)), message)


def without(**changes):
    return lambda prepare, node, bench: prepare(replace(node, **{k: v(node) for k, v in changes.items()}), bench)


@pytest.mark.parametrize(
    "twist",
    [
        without(op=lambda node: replace(node.op, dilation=(1,) * len(node.op.dilation))),
        without(op=lambda node: replace(node.op, padding=tuple(pair[::-1] for pair in node.op.padding))),
        without(inputs=lambda node: node.inputs[:2]),
        without(epilogue=lambda node: node.epilogue[::-1] if len(node.epilogue) <= MAX_STAGES else node.epilogue),
        without(epilogue=lambda node: tuple(replace(stage, operand_first=False) for stage in node.epilogue)),
    ],
    ids=["ignored dilation", "wrong border", "no bias", "stages reversed", "operands swapped"],
)
def test_a_misread_node(twist):
    expect_failure(twisted("DepthwiseConv", "simd", twist), "results are wrong")


def test_a_dropped_last_item():
    def twist(prepare, node, bench):
        prepare(node, bench)
        last = bench.steps.pop()
        bench.add(replace(last, items=last.items - (last.items > 4)))

    expect_failure(twisted("Conv", "direct", twist), "never writes")


def test_too_little_scratch():
    def twist(prepare, node, bench):
        prepare(node, bench)
        last = bench.steps.pop()
        assert isinstance(last, NativeStep)
        bench.add(replace(last, scratch=last.scratch - 128) if last.scratch > 128 else last)

    expect_failure(twisted("MaxPool", "simd", twist), "past the end of its scratch|results change")


def test_a_stride_rule_that_promises_too_much():
    expect_failure(replace(kernels_of("MaxPool", "cpu")["simd"], takes_strides=any_strides), "stride rule")


def test_a_kernel_that_refuses_nearly_everything():
    picky = replace(kernels_of("Relu", "cpu")["simd"], refusals=(lambda node: "never",))
    expect_failure(picky, "accepted only 0")


def in_numpy(op, function):
    """`function(x, y)` spoils the reference's result."""

    def twist(prepare, node, bench):
        bench.add_python(lambda inputs: [function(inputs[0], node.evaluate(inputs)[0])], node)

    return twisted(op, REFERENCE, twist)


@pytest.mark.parametrize(
    ("op", "function"),
    [
        ("Relu", lambda x, y: np.fmax(x, 0)),
        ("MaxPool", lambda x, y: np.maximum(y, np.finfo(y.dtype).min)),
        ("Tanh", lambda x, y: 2 / (1 + np.exp(-2 * np.clip(x, -20, 20))) - 1),
        ("MatMul", lambda x, y: y.astype(np.float16)),
    ],
    ids=["NaN lost", "finite padding", "cancellation near zero", "half precision"],
)
def test_small_numerical_errors(op, function):
    expect_failure(in_numpy(op, function), "results are wrong")


def test_two_steps_off():
    two_less = in_numpy("Add", lambda x, y: np.maximum(y, np.iinfo(y.dtype).min + 2) - y.dtype.type(2))
    expect_failure(two_less, "results are wrong", "int8", quantized=True)


def test_garbage_too_small_for_the_tolerance():
    def twist(prepare, node, bench):
        def add_last_bit(inputs):
            (y,) = node.evaluate(inputs[:1])
            return [(y.view(np.uint32) ^ (inputs[1].sum(dtype=np.uint32) & 1) * (np.abs(y) > 0.1)).view(np.float32)]

        unwritten = bench.temporary((1,), np.dtype(np.uint8))
        bench.add(PythonStep(add_last_bit, (bench.view(node.x), unwritten), (bench.view(node.y),)))

    expect_failure(twisted("AvgPool", REFERENCE, twist), "results change")
