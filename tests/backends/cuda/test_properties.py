"""Every CUDA kernel against its op's reference, in the suite that checks the CPU's."""

import pytest

from minirt.testing.suite import subjects_of
from tests.backends.cuda.compiling import compile_ahead
from tests.backends.cuda.trials import GROUPS, KERNELS
from tests.checking import check_trial, trials


@pytest.mark.parametrize("group", GROUPS)
def test_kernels_agree_with_the_reference(device, group):
    variants, failures = GROUPS[group](), []
    assert variants
    compile_ahead(device, set().union(*(variant.functions() for variant in variants)))
    for variant in variants:
        try:
            with variant.settings():
                check_trial(variant.trial, thread_counts=(1, 1))
        except AssertionError as error:
            failures.append(f"with {variant[1:]}: {error}")
    assert not failures, f"{len(failures)} of {len(variants)} trials failed:\n\n" + "\n\n".join(failures[:10])


def test_each_kernel_takes_every_type_that_it_declares():
    """The usual run samples the types, and would seldom notice."""
    for subject in (subject for kernel in KERNELS for subject in subjects_of(kernel)):
        assert next(trials(subject, 1))
