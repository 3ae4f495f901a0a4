"""Runs the property suite's trials in this process, where `check_kernel` would fork."""

from minirt.testing.suite import trial
from minirt.testing.verdict import THREAD_COUNTS, run_trial

ATTEMPTS_PER_CASE = 60  # a kernel that takes fewer than one drawn case in this many needs a generator that suits it
LEAST_ATTEMPTS = 1000  # so that chance alone does not fail a run that asks for a few cases


def trials(subject, count):
    """The first `count` trials that the kernel accepts. It may not refuse nearly all."""
    accepted, attempts = 0, max(count * ATTEMPTS_PER_CASE, LEAST_ATTEMPTS)
    for seed in range(attempts):
        if found := trial(subject, seed):
            yield found
            accepted += 1
            if accepted == count:
                return
    raise AssertionError(f"{subject} accepted only {accepted} of {attempts} cases")


def check_trial(trial, thread_counts=THREAD_COUNTS):
    try:
        run_trial(trial, trial.case.expected(), thread_counts)
    except Exception as error:
        raise AssertionError(f"{type(error).__name__}: {error}\nin {trial}") from error
