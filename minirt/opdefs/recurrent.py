"""Recurrent layers over a whole sequence, with ONNX's layouts and gate orders."""

import math
from typing import ClassVar

import numpy as np

from minirt.core.dtypes import FLOATS, TensorType
from minirt.core.immutable import Record
from minirt.opdefs.base import Inputs, Op, choice, require, require_integers, require_same_dtype, require_shape
from minirt.opdefs.elementwise import Sigmoid, Tanh, Unary

# For each pass over the sequence, whether it runs backwards.
DIRECTIONS = {"forward": (False,), "reverse": (True,), "bidirectional": (False, True)}

States = list[np.ndarray]
Given = np.ndarray | None


class Pass(Record):
    """What one pass over the sequence applies to its states."""

    activations: tuple[Unary, ...]
    r: np.ndarray
    bias: np.ndarray  # that of r
    peepholes: Given


class Recurrent(Op, abstract=True):
    """The layouts and the rules are those that LSTM describes, with `gates` in the place of its 4."""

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
        choice("direction", self.direction, DIRECTIONS)
        passes = len(DIRECTIONS[self.direction])
        count = len(self.activations)
        wanted = len(self.usual_activations) * passes
        require(count in (0, wanted), f"activations needs {wanted} entries, got {count}")
        require(self.clip > 0, f"clip must be above 0, got {self.clip}")
        require(x.ndim == r.ndim == 3, f"x and r must have 3 axes, got shapes {x.shape} and {r.shape}")
        steps, batch, inputs = x.shape
        units = r.shape[-1]
        state = TensorType((passes, batch, units), x.dtype)
        require_shape("r", r, (passes, self.gates * units, units))
        require_shape("w", w, (passes, self.gates * units, inputs))
        require_shape("bias", bias, (passes, 2 * self.gates * units))
        require_shape("lengths", lengths, (batch,))
        require_shape("hidden", hidden, state.shape)
        require_same_dtype(x=x, w=w, r=r, bias=bias, hidden=hidden)
        require_integers("lengths", lengths)
        return TensorType((steps, *state.shape), x.dtype), state

    def advance(self, own: Pass, from_input: np.ndarray, states: States) -> States:
        """One step: the next states, the hidden one first."""
        raise NotImplementedError

    def scan(
        self, x: np.ndarray, w: np.ndarray, r: np.ndarray, bias: Given, lengths: Given, *first: Given, peepholes: Given
    ) -> tuple[np.ndarray, ...]:
        steps, batch, _ = x.shape
        passes, width, units = r.shape
        lengths = np.full(batch, steps) if lengths is None else lengths
        require(bool(((lengths >= 0) & (lengths <= steps)).all()), f"lengths must be from 0 to {steps}, got {lengths}")
        bias = np.zeros((passes, 2 * width)) if bias is None else bias
        states = [np.zeros((passes, batch, units)) if state is None else state.copy() for state in first]
        y = np.zeros((steps, passes, batch, units))
        for index, backwards in enumerate(DIRECTIONS[self.direction]):
            own_peepholes = None if peepholes is None else peepholes[index]
            own = Pass(self.activations_of(index), r[index], bias[index, width:], own_peepholes)
            from_inputs = x @ w[index].T + bias[index, :width]
            for step in range(steps)[:: -1 if backwards else 1]:
                live = step < lengths
                after = self.advance(own, from_inputs[step, live], [state[index, live] for state in states])
                for state, value in zip(states, after, strict=True):
                    state[index, live] = value
                y[step, index, live] = after[0]
        return y, *(np.where(lengths[:, None] > 0, state, 0) for state in states)

    def reference(
        self,
        x: np.ndarray,
        w: np.ndarray,
        r: np.ndarray,
        bias: Given = None,
        lengths: Given = None,
        hidden: Given = None,
    ) -> tuple[np.ndarray, ...]:
        return self.scan(x, w, r, bias, lengths, hidden, peepholes=None)

    def flops(self, inputs: Inputs, output: TensorType) -> int:
        x, w, r = inputs[:3]
        return 2 * x.shape[0] * x.shape[1] * (w.size + r.size)


class RNN(Recurrent):
    """`hidden = tanh(x @ w + hidden @ r + bias)`. The results and the layouts are as for LSTM, with no cell."""

    gates = 1
    usual_activations = (Tanh(),)

    def advance(self, own: Pass, from_input: np.ndarray, states: States) -> States:
        return [self.activate(own.activations[0], from_input + states[0] @ own.r.T + own.bias)]


class GRU(Recurrent):
    """Gated recurrent units, with gates in the order update, reset, candidate. The layouts are LSTM's.

    With `resets_after`, as in PyTorch and Keras, the reset gate scales the hidden state's product and not the state.
    """

    resets_after: bool = False

    gates = 3
    usual_activations = (Sigmoid(), Tanh())

    def advance(self, own: Pass, from_input: np.ndarray, states: States) -> States:
        of_gates, of_candidate = own.activations
        (hidden,) = states
        last = 2 * hidden.shape[1]  # where the candidate's part starts
        gate_sums = from_input[:, :last] + hidden @ own.r[:last].T + own.bias[:last]
        update, reset = np.split(self.activate(of_gates, gate_sums), 2, axis=1)
        if self.resets_after:
            from_state = reset * (hidden @ own.r[last:].T + own.bias[last:])
        else:
            from_state = (reset * hidden) @ own.r[last:].T + own.bias[last:]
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

    gates = 4
    usual_activations = (Sigmoid(), Tanh(), Tanh())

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

    def advance(self, own: Pass, from_input: np.ndarray, states: States) -> States:
        of_gates, of_candidate, of_cell = own.activations
        hidden, cell = states
        input_sum, output_sum, forget_sum, candidate_sum = np.split(
            from_input + hidden @ own.r.T + own.bias, 4, axis=-1
        )

        def gate(total: np.ndarray, position: int) -> np.ndarray:
            peeped = 0 if own.peepholes is None else np.split(own.peepholes, 3)[position] * cell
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
        bias: Given = None,
        lengths: Given = None,
        hidden: Given = None,
        cell: Given = None,
        peepholes: Given = None,
    ) -> tuple[np.ndarray, ...]:
        return self.scan(x, w, r, bias, lengths, hidden, cell, peepholes=peepholes)


class ClippedLSTM(LSTM):
    """TFLite's LSTM, whose cell state is kept within plus and minus `cell_clip`."""

    cell_clip: float = math.inf

    @property
    def largest_cell(self) -> float:
        return self.cell_clip
