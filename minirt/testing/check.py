"""`check_kernel`: finds a trial that a kernel fails, shrinks it, and says how to reproduce it."""

import contextlib
import functools
import math
import re
import time
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import numpy.typing as npt

from minirt.core.dtypes import CPU, backend_of
from minirt.core.errors import InputError, KernelError, MinirtError
from minirt.core.system import CAN_FORK
from minirt.dispatch.backend import device_name, open_backend
from minirt.dispatch.registry import REFERENCE, Kernel, built_in, kernels_of
from minirt.emulator import rig
from minirt.opdefs.base import OPS, find_custom_op
from minirt.testing.case import Case
from minirt.testing.given import given_trials
from minirt.testing.isolation import HUNG, Item, Judge, Verdicts, in_a_child
from minirt.testing.probes import Forewarn
from minirt.testing.shrink import smaller_trials
from minirt.testing.suite import Subject, Trial, subjects_of, trial
from minirt.testing.verdict import PASSED, SKIPPED, Verdict, judge

CASES = 100
FEWEST_CASES = 10  # a kernel that takes fewer has not been tested, and must not pass
ATTEMPTS = 2_000  # at drawing CASES that a kernel takes
MOST_FLOPS_IN_PYTHON = 1_000_000  # in a case, so that even plain loops finish
SHRINKING_SECONDS = 20
MOST_WRITTEN_OUT = 400  # elements in a snippet: more would fill the screen
# What a snippet needs, by the pattern that shows it.
IMPORTS = {
    r"\bnp\.": "import numpy as np",
    r", bfloat16\)": "from ml_dtypes import bfloat16",
    r"\b(inf|nan)\b": "from numpy import inf, nan",
    r"check_kernel": "from minirt.testing import check_kernel",
}


def check_kernel(
    op: str,
    *,
    label: str,
    device: str = CPU,
    cases: int = CASES,
    seed: int = 0,
    inputs: Sequence[npt.ArrayLike | None] | None = None,
    attributes: Mapping[str, object] | None = None,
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
            checker.check_trials(given_trials(checker.kernel, inputs, attributes or {}))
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
    """A kernel did not pass. The text is the whole report."""

    def __init__(self, report: str, smallest: Trial | None = None) -> None:
        super().__init__(report)
        self.smallest = smallest  # if it can be run again


class Checker:
    def __init__(self, kernel: Kernel, isolate: bool) -> None:
        self.kernel = kernel
        self.title = f"kernel {kernel.label!r} of {kernel.op}"
        self.is_host = open_backend(kernel.device).is_host
        self.forks = isolate and CAN_FORK and self.is_host  # a CUDA context does not survive a fork

    def verdicts(self, judge: Judge[Item], items: Iterable[Item]) -> contextlib.closing[Verdicts[Item]]:
        here = ((item, judge(item, None)) for item in items)
        return contextlib.closing(in_a_child(judge, items) if self.forks else here)

    def subjects(self) -> list[Subject]:
        subjects = subjects_of(self.kernel)
        taken = OPS[self.kernel.op].dtypes
        for subject in subjects:
            if not subject.quantized and subject.dtype not in taken:
                raise KernelError(f"{self.title} declares {subject.dtype}, but the op takes only {', '.join(taken)}")
        return subjects

    def check_drawn(self, subject: Subject, cases: int, first_seed: int) -> int:
        """How many cases passed. Raises Failure."""
        seeds = range(first_seed, first_seed + ATTEMPTS * max(1, round(cases / CASES)))
        passed = 0
        reason = "it refuses them"
        with self.verdicts(functools.partial(judge_seed, subject), seeds) as verdicts:
            for seed, verdict in verdicts:
                if verdict.failed:
                    found = trial(subject, seed)
                    assert found
                    raise self.failure(found, verdict, f"seed={seed}, cases=1")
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

    def check_trials(self, trials: Sequence[Trial]) -> None:
        skips = []
        with self.verdicts(judge, trials) as verdicts:
            for each, verdict in verdicts:
                if verdict.failed:
                    raise self.failure(each, verdict)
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

    def can_repeat(self, verdict: Verdict) -> bool:
        """A hang takes too long, and after a fault on a real GPU every later launch fails too."""
        return verdict.kind != HUNG and (self.is_host or verdict.ran_to_its_end or rig.is_running())

    def failure(self, failing: Trial, verdict: Verdict, *arguments: str) -> Failure:
        """Keeps taking the first smaller trial that fails alike. `arguments` reproduce it if the smallest cannot."""
        end = time.monotonic() + SHRINKING_SECONDS
        while self.can_repeat(verdict) and time.monotonic() < end:
            smaller = self.first_like(verdict, smaller_trials(failing), end)
            if smaller is None:
                break
            failing, verdict = smaller
        case = failing.case
        if can_be_written_out(case) and self.can_repeat(verdict):
            again = given_trials(self.kernel, case.inputs(), case.node.op.attributes)
            arguments = written_out(case) if self.first_like(verdict, again, math.inf) else arguments
        lines = [f"{self.title} fails: {verdict.message}", f"The smallest such case is {case}"]
        if not failing.is_dense:
            lines += [f"{value} lies at {place}" for value, place in failing.places.items()]
        if arguments:
            lines += ["", "With the kernel registered, this reproduces it:", "", snippet(self.kernel, arguments)]
        return Failure("\n".join(lines), failing if self.can_repeat(verdict) else None)


def judge_seed(subject: Subject, seed: int, forewarn: Forewarn | None) -> Verdict:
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
    return judge(found, forewarn)


def is_literal(attribute: object) -> bool:
    if isinstance(attribute, tuple):
        return all(map(is_literal, attribute))
    return type(attribute) in (int, float, bool, str, bytes, type(None))


def can_be_written_out(case: Case) -> bool:
    node = case.node
    small = sum(value.size for value in node.reads()) <= MOST_WRITTEN_OUT
    return small and not node.epilogue and not node.scales and all(map(is_literal, node.op.attributes.values()))


def array_source(array: np.ndarray) -> str:
    """`str` gives the fewest digits that tell a number from its neighbours in its own type."""
    bfloat = array.dtype.name == "bfloat16"
    numbers = ", ".join(map(str, (array.astype(np.float32) if bfloat else array).flat))
    return f"np.array([{numbers}], {'bfloat16' if bfloat else f'np.{array.dtype.name}'}).reshape({array.shape})"


def written_out(case: Case) -> tuple[str, ...]:
    arrays = "".join(f"        {None if x is None else array_source(x)},\n" for x in case.inputs())
    inputs = f"inputs=[\n{arrays}    ]"
    return (inputs, f"attributes={case.node.op.attributes}") if case.node.op.attributes else (inputs,)


def snippet(kernel: Kernel, arguments: Sequence[str]) -> str:
    device = "" if kernel.device == CPU else f", device={kernel.device!r}"
    lines = (f"{kernel.op!r}, label={kernel.label!r}{device}", *arguments)
    call = "check_kernel(\n" + "".join(f"    {line},\n" for line in lines) + ")"
    return "\n".join([*(line for need, line in IMPORTS.items() if re.search(need, call)), "", call])
