"""What must hold on a trial, and what came of it, as plain data that can leave a process."""

import traceback
from collections.abc import Sequence

import numpy as np

from minirt.core.dtypes import CPU
from minirt.core.errors import DeviceError, MinirtError
from minirt.core.immutable import Record
from minirt.dispatch.backend import open_backend
from minirt.plugins.user_functions import Declined
from minirt.testing.compare import Finding, require_right, tolerance_for, wrong_results
from minirt.testing.guarded import GuardedPlan, differ
from minirt.testing.probes import Forewarn, Probe
from minirt.testing.suite import Trial

THREAD_COUNTS = (1, 2, 3, 5)
PASSED = "passed"
SKIPPED = "skipped"


class Verdict(Record):
    kind: str  # failures of one kind are taken for the same bug
    message: str = ""
    ran_to_its_end: bool = False

    @property
    def failed(self) -> bool:
        return self.kind not in (PASSED, SKIPPED)


def wrong_places(trial: Trial, got: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """The reference rounds after the op and after each stage, where a kernel need not."""
    kernel = trial.subject.kernel
    tolerance = tolerance_for(wanted.dtype, kernel.tolerance, roundings=1 + len(trial.case.node.epilogue))
    return wrong_results(trial.case, got, wanted, tolerance, kernel.rounds)


def require_results(trial: Trial, results: Sequence[np.ndarray], expected: Sequence[np.ndarray]) -> None:
    for got, wanted in zip(results, expected, strict=True):
        require_right(got, wanted, wrong_places(trial, got, wanted))


def run_trial(
    trial: Trial, expected: Sequence[np.ndarray], thread_counts: Sequence[int], forewarn: Forewarn | None = None
) -> None:
    """Each run has other poison, so a device without threads should be given (1, 1)."""
    kernel = trial.subject.kernel
    case = trial.case
    assert kernel.cost(case.node) >= 0, "the estimate of the cost is negative or NaN"
    plan = GuardedPlan(kernel, case, trial.places)
    first = plan.run(thread_counts[0], seed=0)
    probe = Probe(plan) if kernel.device == CPU and not (kernel.built_in or kernel.in_python) else None
    if probe:
        probe.check_items()
    try:
        require_results(trial, first, expected)
    except Finding as finding:
        raise plan.diagnosed(first, finding) from None
    for seed, threads in enumerate(thread_counts[1:], 1):
        again = plan.run(threads, seed)
        if plan.adds_atomically:
            require_results(trial, again, expected)
        elif differ(again, first):
            message = f"the results change with {threads} thread(s) and other bytes in unused memory"
            raise plan.diagnosed(first, Finding(message, "unsteady results"))
    if probe and forewarn:
        probe.check_reads(forewarn)


def judge(trial: Trial, forewarn: Forewarn | None) -> Verdict:
    kernel = trial.subject.kernel
    if reason := kernel.refusal(trial.case.node):
        return Verdict(SKIPPED, f"it {reason}")
    try:
        expected = trial.case.expected()
    except (MinirtError, ValueError, IndexError) as error:  # shrinking can leave an index out of range
        return Verdict(SKIPPED, f"the reference cannot run it: {error}")
    try:
        with np.errstate(all="ignore"):  # overflow and NaN are in the data on purpose
            has_threads = open_backend(kernel.device).is_host and not kernel.in_python
            run_trial(trial, expected, THREAD_COUNTS if has_threads else (1, 1), forewarn)
    except Declined as error:
        return Verdict(SKIPPED, str(error))
    except Finding as finding:
        return Verdict(finding.kind, str(finding), ran_to_its_end=True)
    except Exception as error:
        is_race = isinstance(error, DeviceError) and "is a race:" in str(error)  # not to shrink into a stray access
        return Verdict("race" if is_race else type(error.__cause__ or error).__name__, describe(error))
    return Verdict(PASSED)


def describe(error: Exception) -> str:
    if isinstance(error, MinirtError) and error.__cause__:
        frames = traceback.extract_tb(error.__cause__.__traceback__)
        users = [frame for frame in frames if not frame.filename.endswith("user_functions.py")]
        hint = "To refuse a kind of node, raise NotImplementedError: such cases are skipped."
        return f"{error}\n{''.join(traceback.format_list(users))}{hint}"
    if isinstance(error, MinirtError | AssertionError) and str(error):
        return str(error)
    return "".join(traceback.format_exception(error)).rstrip()
