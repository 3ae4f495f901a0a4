"""Recurrent layers over a whole sequence, with ONNX's layouts and gate orders."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from minirt.core.dtypes import FLOATS, TensorType
from minirt.opdefs.base import Op, require, require_integers, require_same_dtype, require_shape
from minirt.opdefs.elementwise import Sigmoid, Tanh, Unary

# For each pass over the sequence, whether it runs backwards.
DIRECTIONS = {"forward": (False,), "reverse": (True,), "bidirectional": (False, True)}

States = list[np.ndarray]


class Recurrent(Op, abstract=True):
    """With D passes (2 if bidirectional, else 1), G gates and H hidden units:

        x [steps, batch, inputs]    w [D, GH, inputs]    r [D, GH, H]    bias [D, 2GH], w's and then r's
        lengths [batch]    each state [D, batch, H]    first result [steps, D, batch, H]

    Steps beyond a sequence's length give zeros and leave its state alone. A sequence of length 0 gives a zero state.
    """

    direction: str = "forward"
    activations: tuple[Unary, ...] = ()
    clip: float = math.inf

    dtypes = FLOATS
    gates: ClassVar[int]
    usual_activations: ClassVar[tuple[Unary, ...]]

    def activations_of(self, index: int) -> tuple[Unary, ...]:
        count = len(self.usual_activations)
        return self.activations[count * index : count * (index + 1)] or self.usual_activations

    def activate(self, activation: Unary, total: np.ndarray) -> np.ndarray:
        return activation.reference(np.clip(total, -self.clip, self.clip))

    def infer(
        self,
        x: TensorType,
        w: TensorType,
        r: TensorType,
        bias: TensorType | None = None,
        lengths: TensorType | None = None,
        hidden: TensorType | None = None,
    ) -> tuple[TensorType, ...]:
        known = ", ".join(DIRECTIONS)
        require(self.direction in DIRECTIONS, f"direction must be one of {known}, got {self.direction!r}")
        passes, count = len(DIRECTIONS[self.direction]), len(self.activations)
        wanted = len(self.usual_activations) * passes
        require(count in (0, wanted), f"activations needs {wanted} entries, got {count}")
        require(self.clip > 0, f"clip must be above 0, got {self.clip}")
        require(x.ndim == r.ndim == 3, f"x and r must have 3 axes, got shapes {x.shape} and {r.shape}")
        (steps, batch, inputs), units = x.shape, r.shape[-1]
        state = TensorType((passes, batch, units), x.dtype)
        require_shape("r", r, (passes, self.gates * units, units))
        require_shape("w", w, (passes, self.gates * units, inputs))
        require_shape("bias", bias, (passes, 2 * self.gates * units))
        require_shape("lengths", lengths, (batch,))
        require_shape("hidden", hidden, state.shape)
        require_same_dtype(x=x, w=w, r=r, bias=bias, hidden=hidden)
        require_integers("lengths", lengths)
        return TensorType((steps, *state.shape), x.dtype), state

    def advance(self, index: int, from_input: Any, r: Any, r_bias: Any, states: States, peepholes: Any) -> States:
        """One step of pass `index`: the next states, the hidden one first."""
        raise NotImplementedError

    def scan(self, x: Any, w: Any, r: Any, bias: Any, lengths: Any, given: Sequence[Any], peepholes: Any = None) -> Any:
        (steps, batch, _), (passes, width, units) = x.shape, r.shape
        lengths = np.full(batch, steps) if lengths is None else lengths
        require(bool(((lengths >= 0) & (lengths <= steps)).all()), f"lengths must be from 0 to {steps}, got {lengths}")
        bias = np.zeros((passes, 2 * width)) if bias is None else bias
        states = [np.zeros((passes, batch, units)) if state is None else state.copy() for state in given]
        y = np.zeros((steps, passes, batch, units))
        for index, backwards in enumerate(DIRECTIONS[self.direction]):
            from_inputs = x @ w[index].T + bias[index, :width]
            for step in range(steps)[:: -1 if backwards else 1]:
                live = step < lengths
                before = [state[index, live] for state in states]
                after = self.advance(index, from_inputs[step, live], r[index], bias[index, width:], before, peepholes)
                for state, value in zip(states, after, strict=True):
                    state[index, live] = value
                y[step, index, live] = after[0]
        return y, *(np.where(lengths[:, None] > 0, state, 0) for state in states)

    def reference(
        self,
        x: np.ndarray,
        w: np.ndarray,
        r: np.ndarray,
        bias: np.ndarray | None = None,
        lengths: np.ndarray | None = None,
        hidden: np.ndarray | None = None,
    ) -> tuple[np.ndarray, ...]:
        return self.scan(x, w, r, bias, lengths, [hidden])

    def flops(self, inputs: Sequence[Any], output: TensorType) -> int:
        x, w, r = inputs[:3]
        return 2 * x.shape[0] * x.shape[1] * (w.size + r.size)


class RNN(Recurrent):
    """`hidden = tanh(x @ w + hidden @ r + bias)`. The results and the layouts are as for LSTM, with no cell."""

    gates, usual_activations = 1, (Tanh(),)

    def advance(self, index: int, from_input: Any, r: Any, r_bias: Any, states: States, peepholes: Any) -> States:
        return [self.activate(self.activations_of(index)[0], from_input + states[0] @ r.T + r_bias)]


class GRU(Recurrent):
    """Gated recurrent units, with gates in the order update, reset, candidate. The layouts are LSTM's.

    With `resets_after`, as in PyTorch and Keras, the reset gate scales the hidden state's product and not the state.
    """

    resets_after: bool = False

    gates, usual_activations = 3, (Sigmoid(), Tanh())

    def advance(self, index: int, from_input: Any, r: Any, r_bias: Any, states: States, peepholes: Any) -> States:
        (of_gates, of_candidate), (hidden,), last = self.activations_of(index), states, 2 * r.shape[1]
        update, reset = np.split(
            self.activate(of_gates, from_input[:, :last] + hidden @ r[:last].T + r_bias[:last]), 2, 1
        )
        if self.resets_after:
            from_state = reset * (hidden @ r[last:].T + r_bias[last:])
        else:
            from_state = (reset * hidden) @ r[last:].T + r_bias[last:]
        return [(1 - update) * self.activate(of_candidate, from_input[:, last:] + from_state) + update * hidden]


class LSTM(Recurrent):
    """Long short-term memory. Gives every step's hidden state, the last hidden state and the last cell state.

    With D passes (2 if bidirectional, else 1) and H hidden units, and gates in the order input, output, forget, cell:

        x [steps, batch, inputs]    w [D, 4H, inputs]    r [D, 4H, H]    bias [D, 8H], w's and then r's
        lengths [batch]    hidden, cell [D, batch, H]    peepholes [D, 3H]    first result [steps, D, batch, H]

    `activations` has three for each pass: of the gates, the candidate and the cell; by default sigmoid, tanh, tanh.
    `clip` bounds what goes into the first two. With `couple_gates`, the forget gate is one less the input gate.
    Steps beyond a sequence's length give zeros and leave its state alone. A sequence of length 0 gives a zero state.
    """

    couple_gates: bool = False

    gates, usual_activations = 4, (Sigmoid(), Tanh(), Tanh())

    @property
    def largest_cell(self) -> float:
        return math.inf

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
        y, state = super().infer(x, w, r, bias, lengths, hidden)
        require_shape("cell", cell, state.shape)
        require_shape("peepholes", peepholes, (state.shape[0], 3 * state.shape[-1]))
        require_same_dtype(x=x, cell=cell, peepholes=peepholes)
        return y, state, state

    def advance(self, index: int, from_input: Any, r: Any, r_bias: Any, states: States, peepholes: Any) -> States:
        (of_gates, of_candidate, of_cell), (hidden, cell) = self.activations_of(index), states
        input_sum, output_sum, forget_sum, candidate_sum = np.split(from_input + hidden @ r.T + r_bias, 4, axis=-1)

        def gate(total: np.ndarray, position: int) -> np.ndarray:
            peeped = 0 if peepholes is None else np.split(peepholes[index], 3)[position] * cell
            return self.activate(of_gates, total + peeped)

        input_gate = gate(input_sum, 0)
        forget_gate = 1 - input_gate if self.couple_gates else gate(forget_sum, 2)
        cell = forget_gate * cell + input_gate * self.activate(of_candidate, candidate_sum)
        cell = np.clip(cell, -self.largest_cell, self.largest_cell)
        return [gate(output_sum, 1) * of_cell.reference(cell), cell]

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
        return self.scan(x, w, r, bias, lengths, [hidden, cell], peepholes)


class ClippedLSTM(LSTM):
    """TFLite's LSTM, whose cell state is kept within plus and minus `cell_clip`."""

    cell_clip: float = math.inf

    @property
    def largest_cell(self) -> float:
        return self.cell_clip
