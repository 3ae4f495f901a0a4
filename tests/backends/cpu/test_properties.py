"""Every CPU kernel against its op's reference, on every instruction set that this machine has."""

import pytest

from minirt.dispatch.registry import REFERENCE, all_kernels
from minirt.testing.suite import subjects_of, usual_count
from tests.checking import check_trial, trials
from tests.effort import scaled

KERNELS = [kernel for kernel in all_kernels("cpu") if kernel.built_in and kernel.label != REFERENCE]
SUBJECTS = [subject for kernel in KERNELS for subject in subjects_of(kernel)]


@pytest.mark.parametrize("subject", SUBJECTS, ids=str)
def test_kernel_agrees_with_the_reference(subject, instruction_set):
    for trial in trials(subject, scaled(usual_count(subject))):
        check_trial(trial)
