"""The property suite: which cases a kernel gets, and what must hold on each."""

import zlib
from collections.abc import Sequence

import numpy as np

from minirt.core.device import CPU
from minirt.core.dtypes import FLOAT32, as_dtype
from minirt.core.immutable import Record, replace
from minirt.dispatch.registry import Kernel
from minirt.graph.ir import Value
from minirt.opdefs.base import OPS
from minirt.opdefs.conv import Convolution
from minirt.opdefs.matmul import MatMul
from minirt.testing import crash_note
from minirt.testing.case import Case, Draw
from minirt.testing.cases import generator_of
from minirt.testing.cases.epilogues import with_epilogue
from minirt.testing.cases.layers import with_odd_inputs
from minirt.testing.cases.quantized import BYTES, calibrated, quantized
from minirt.testing.compare import WrongResults, require_right, tolerance_for, wrong_results
from minirt.testing.diagnosis import diagnosed
from minirt.testing.guarded import GuardedPlan
from minirt.testing.placement import Place, choose_place, dense
from minirt.testing.probes import Probe

THREAD_COUNTS = (1, 2, 3, 5)


class UnsteadyResults(AssertionError):
    """Two runs on the same inputs differ."""


class Subject(Record):
    """A kernel with one dtype of its first input."""

    kernel: Kernel
    dtype: str
    quantized: bool = False
    odd_inputs: bool = True  # a convolution also meets NaN, infinities and outliers

    def __str__(self) -> str:
        return f"{self.kernel.op}-{self.kernel.label}-{'quantized-' if self.quantized else ''}{self.dtype}"


class Trial(Record):
    """A case, and where its values lie. `trial(subject, seed)` makes it again."""

    subject: Subject
    seed: int
    case: Case
    places: dict[Value, Place]

    def __str__(self) -> str:
        places = "\n".join(f"{value} at {place}" for value, place in self.places.items())
        return f"{self.subject}, seed {self.seed}:\n{self.case}\n{places}"


def subjects_of(kernel: Kernel) -> list[Subject]:
    """One for each dtype that the kernel declares, or that its op takes if it declares none."""
    declared, plain = kernel.dtypes.get(0), OPS[kernel.op].dtypes
    if kernel.op == "Where":
        plain = ("bool",)
    if kernel.quantized is None:
        floats = [Subject(kernel, dtype) for dtype in declared or plain if dtype in plain]
        return floats + [Subject(kernel, dtype, True) for dtype in BYTES if dtype in (declared or BYTES)]
    return [Subject(kernel, dtype, kernel.quantized) for dtype in declared or (BYTES if kernel.quantized else plain)]


def trial(subject: Subject, seed: int) -> Trial | None:
    """The trial with this seed, unless the kernel refuses it."""
    kernel, dtype = subject.kernel, as_dtype(subject.dtype)
    generator = generator_of(kernel.op)
    assert generator, f"there is no case generator for {kernel.op}"
    draw = Draw((seed, zlib.crc32(f"{kernel.op} {dtype}".encode())), FLOAT32 if subject.quantized else dtype)
    case = generator(draw, OPS[kernel.op])
    if subject.quantized:
        case = quantized(draw, case.node, dtype, kernel.fuses)
        case = case if kernel.refusal(case.node) else calibrated(draw, case)
    elif kernel.fuses:
        case = with_epilogue(draw, case)
    if subject.odd_inputs and not subject.quantized:
        case = with_odd_inputs(draw, case)
    return None if kernel.refusal(case.node) else placed(subject, seed, case, draw)


def placed(subject: Subject, seed: int, case: Case, draw: Draw) -> Trial:
    kernel, node = subject.kernel, case.node
    places = {value: choose_place(draw, kernel, node, value) for value in (*case.feeds, *node.outputs)}
    feeds = {value: as_placed(array, places[value]) for value, array in case.feeds.items()}
    return Trial(subject, seed, replace(case, feeds=feeds), places)


def densely_placed(subject: Subject, seed: int, case: Case) -> Trial:
    return Trial(subject, seed, case, {value: dense(value) for value in (*case.feeds, *case.node.outputs)})


def as_placed(array: np.ndarray, place: Place) -> np.ndarray:
    """Along an axis with stride 0 there is room for one entry only."""
    if array.size == 0 or 0 not in place.strides:
        return array
    return np.broadcast_to(array[tuple(slice(None if stride else 1) for stride in place.strides)], array.shape)


def run_trial(trial: Trial, expected: Sequence[np.ndarray], thread_counts: Sequence[int]) -> None:
    """Each run has other poison, so a device without threads should be given (1, 1)."""
    kernel, case = trial.subject.kernel, trial.case
    assert kernel.cost(case.node) >= 0, "the estimate of the cost is negative or NaN"
    plan = GuardedPlan(kernel, case, trial.places)
    first = plan.run(thread_counts[0], seed=0)
    probe = Probe(plan) if kernel.device == CPU and not (kernel.built_in or kernel.in_python) else None
    if probe:
        probe.check_items()
    try:
        for got, wanted in zip(first, expected, strict=True):
            tolerance = tolerance_of(kernel, case, wanted.dtype)
            require_right(got, wanted, wrong_results(case, got, wanted, tolerance, kernel.rounds))
        for seed, threads in enumerate(thread_counts[1:], 1):
            if [y.tobytes() for y in plan.run(threads, seed)] != [y.tobytes() for y in first]:
                raise UnsteadyResults(f"the results change with {threads} thread(s) and other bytes in unused memory")
    except (WrongResults, UnsteadyResults) as finding:
        raise (finding if kernel.in_python else diagnosed(plan, first, finding)) from None
    if probe and crash_note.may_crash():
        probe.check_reads()


def tolerance_of(kernel: Kernel, case: Case, dtype: np.dtype) -> float:
    """The reference rounds after the op and after each stage, where a kernel need not."""
    return tolerance_for(dtype, kernel.tolerance, roundings=1 + len(case.node.epilogue))


def usual_count(subject: Subject) -> int:
    """How many trials a subject deserves: most where there are tiles, blocks and borders to get wrong."""
    kind = OPS[subject.kernel.op]
    main = subject.quantized or subject.dtype == "float32"
    if issubclass(kind, Convolution | MatMul):
        return 60 if main else 16
    if kind.__module__.endswith("elementwise"):
        return 12 if main else 4
    return 30 if main else 6
