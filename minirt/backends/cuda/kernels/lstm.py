"""The LSTM: one matrix product for the inputs of all steps, and then a launch of lstm.cu for each step."""

import numpy as np

from minirt.backends.cuda.declarations import on_cuda
from minirt.backends.cuda.epilogue import Output, Term, has_function, term_of
from minirt.backends.cuda.gemm import CudaGemm
from minirt.backends.cuda.kernels.elementwise import check_range, copy, dense, filled
from minirt.backends.cuda.kernels.reduce import team_blocks, team_size
from minirt.backends.cuda.launch import Fault, launch, scalar
from minirt.backends.cuda.sources import spelled
from minirt.backends.cuda.tiles import Cores
from minirt.backends.cuda.views import entry, optional_view, wide
from minirt.core.dtypes import INT32
from minirt.dispatch.workbench import Workbench
from minirt.graph.ir import Node
from minirt.opdefs.recurrent import DIRECTIONS, LSTM


def lstm_refusal(node: Node[LSTM]) -> str | None:
    return next((f"has no activation {op.name}" for op in node.op.activations if not has_function(type(op))), None)


@on_cuda("LSTM", "steps").unless(lstm_refusal).register
def lstm(node: Node[LSTM], bench: Workbench) -> None:
    dtype = node.x.dtype
    working = wide(dtype)
    x, w, r, bias, lengths, hidden, cell, peepholes = (optional_view(bench, node.optional_input(i)) for i in range(8))
    y, last_hidden, last_cell = map(bench.view, node.outputs)
    assert x and w and r
    steps, passes, batch, units = y.shape
    if lengths:
        check_range(bench, node.input(4), 0, steps, Fault(f"{node}: lengths must be from 0 to {steps}"))
    lengths = dense(bench, lengths, INT32) if lengths else bench.constant(np.full(batch, steps, INT32))
    peepholes = peepholes or bench.constant(np.zeros((passes, 3 * units), dtype))
    hidden, cell = (
        dense(bench, (steps and given) or filled(bench, 0, dtype, last_cell.shape), working) for given in (hidden, cell)
    )
    from_inputs = bench.temporary((steps, batch, 4 * units), working)
    spare = bench.temporary((batch, units), working)
    gemm = CudaGemm(Cores(node.cores))
    team = team_size(batch * units, units, adjacent=True)
    for index, backwards in enumerate(DIRECTIONS[node.op.direction]):
        biases = [Term("Add", entry(bias, index).narrow(0, start, 4 * units)) for start in (0, 4 * units) if bias]
        if steps:
            gemm.matmul(bench, x, entry(w, index).transpose((1, 0)), Output.of(from_inputs, biases))
        functions = [term_of(f, dtype) for f in node.op.activations_of(index)]
        instance = spelled("lstm_step", dtype, *(term.type for term in functions), spelled("Team", team, True))
        fields = {
            "r": entry(r, index),
            "peepholes": entry(peepholes, index),
            "lengths": lengths,
            "cell": entry(cell, index),
            "batch": batch,
            "units": units,
            "couple_gates": int(node.op.couple_gates),
            "clip": scalar(node.op.clip, working),
            "activations": [term.fields(working) for term in functions],
        }
        now = entry(hidden, index)
        following = spare
        for step in range(steps)[:: -1 if backwards else 1]:
            moving = {"from_inputs": entry(from_inputs, step), "y": entry(entry(y, step), index), "step": step}
            moving |= {"hidden": now, "next_hidden": following}
            launch(bench, instance, {"p": fields | moving}, team_blocks(batch * units, team))
            now, following = following, now
        copy(bench, now, entry(last_hidden, index))
    copy(bench, cell, last_cell)
