"""Runs a batch in the turns that compiler/batches.py has chosen."""

from typing import Any

import numpy as np

from minirt.dispatch.backend import Executable
from minirt.dispatch.plan import Plan


class InTurns:
    """An executable for a whole batch, made of one for a part of it."""

    def __init__(self, part: Executable, plan: Plan) -> None:
        self.part, self.turns, self.outputs = part, plan.turns, plan.outputs
        self.batch = plan.turns * next(iter(plan.inputs.values())).shape[0]

    def run(self, feeds: dict[str, Any], seconds: np.ndarray | None = None) -> dict[str, np.ndarray] | None:
        if not all(type(x) is np.ndarray and x.shape[:1] == (self.batch,) for x in feeds.values()):
            return None
        results = {name: np.empty((self.batch, *y.shape[1:]), y.dtype) for name, y in self.outputs.items()}
        laps = None if seconds is None else np.zeros((self.turns, len(seconds)))
        for turn in range(self.turns):
            images = slice(turn * self.batch // self.turns, (turn + 1) * self.batch // self.turns)
            parts = self.part.run({name: x[images] for name, x in feeds.items()}, None if laps is None else laps[turn])
            if parts is None:
                return None
            for name, part in parts.items():
                results[name][images] = part
        if laps is not None:
            laps.sum(axis=0, out=seconds)
        return results
