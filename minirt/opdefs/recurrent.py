"""The LSTM over a whole sequence, with ONNX's layouts and gate order."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from minirt.core.dtypes import FLOATS, TensorType
from minirt.opdefs.base import Op, require, require_integers, require_same_dtype, require_shape
from minirt.opdefs.elementwise import Sigmoid, Tanh, Unary

# For each pass over the sequence, whether it runs backwards.
DIRECTIONS = {"forward": (False,), "reverse": (True,), "bidirectional": (False, True)}


class LSTM(Op):
    """Long short-term memory. Gives every step's hidden state, the last hidden state and the last cell state.

    With D passes (2 if bidirectional, else 1) and H hidden units, and gates in the order input, output, forget, cell:

        x [steps, batch, inputs]    w [D, 4H, inputs]    r [D, 4H, H]    bias [D, 8H], w's and then r's
        lengths [batch]    hidden, cell [D, batch, H]    peepholes [D, 3H]    first result [steps, D, batch, H]

    `activations` has three for each pass: of the gates, the candidate and the cell; by default sigmoid, tanh, tanh.
    `clip` bounds what goes into the first two. With `couple_gates`, the forget gate is one less the input gate.
    Steps beyond a sequence's length give zeros and leave its state alone.
    """

    direction: str = "forward"
    activations: tuple[Unary, ...] = ()
    clip: float = math.inf
    couple_gates: bool = False

    dtypes = FLOATS

    def infer(
        self,
        x: TensorType,
        w: TensorType,
        r: TensorType,
        bias: TensorType | None = None,
        lengths: TensorType | None = None,
        hidden: TensorType | None = None,
        cell: TensorType | None = None,
        peepholes: TensorType | None = None,
    ) -> tuple[TensorType, ...]:
        known = ", ".join(DIRECTIONS)
        require(self.direction in DIRECTIONS, f"direction must be one of {known}, got {self.direction!r}")
        passes, count = len(DIRECTIONS[self.direction]), len(self.activations)
        require(count in (0, 3 * passes), f"activations needs {3 * passes} entries, got {count}")
        require(self.clip > 0, f"clip must be above 0, got {self.clip}")
        require(x.ndim == r.ndim == 3, f"x and r must have 3 axes, got shapes {x.shape} and {r.shape}")
        (steps, batch, inputs), units = x.shape, r.shape[-1]
        state = TensorType((passes, batch, units), x.dtype)
        require_shape("r", r, (passes, 4 * units, units))
        require_shape("w", w, (passes, 4 * units, inputs))
        require_shape("bias", bias, (passes, 8 * units))
        require_shape("lengths", lengths, (batch,))
        require_shape("hidden", hidden, state.shape)
        require_shape("cell", cell, state.shape)
        require_shape("peepholes", peepholes, (passes, 3 * units))
        require_same_dtype(x=x, w=w, r=r, bias=bias, hidden=hidden, cell=cell, peepholes=peepholes)
        require_integers("lengths", lengths)
        return TensorType((steps, *state.shape), x.dtype), state, state

    def advance(
        self, index: int, sums: np.ndarray, cell: np.ndarray, peepholes: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """One step of pass `index`: the next hidden and cell states, from the four gates' weighted sums."""
        of_gates, of_candidate, of_cell = self.activations[3 * index : 3 * index + 3] or (Sigmoid(), Tanh(), Tanh())
        input_sum, output_sum, forget_sum, candidate_sum = np.split(sums, 4, axis=-1)
        input_peephole, output_peephole, forget_peephole = np.split(peepholes, 3)

        def activate(activation: Unary, total: np.ndarray) -> np.ndarray:
            return activation.reference(np.clip(total, -self.clip, self.clip))

        input_gate = activate(of_gates, input_sum + input_peephole * cell)
        forget_gate = 1 - input_gate if self.couple_gates else activate(of_gates, forget_sum + forget_peephole * cell)
        cell = forget_gate * cell + input_gate * activate(of_candidate, candidate_sum)
        return activate(of_gates, output_sum + output_peephole * cell) * of_cell.reference(cell), cell

    def reference(
        self,
        x: np.ndarray,
        w: np.ndarray,
        r: np.ndarray,
        bias: np.ndarray | None = None,
        lengths: np.ndarray | None = None,
        hidden: np.ndarray | None = None,
        cell: np.ndarray | None = None,
        peepholes: np.ndarray | None = None,
    ) -> tuple[np.ndarray, ...]:
        (steps, batch, _), (passes, _, units) = x.shape, r.shape
        lengths = np.full(batch, steps) if lengths is None else lengths
        require(bool(((lengths >= 0) & (lengths <= steps)).all()), f"lengths must be from 0 to {steps}, got {lengths}")
        bias = np.zeros((passes, 8 * units)) if bias is None else bias
        peepholes = np.zeros((passes, 3 * units)) if peepholes is None else peepholes
        hidden, cell = (np.zeros((passes, batch, units)) if state is None else state.copy() for state in (hidden, cell))
        y = np.zeros((steps, passes, batch, units))
        for index, backwards in enumerate(DIRECTIONS[self.direction]):
            from_inputs = x @ w[index].T + bias[index].reshape(2, 4 * units).sum(axis=0)
            for step in range(steps)[:: -1 if backwards else 1]:
                live = step < lengths
                sums = from_inputs[step, live] + hidden[index, live] @ r[index].T
                hidden[index, live], cell[index, live] = self.advance(index, sums, cell[index, live], peepholes[index])
                y[step, index, live] = hidden[index, live]
        return y, hidden, cell

    def flops(self, inputs: Sequence[Any], output: TensorType) -> int:
        x, w, r = inputs[:3]
        return 2 * x.shape[0] * x.shape[1] * (w.size + r.size)
