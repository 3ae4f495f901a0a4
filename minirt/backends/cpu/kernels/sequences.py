"""RNN, GRU and LSTM, as one GEMM over the inputs of all steps and then the steps in turn; and the Fourier transform."""

import math

import numpy as np

from minirt.backends.cpu.epilogue import float_operation, has_formula
from minirt.backends.cpu.gemm import Axes, Gemm, Weights, best_nr, emit_float_gemm, least_cycles
from minirt.backends.cpu.loops import converted, fill
from minirt.backends.cpu.native import family, lanes, ref
from minirt.backends.cpu.packing import Arranged
from minirt.core.dtypes import FLOAT32, INT64
from minirt.core.free_sizes import smaller
from minirt.core.strides import ceil_div
from minirt.dispatch.registry import built_in
from minirt.dispatch.workbench import Params, View, Workbench
from minirt.graph.ir import Node, Value
from minirt.opdefs.recurrent import DIRECTIONS, GRU, Recurrent
from minirt.opdefs.sequences import DFT

BIAS, LENGTHS, HIDDEN, CELL, PEEPHOLES = range(3, 8)
BATCH_BLOCK = 12  # sequences that share a pass over the weights
LONGEST = 4096  # beyond this a vector of rows leaves the cache, and NumPy's transform is as fast
SMALL_PRIMES = 2 * 3 * 5 * 7 * 11 * 13


class GateWeights(Weights):
    """Some rows of `w` for each direction, with the part of the bias that starts at `first_bias`."""

    first_bias: int

    @classmethod
    def of(cls, w: Value, bias: Value | None, start: int, stop: int, first_bias: int) -> "GateWeights":
        def matrices(array: Arranged) -> Arranged:
            return array[:, start:stop].transpose((0, 2, 1))

        return cls(w, bias, matrices, ("gates", start, stop, first_bias), w.shape[0], stop - start, first_bias)

    def first_rows(self, bias: Arranged) -> Arranged:
        return bias[:, self.first_bias : self.first_bias + self.n].reshape((self.count, 1, self.n))


def projected_inputs(node: Node, bench: Workbench) -> View:
    x, w = bench.view(node.x), node.input(1)
    directions, width, _ = w.shape
    y = bench.temporary((*x.shape[:2], directions * width), FLOAT32)
    groups = np.array([(0, direction, 0, direction * width) for direction in range(directions)], np.intp)
    weights = GateWeights.of(w, node.optional_input(BIAS), 0, width, 0)
    rows, depth = Axes(x.shape[:2], x.strides[:2]), Axes(x.shape[2:], x.strides[2:])
    emit_float_gemm(bench, Gemm(x, rows, depth, weights, y, groups), ())
    return y


def recurrent_panels(node: Node[Recurrent], bench: Workbench, rows: int) -> list[Params]:
    native = family("gemm")
    r = node.input(2)
    _, width, units = r.shape
    panels = []
    for start, stop in ((0, 2 * units), (2 * units, width)) if isinstance(node.op, GRU) else [(0, width)]:
        weights = GateWeights.of(r, node.optional_input(BIAS), start, stop, width + start)
        if packed := rows == 1 and weights.pack_bytes(bench):
            gemm, nr = native.DENSE_BYTE_PRODUCT, native.BYTE_PANEL
        else:
            gemm, nr = native.DENSE_GEMM, best_nr(rows, weights.n, native)
            packed = weights.pack(bench, units, nr)
        direction_bytes = packed.strides[0] * packed.dtype.itemsize
        panels.append({"gemm": gemm, "b": packed.ref, "direction_bytes": direction_bytes, "n": weights.n, "nr": nr})
    return (panels * 2)[:2]


def activations(op: Recurrent, direction: int) -> list[Params]:
    return [float_operation(activation) for activation in (op.activations_of(direction) * 3)[:3]]


def recurrent_refusal(node: Node[Recurrent]) -> str | None:
    if not all(has_formula(each.name) for each in node.op.activations):
        return "lacks one of the activations"
    return None if node.x.size and node.input(2).size else "takes no empty tensors"


def recurrent(node: Node[Recurrent], bench: Workbench) -> None:
    op, (y, *states) = node.op, map(bench.view, node.outputs)
    lengths, peepholes = (bench.view(x) if x else None for x in map(node.optional_input, (LENGTHS, PEEPHOLES)))
    for state, given in zip(states, map(node.optional_input, (HIDDEN, CELL)), strict=False):
        fill(bench, state, bench.view(given) if given else 0)
    steps, directions, batch, units = y.shape
    block = smaller(batch, BATCH_BLOCK)
    panels = recurrent_panels(node, bench, block)
    params = {
        "projected": projected_inputs(node, bench).ref,
        "panels": panels,
        "peepholes": ref(peepholes),
        "lengths": ref(lengths and converted(bench, lengths, INT64)),
        "y": y.ref,
        "hidden": states[0].ref,
        "cell": states[-1].ref,
        "gates": op.gates,
        "steps": steps,
        "batch": batch,
        "batch_block": block,
        "units": units,
        "directions": directions,
        "backwards": (DIRECTIONS[op.direction] * 2)[:2],
        "activations": [activations(op, 0), activations(op, directions - 1)],
        "clip": op.clip,
        "cell_clip": getattr(op, "largest_cell", math.inf),
        "couples_gates": getattr(op, "couple_gates", False),
        "resets_after": getattr(op, "resets_after", False),
    }
    items = directions * ceil_div(batch, block)
    cycles = items * steps * least_cycles(block, op.gates * units, units, family("gemm"))
    failure = ("lengths must be from 0 to {}", steps)
    bench.add_native(family("recurrent").recurrence, params, items, cycles, 4 * block * (op.gates + 1) * units, failure)


for op in ("RNN", "GRU", "LSTM", "ClippedLSTM"):
    declared = built_in(op).label("recurrent").dtype("float32", lengths=("int32", "int64"))
    declared.unless(recurrent_refusal).register(recurrent)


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
