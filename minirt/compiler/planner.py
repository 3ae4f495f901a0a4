"""Makes the plans of one section of a program. It decides which sizes are free, and keeps their traces."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from minirt.compiler.driver import make_plan
from minirt.compiler.sections import Section
from minirt.compiler.settings import Settings
from minirt.core.device import Array
from minirt.core.dtypes import TensorType
from minirt.core.errors import InputError, MinirtError
from minirt.core.free_sizes import Trace
from minirt.dispatch.plan import Plan
from minirt.graph.builder import Builder
from minirt.graph.control import NeedsRun
from minirt.graph.ir import Graph, Value
from minirt.graph.program import Program

SIGNATURES_KEPT = 16  # the inputs' ranks, dtypes and sizes of 0 and 1 make one, and each is compiled on its own
# After these the long way is tried. It words a user's mistake best, and serves code that cannot take a free size.
LONG_WAY_ERRORS: tuple[type[Exception], ...] = (Exception,)

BATCH_OF_ONE = (
    "The model works with a batch of 1, so that size is probably baked into a Reshape: "
    "run one input at a time, or export the model with a free batch axis."
)

BAKED_IN = "The file declares {!r} as {}, and that size seems to be baked in: export the model with the new one."

Inputs = Mapping[str, Array | TensorType]  # types will do for those that decide no shape


class Planner:
    """For one thread at a time."""

    def __init__(self, program: Program, section: Section, settings: Settings) -> None:
        self.program, self.section, self.settings = program, section, settings
        self._declared = {spec.name: spec.shape for spec in program.inputs}
        self._traces: dict[tuple[Any, ...], Trace] = {}  # by signature, the latest last
        self._busy_in: int | None = None  # the process

    def plan(self, inputs: Inputs) -> tuple[Plan, bool]:
        """And whether it came by binding free sizes, in which case its nodes still have those."""
        values = {
            name: Value(x.shape, x.dtype, np.array(x) if name in self.section.deciding else None)
            for name, x in inputs.items()
        }
        if self._busy_in != os.getpid():  # a signal handler may run the model in the middle of a replay
            try:
                self._busy_in = os.getpid()
                if plan := self._bound_plan(values):
                    return plan, True
            except NeedsRun:
                raise
            except LONG_WAY_ERRORS:
                pass
            finally:
                self._busy_in = None
        return make_plan(lambda: self._expanded_with_hint(values), self.settings), False

    def _signature(self, name: str, x: Value) -> tuple[int | None, ...]:
        """None where a size is free: wherever the file does not fix it. But 0 and 1 send most code another way."""
        declared = x.shape if x.constant is not None else self._declared.get(name) or (None,) * x.ndim
        return tuple(
            None if given is None and size > 1 else size for size, given in zip(x.shape, declared, strict=True)
        )

    def _bound_plan(self, inputs: Mapping[str, Value]) -> Plan | None:
        """The contents of an input that decides a shape are free too."""
        shapes, free = {name: self._signature(name, x) for name, x in inputs.items()}, list[Any]()
        for name, x in inputs.items():
            free += [size for size, kept in zip(x.shape, shapes[name], strict=True) if kept is None]
            free += [] if x.constant is None else [x.constant]
        if not free:
            return None
        signature = (*shapes.values(), *(x.dtype for x in inputs.values()))
        trace = self._traces[signature] = self._traces.pop(signature, Trace())
        if len(self._traces) > SIGNATURES_KEPT:
            del self._traces[next(iter(self._traces))]
        symbols = iter(trace.inputs(free))

        def stand_in(name: str, x: Value) -> Value:
            shape = tuple(next(symbols) if size is None else size for size in shapes[name])
            return Value(shape, x.dtype, None if x.constant is None else next(symbols))

        return make_plan(lambda: self._expanded({n: stand_in(n, x) for n, x in inputs.items()}), self.settings, trace)

    def _expanded(self, inputs: Mapping[str, Value]) -> Graph:
        ports = {name: Value(x.shape, x.dtype) for name, x in inputs.items()}
        values = ports | {name: inputs[name] for name in self.section.deciding}
        builder = Builder(limits=self.settings.limits)
        self.program.expand(builder, self.section.instructions, values)
        outputs = {name: self.program.look_up(name, values) for name in self.section.outputs}
        self._require_batch(inputs, outputs)
        return builder.finish(ports, outputs)

    def _require_batch(self, inputs: Mapping[str, Value], outputs: Mapping[str, Value]) -> None:
        """A Reshape to [1, -1] takes any batch without complaint, and runs its images together."""
        declared, names = self.program.file_shapes, {tensor: name for name, tensor in self.program.tensor_names.items()}
        for name, x in inputs.items():
            if name in self._declared and (before := declared.get(name)) and x.ndim > 1 and before[0] is not None:
                for tensor, y in outputs.items() if x.shape[0] != before[0] else ():
                    own = declared.get(names.get(tensor, tensor)) or ()
                    if len(own) > 1 and own[:1] == y.shape[:1] == before[:1] and y.shape[1:] != own[1:]:
                        raise InputError(f"a batch of {x.shape[0]} gives {tensor!r} the shape {y.shape}")

    def _expanded_with_hint(self, inputs: Mapping[str, Value]) -> Graph:
        try:
            return self._expanded(inputs)
        except InputError as error:
            for name, x in inputs.items():
                if name in self._declared and (shape := self.program.file_shapes.get(name)) and x.shape != shape:
                    raise InputError(f"{error}. {BAKED_IN.format(name, shape)}") from error.__cause__
            if self._takes_only_one_image(inputs):
                raise InputError(f"{error}. {BATCH_OF_ONE}") from error.__cause__
            raise

    def _takes_only_one_image(self, inputs: Mapping[str, Value]) -> bool:
        """Whether inputs that were refused would do, were they a batch of 1."""
        batched = {name for name, shape in self._declared.items() if shape and shape[0] is None} - self.section.deciding
        batches = {name: x for name, x in inputs.items() if name in batched and x.shape[0] > 1}
        if len({x.shape[0] for x in batches.values()}) != 1:
            return False
        try:
            self._expanded({**inputs, **{name: Value((1, *x.shape[1:]), x.dtype) for name, x in batches.items()}})
        except MinirtError:
            return False
        return True
