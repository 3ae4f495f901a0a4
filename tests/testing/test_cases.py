"""The generators are only as good as what they reach."""

import pytest

from minirt.dispatch.registry import REFERENCE, all_kernels, kernels_of
from minirt.opdefs.base import OPS
from minirt.testing.suite import Subject, subjects_of, trial, usual_count
from tests.checking import check_trial, trials
from tests.effort import scaled

PLANNED_OPS = sorted(name for name, kind in OPS.items() if not kind.data_dependent)
WITH_SEVERAL_TYPES = [k for k in all_kernels("cpu") if k.built_in and k.dtypes.keys() - {0}]
SEEDS = range(400)


def usual_trials(op, label):
    subject = Subject(kernels_of(op, "cpu")[label], "float32")
    return list(trials(subject, usual_count(subject)))


@pytest.mark.parametrize("op", PLANNED_OPS)
def test_every_op_has_valid_cases_of_every_type_which_its_reference_kernel_passes(op):
    for subject in subjects_of(kernels_of(op, "cpu")[REFERENCE]):
        if not subject.quantized:
            for each in trials(subject, scaled(1)):
                check_trial(each, thread_counts=(1,))


@pytest.mark.parametrize("op", ["GatherND", "ScatterND"])
def test_coordinates_stay_in_range_wherever_they_are_placed(op):
    for each in trials(Subject(kernels_of(op, "cpu")[REFERENCE], "float32"), 200):
        check_trial(each, thread_counts=(1,))


@pytest.mark.parametrize("kernel", WITH_SEVERAL_TYPES, ids=lambda kernel: f"{kernel.op}-{kernel.label}")
def test_the_types_that_are_declared_for_later_inputs_are_reached(kernel):
    missing = {(position, dtype) for position, dtypes in kernel.dtypes.items() for dtype in dtypes}
    for found in (trial(subject, seed) for seed in SEEDS for subject in subjects_of(kernel)):
        if found:
            missing -= {(position, x.dtype.name) for position, x in enumerate(found.case.node.inputs) if x}
        if not missing:
            break
    assert not missing


@pytest.mark.parametrize("label", ["winograd", "winograd_2x2"])
def test_winograd_is_tried_on_few_and_many_tiles_in_two_and_three_dimensions(label):
    outputs = [each.case.node.y for each in usual_trials("Conv", label)]
    assert {y.ndim - 2 for y in outputs} == {2, 3}
    pixels = [y.size // y.shape[-1] for y in outputs]
    assert min(pixels) < 16 and max(pixels) > 48 * 16


def test_depthwise_is_tried_at_each_unrolled_width_and_stride():
    nodes = [each.case.node for each in usual_trials("DepthwiseConv", "simd")]
    seen = {(node.input(1).shape[-3], node.op.stride[-1]) for node in nodes if node.op.dilation[-1] == 1}
    assert seen >= {(width, stride) for width in (3, 5, 7) for stride in (1, 2)}


def test_a_seed_gives_the_same_trial_again():
    first, second = (usual_trials("MaxPool", "simd")[-1] for _ in range(2))
    assert str(first) == str(second)
    assert [x.tobytes() for x in first.case.feeds.values()] == [x.tobytes() for x in second.case.feeds.values()]
