"""The discrete Fourier transform."""

import math

import numpy as np

from minirt.backends.cpu.native import family, lanes, ref
from minirt.core.rounding import ceil_div
from minirt.dispatch.registry import built_in
from minirt.dispatch.workbench import Workbench
from minirt.graph.ir import Node
from minirt.opdefs.sequences import DFT

LONGEST = 4096  # beyond this a vector of rows leaves the cache, and NumPy's transform is as fast
SMALL_PRIMES = 2 * 3 * 5 * 7 * 11 * 13


def fourier_refusal(node: Node[DFT]) -> str | None:
    op = node.op
    if op.inverse and op.onesided:
        return "does not invert a one-sided transform"
    is_smooth = op.length <= LONGEST and SMALL_PRIMES ** LONGEST.bit_length() % int(op.length) == 0
    return None if is_smooth else f"takes lengths up to {LONGEST} with no prime factor above 13"


@built_in("DFT").label("stockham").dtype("float32").unless(fourier_refusal).register
def fourier(node: Node[DFT], bench: Workbench) -> None:
    x, imaginary, y, length = bench.view(node.x), node.optional_input(1), bench.view(node.y), int(node.op.length)
    turns = np.exp((2j if node.op.inverse else -2j) * math.pi / length * np.arange(length))
    rows = math.prod(x.shape[:-1])
    params = {
        "x": [x.ref, ref(bench.view(imaginary) if imaginary else None)],
        "y": y.ref,
        "turns": bench.constant(turns.astype(np.complex64).view(np.float32)).ref,
        "rows": rows,
        "x_length": x.shape[-1],
        "y_length": y.shape[-1],
        "length": length,
        "scale": 1 / length if node.op.inverse else 1,
    }
    items = ceil_div(rows, lanes())
    bench.add_native(family("fourier").fourier, params, items, 50 * items * length, 16 * lanes() * length)
