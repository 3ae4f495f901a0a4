"""What a student gets to see of a kernel: the case that it fails, what it printed, and what its threads touch.

A picture has a caption and some panels. A panel's cells are indices into the colours of lessons/workbench.py.
"""

import contextlib
import json
import os
import tempfile
from collections.abc import Callable, Iterator
from typing import IO, Any

import numpy as np

from minirt.core.errors import MinirtError
from minirt.course.counting import plan_of
from minirt.emulator import rig
from minirt.graph.ir import Node
from minirt.testing.check import Checker
from minirt.testing.compare import Finding
from minirt.testing.suite import Trial
from minirt.testing.verdict import PASSED, Verdict, wrong_places

Picture = dict[str, Any]

LIGHT, DARK, ORANGE, RED = 1, 2, 3, 4
MOST_DRAWN = 16  # rows or columns of numbers
MOST_LINES = 30
WATCHED_THREAD = 37  # of block 0: in its second warp, and at no edge
WARP = 32


def as_matrix(array: np.ndarray) -> np.ndarray:
    squeezed = np.atleast_2d(array.squeeze())
    return squeezed.reshape(-1, squeezed.shape[-1] or 1)


def panel(numbers: np.ndarray, colours: np.ndarray | int) -> dict[str, Any]:
    labels = [[f"{number:.3g}" for number in row] for row in as_matrix(numbers).tolist()]
    return {"cells": as_matrix(np.broadcast_to(colours, numbers.shape)).tolist(), "labels": labels}


@contextlib.contextmanager
def printing_into(file: IO[bytes]) -> Iterator[None]:
    """C's printf too, which `python -u` leaves unbuffered."""
    usual = os.dup(1)
    os.dup2(file.fileno(), 1)
    try:
        yield
    finally:
        os.dup2(usual, 1)


def one_run(trial: Trial, forewarn: object) -> Verdict:
    """The results travel as its message, since the run may be in another process."""
    with contextlib.suppress(Finding, MinirtError):
        if not trial.subject.kernel.refusal(trial.case.node):
            return Verdict(PASSED, json.dumps(plan_of(trial).run(threads=1, seed=0)[0].ravel().tolist()))
    return Verdict("gave nothing")


def post_mortem(checker: Checker, trial: Trial) -> tuple[list[str], list[Picture]]:
    """Runs the case once more."""
    with tempfile.TemporaryFile() as file:
        with printing_into(file), checker.verdicts(one_run, [trial]) as verdicts:
            ((_, verdict),) = verdicts
        file.seek(0)
        printed = file.read().decode(errors="replace").splitlines()
    node = trial.case.node
    arrays = {name: x for name, x in zip(node.op.input_names(), trial.case.inputs(), strict=False) if x is not None}
    arrays |= [("residual", trial.case.data(stage.operand)) for stage in node.epilogue if stage.operand]
    colours: dict[str, Any] = dict.fromkeys(arrays, 0)
    arrays["expected"] = expected = trial.case.expected()[0]
    if verdict.kind == PASSED:
        arrays["yours"] = np.array(json.loads(verdict.message), expected.dtype).reshape(expected.shape)
        colours["yours"] = np.where(wrong_places(trial, arrays["yours"], expected), RED, LIGHT)
    lines = [f"{name} {list(x.shape)} =\n{np.array2string(as_matrix(x), threshold=200)}" for name, x in arrays.items()]
    if printed:
        lines += [f"On this case it printed {len(printed)} line(s), which end with:", *printed[-MOST_LINES:]]
    if not all(x.size and max(as_matrix(x).shape) <= MOST_DRAWN for x in arrays.values()):
        return lines, []
    panels = {name: panel(x, colours.get(name, LIGHT)) for name, x in arrays.items()}
    return lines, [{"caption": "The smallest case that fails. Wrong results are red", "panels": panels}]


def accesses(node: Node, run: Callable[[], object]) -> Picture:
    """What the first block touches. A panel has a row for each position, and a column for each channel."""
    shapes = {value.size: value.shape for value in (node.y, *reversed(node.inputs[:2])) if value}
    panels: dict[str, np.ndarray] = {}
    for name, size, element, is_store, block, thread in rig.accesses_of(run):
        if block == 0 and size in shapes:
            cells = panels.setdefault(f"{name}, {'written' if is_store else 'read'}", np.zeros(shapes[size], int))
            in_warp = thread // WARP == WATCHED_THREAD // WARP
            colour = ORANGE if thread == WATCHED_THREAD else DARK if in_warp else LIGHT
            cells.flat[element] = max(cells.flat[element], colour)
    caption = f"Orange: your thread {WATCHED_THREAD} of block 0. Dark blue: the rest of its warp. Light: of its block"
    return {"caption": caption, "panels": {title: {"cells": as_matrix(x).tolist()} for title, x in panels.items()}}
