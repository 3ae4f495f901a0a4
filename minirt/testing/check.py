"""`check_kernel`: finds a trial that a kernel fails, shrinks it, and says how to reproduce it."""

import contextlib
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from minirt.core.device import CPU, backend_of
from minirt.core.errors import InputError, KernelError, MinirtError
from minirt.dispatch.backend import device_name, open_backend
from minirt.dispatch.registry import REFERENCE, Kernel, built_in, kernels_of
from minirt.opdefs.base import OPS, find_custom_op
from minirt.testing import snippet
from minirt.testing.compare import WrongResults
from minirt.testing.diagnosis import NeverWritten, ReadTooEarly, StrayRead
from minirt.testing.given import given_trials
from minirt.testing.guarded import StrayWrite
from minirt.testing.isolation import Item, Verdicts, in_a_child, in_this_process
from minirt.testing.shrink import is_dense, smaller_trials
from minirt.testing.suite import Subject, Trial, UnsteadyResults, subjects_of, trial
from minirt.testing.verdict import HUNG, PASSED, SKIPPED, Verdict, judge

CASES = 100
FEWEST_CASES = 10  # a kernel that takes fewer has not been tested, and must not pass
ATTEMPTS = 2_000  # at drawing CASES that a kernel takes
MOST_FLOPS_IN_PYTHON = 1_000_000  # in a case, so that even plain loops finish
SHRINKING_SECONDS = 20
# The failures after which the kernel has run to its end.
JUDGED_KINDS = {k.__name__ for k in (WrongResults, NeverWritten, ReadTooEarly, StrayRead, StrayWrite, UnsteadyResults)}


def check_kernel(
    op: str,
    *,
    label: str,
    device: str = CPU,
    cases: int = CASES,
    seed: int = 0,
    inputs: Sequence[Any] | None = None,
    attributes: Mapping[str, Any] | None = None,
    isolate: bool = True,
) -> None:
    """Test a kernel against its op's reference. Raises AssertionError with the smallest failing case and a snippet.

    It runs `cases` awkward cases for each dtype that the kernel declares, drawn from `seed` on, in memory where stray
    writes show. Given `inputs`, a list of arrays, it runs just that case, with the op's `attributes`.

    On the CPU the kernel runs in a forked process, so a crash is a failure like any other. `isolate=False` keeps it in
    this one, for a debugger.
    """
    __tracebackhide__ = True  # pytest then shows the caller's line
    for name, number, least in (("cases", cases, 1), ("seed", seed, 0)):
        if not isinstance(number, int) or number < least:
            raise InputError(f"{name} must be an integer of at least {least}, got {number!r}")
    if inputs is None and attributes is not None:
        raise InputError("attributes belong to one case, so give its inputs too")
    checker = Checker(named_kernel(op, label, device), isolate)
    try:
        if inputs is None:
            for subject in checker.subjects():
                checker.check_drawn(subject, cases, seed)
        else:
            checker.check_given(inputs, attributes or {})
    except Failure as failure:
        raise AssertionError(str(failure)) from None


def named_kernel(op: str, label: str, device: str) -> Kernel:
    built_in(op)  # refuses an unknown op
    kernels = kernels_of(op, backend_of(device_name(device)))
    if label not in kernels:
        labels = ", ".join(map(repr, sorted(kernels))) or "none"
        raise KernelError(f"{op} has no kernel labelled {label!r} on {device}; its labels are {labels}")
    if OPS[op].data_dependent:
        raise KernelError(f"the size of {op}'s result depends on the data, so only its {REFERENCE} ever runs")
    return kernels[label]


class Failure(Exception):
    def __init__(self, finding: str, script: str = "") -> None:
        super().__init__(
            finding + (f"\n\nWith the kernel registered, this reproduces it:\n\n{script}" if script else "")
        )


