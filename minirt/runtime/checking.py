"""MINIRT_CHECK_REPLAYS=1: each plan that was bound to its sizes runs beside one that was compiled for them."""

import os

import numpy as np

from minirt.core.device import Array, on_cpu
from minirt.core.immutable import Record
from minirt.dispatch.backend import Executable


def checks_replays() -> bool:
    return os.environ.get("MINIRT_CHECK_REPLAYS") == "1"


class CheckedReplay(Record):
    replayed: Executable
    fresh: Executable

    def run(self, feeds: dict[str, Array], seconds: np.ndarray | None = None) -> dict[str, Array] | None:
        results = self.replayed.run(feeds, seconds)
        for name, expected in ((results and self.fresh.run(feeds)) or {}).items():
            if results and bits_of(results[name]) != bits_of(expected):
                shapes = {name: x.shape for name, x in feeds.items()}
                raise AssertionError(f"a replay and a fresh compile give other bits for {name!r}, with inputs {shapes}")
        return results


def bits_of(array: Array) -> tuple[object, ...]:
    return array.dtype, array.shape, on_cpu(array).tobytes()