class Checker:
    def __init__(self, kernel: Kernel, isolate: bool) -> None:
        self.kernel, self.title = kernel, f"kernel {kernel.label!r} of {kernel.op}"
        self.is_host = open_backend(kernel.device).is_host
        self.forks = isolate and self.is_host  # a CUDA context does not survive a fork

    def verdicts(self, judge: Callable[[Item], Verdict], items: Iterable[Item]) -> contextlib.closing[Verdicts[Item]]:
        return contextlib.closing((in_a_child if self.forks else in_this_process)(judge, items))

    def subjects(self) -> list[Subject]:
        subjects, taken = subjects_of(self.kernel), OPS[self.kernel.op].dtypes
        for subject in subjects:
            if not subject.quantized and subject.dtype not in taken:
                raise KernelError(f"{self.title} declares {subject.dtype}, but the op takes only {', '.join(taken)}")
        return subjects

    def check_drawn(self, subject: Subject, cases: int, first_seed: int) -> int:
        """How many cases passed. Raises Failure."""
        seeds = range(first_seed, first_seed + ATTEMPTS * max(1, round(cases / CASES)))
        passed, reason = 0, "it refuses them"
        with self.verdicts(lambda seed: judge_seed(subject, seed), seeds) as verdicts:
            for seed, verdict in verdicts:
                if verdict.failed:
                    found = trial(subject, seed)
                    assert found
                    raise self.failure(*self.shrunk(found, verdict), snippet.by_seed(self.kernel, seed))
                passed += verdict.kind == PASSED
                reason = verdict.message or reason
                if passed == cases:
                    break
        if passed < min(cases, FEWEST_CASES):
            raise Failure(
                f"{self.title} could be tried on only {passed} of {len(seeds)} drawn {subject.dtype} cases, which "
                f"proves too little (the last was skipped because {reason}). Give it cases of your own with inputs=."
            )
        return passed

    def check_given(self, inputs: Sequence[Any], attributes: Mapping[str, Any]) -> None:
        self.check_trials(given_trials(self.kernel, inputs, attributes))

    def check_trials(self, trials: Sequence[Trial]) -> None:
        skips = []
        with self.verdicts(judge, trials) as verdicts:
            for each, verdict in verdicts:
                if verdict.failed:
                    raise self.failure(*self.shrunk(each, verdict), "")
                skips += [verdict.message] * (verdict.kind == SKIPPED)
        if len(skips) == len(trials):
            raise Failure(f"{self.title} could not be tried on these inputs, because {skips[-1]}")

    def first_like(self, verdict: Verdict, trials: Iterable[Trial], end: float) -> tuple[Trial, Verdict] | None:
        with self.verdicts(judge, trials) as verdicts:
            for each, other in verdicts:
                if other.kind == verdict.kind:
                    return each, other
                if time.monotonic() > end:
                    break
        return None

    def shrunk(self, failing: Trial, verdict: Verdict) -> tuple[Trial, Verdict]:
        """Keep taking the first smaller trial that fails in the same way."""
        end = time.monotonic() + SHRINKING_SECONDS
        while self.can_repeat(verdict) and time.monotonic() < end:
            smaller = self.first_like(verdict, smaller_trials(failing), end)
            if smaller is None:
                break
            failing, verdict = smaller
        return failing, verdict

    def can_repeat(self, verdict: Verdict) -> bool:
        """A hang takes too long, and after a fault on a GPU every later launch fails too."""
        return verdict.kind != HUNG and (self.is_host or verdict.kind in JUDGED_KINDS)

    def failure(self, failing: Trial, verdict: Verdict, fallback: str) -> Failure:
        case, script = failing.case, fallback
        if snippet.can_be_written_out(case) and self.can_repeat(verdict):
            arrays = [value and case.data(value) for value in case.node.inputs]
            if self.first_like(verdict, given_trials(self.kernel, arrays, case.node.op.attributes), float("inf")):
                script = snippet.written_out(self.kernel, case)
        places = [] if is_dense(failing) else [f"{value} lies at {place}" for value, place in failing.places.items()]
        lines = [f"{self.title} fails: {verdict.message}", f"The smallest such case is {case}", *places]
        return Failure("\n".join(lines), script)


def judge_seed(subject: Subject, seed: int) -> Verdict:
    try:
        found = trial(subject, seed)
    except MinirtError as error:
        if not find_custom_op(subject.kernel.op):
            raise
        return Verdict(SKIPPED, f"the op does not take it: {error}")
    if found is None:
        return Verdict(SKIPPED)
    node = found.case.node
    if subject.kernel.in_python and node.op.flops(node.inputs, node.y) > MOST_FLOPS_IN_PYTHON:
        return Verdict(SKIPPED)
    return judge(found)
