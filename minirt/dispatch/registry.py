"""The kernel registry: how a kernel is declared, and how one is chosen for a node."""

import importlib
import numbers
from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, Self, TypeVar

from minirt.core.dtypes import ALL_TYPES, CPU, as_dtype, dtype_name
from minirt.core.errors import KernelError
from minirt.core.free_sizes import per_shape
from minirt.core.immutable import Record, replace
from minirt.core.strides import Strides, is_dense
from minirt.dispatch.workbench import Workbench
from minirt.graph.ir import Node, Value
from minirt.opdefs.base import OPS

REFERENCE = "reference"

Prepare = Callable[[Node[Any], Workbench], None]
Refusal = Callable[[Node[Any]], str | None]
StrideRule = Callable[[Node[Any], Value, Strides], bool]
Function = TypeVar("Function", bound=Callable[..., Any])


def dense_only(node: Node, value: Value, strides: Strides) -> bool:
    return is_dense(value.shape, strides)


def any_strides(node: Node, value: Value, strides: Strides) -> bool:
    return True


class Kernel(Record):
    """One way to run an op on a device."""

    op: str
    device: str = CPU
    label: str = ""
    priority: int = 0
    # The dtypes that inputs may have, by position. An input that is not listed may have any.
    dtypes: Mapping[int, tuple[str, ...]] = MappingProxyType({})
    refusals: tuple[Refusal, ...] = ()
    cost: Callable[[Node[Any]], float] = lambda node: 0
    takes_strides: StrideRule = dense_only
    # Which kinds of node it takes: `None` for both plain and quantized ones.
    quantized: bool | None = False
    fuses: bool = False  # it takes nodes with an epilogue
    only_copies: bool = False  # it emits nothing for data that the planner has already put in place
    built_in: bool = True  # any other kernel runs only when it is asked for
    rounds: bool = False  # it rounds its operands, so it runs only when it is asked for or the node may round
    in_python: bool = False  # a user's function of NumPy arrays
    tolerance: float = 1e-5  # relative to the largest output, in float32
    prepare: Prepare = lambda node, bench: None
    late_refusal: Refusal = lambda node: None  # what only calling a user's function tells

    def refusal(self, node: Node) -> str | None:
        """Why this kernel cannot run the node, or None if it can."""
        for position, allowed in self.dtypes.items():
            value = node.optional_input(position)
            if value and dtype_name(value.dtype) not in allowed:
                name = node.op.input_names()[position]
                return f"takes {' or '.join(allowed)} for {name}, not {dtype_name(value.dtype)}"
        if self.quantized is not None and self.quantized != (node.scales is not None):
            return "takes only quantized nodes" if self.quantized else "does not take quantized nodes"
        if node.epilogue and not self.fuses:
            return "does not fuse an epilogue"
        for refuse in self.refusals:
            if reason := refuse(node):
                return reason
        return None

    def tried_refusal(self, node: Node) -> str | None:
        return self.refusal(node) or self.late_refusal(node)

    def is_offered(self, node: Node) -> bool:
        """Whether the user's choices let it compete for the node."""
        return self.label == node.pin if node.pin else self.built_in and (node.may_round or not self.rounds)

    @property
    def signature(self) -> str:
        names = OPS[self.op].input_names()
        types = "; ".join(f"{names[position]}: {', '.join(allowed)}" for position, allowed in self.dtypes.items())
        return ("quantized " if self.quantized else "") + (types or "any type")


_kernels: dict[tuple[str, str], dict[str, Kernel]] = {}
_loaded_devices: set[str] = set()
registrations = 0  # of users' kernels: a plan that is cached by label is stale once this changes


def run_reference(node: Node, bench: Workbench) -> None:
    bench.add_python(node.evaluate, node)


def table_of(op: str, device: str) -> dict[str, Kernel]:
    """On any device, an op's NumPy reference is also a kernel: the last resort, and the oracle for the others."""
    if op in OPS and (op, device) not in _kernels:
        rule = any_strides if device == CPU else dense_only
        reference = Kernel(op, device, REFERENCE, -100, takes_strides=rule, quantized=None, prepare=run_reference)
        _kernels.setdefault((op, device), {REFERENCE: reference})
    return _kernels.get((op, device), {})


def kernels_of(op: str, device: str) -> dict[str, Kernel]:
    """An op's kernels by label, highest priority first. A back end registers its kernels on first use."""
    if device not in _loaded_devices:
        importlib.import_module(f"minirt.backends.{device}.kernels")
        _loaded_devices.add(device)
    return table_of(op, device)


def all_kernels(device: str) -> list[Kernel]:
    return [kernel for op in sorted(OPS) for kernel in kernels_of(op, device).values()]


def add_kernel(kernel: Kernel) -> None:
    global registrations
    registrations += not kernel.built_in
    table = table_of(kernel.op, kernel.device) | {kernel.label: kernel}
    ranked = sorted(table.values(), key=lambda each: (-each.priority, each.label))
    _kernels[kernel.op, kernel.device] = {each.label: each for each in ranked}


def candidates(node: Node, device: str) -> list[Kernel]:
    """The pinned kernel, else those of the highest priority among the built-in ones that take the node."""
    found: list[Kernel] = []
    for kernel in kernels_of(node.op.name, device).values():
        if found and kernel.priority < found[0].priority:
            break
        if kernel.is_offered(node) and kernel.refusal(node) is None:
            found.append(kernel)
    return found


def has_fast_kernel(node: Node, device: str) -> bool:
    kernels = (kernel for kernel in kernels_of(node.op.name, device).values() if kernel.is_offered(node))
    may_merge = (k for k in kernels if (k.built_in or k.fuses or k.quantized) and k.label != REFERENCE)
    return any(not kernel.tried_refusal(node) for kernel in may_merge)


def required_candidates(node: Node, device: str) -> list[Kernel]:
    if found := candidates(node, device):
        return found
    wanted = f"kernel labelled {node.pin!r}" if node.pin else "kernel"
    inputs = ", ".join(str(value) for value in node.inputs if value)
    raise KernelError(f"no {device} {wanted} takes {node} with inputs {inputs}.\n{describe_kernels(node, device)}")


@per_shape
def lowest_index(*costs: float) -> int:
    return costs.index(min(costs))


def cheapest(node: Node, kernels: Sequence[Kernel]) -> Kernel:
    """On a tie, the first by label. Import order never decides."""
    return kernels[0] if len(kernels) == 1 else kernels[lowest_index(*(kernel.cost(node) for kernel in kernels))]


def select_kernel(node: Node, device: str) -> Kernel:
    return cheapest(node, required_candidates(node, device))


def describe_kernels(node: Node, device: str) -> str:
    lines = [f"Registered for {node.op.name} on {device}:"]
    for kernel in kernels_of(node.op.name, device).values():
        lines.append(f"  {kernel.label} ({kernel.signature}): {kernel.refusal(node) or 'would take it'}")
    return "\n".join(lines)


def dtype_names(specs: Sequence[object]) -> tuple[str, ...]:
    """Naming bfloat16 must not import the package that defines it."""
    return tuple([spec if type(spec) is str and spec in ALL_TYPES else dtype_name(as_dtype(spec)) for spec in specs])


class Declaration:
    """A kernel being declared. Each method returns a new declaration, so a partial one can be shared."""

    def __init__(self, kernel: Kernel) -> None:
        if not isinstance(kernel.op, str) or kernel.op not in OPS:
            raise KernelError(f"there is no op {kernel.op!r}; the ops are {', '.join(sorted(OPS))}")
        self._kernel = kernel

    def _with(self, **changes: object) -> Self:
        return type(self)(replace(self._kernel, **changes))

    def device(self, device: str) -> Self:
        """The device that it runs on."""
        return self._with(device=device)

    def dtype(self, *first_input: Any, **named_inputs: Any) -> Self:
        """The dtypes that the first input may have, and by keyword a dtype or a tuple of them for any other."""
        constraints = {**self._kernel.dtypes, **({0: dtype_names(first_input)} if first_input else {})}
        for name, allowed in named_inputs.items():
            if name not in (names := OPS[self._kernel.op].input_names()):
                raise KernelError(f"{self._kernel.op} has no input {name!r}; its inputs are {', '.join(names)}")
            constraints[names.index(name)] = dtype_names(allowed if isinstance(allowed, tuple) else (allowed,))
        return self._with(dtypes=dict(sorted(constraints.items())))

    def label(self, label: str) -> Self:
        """The name by which it is asked for."""
        return self._with(label=label)

    def tolerance(self, tolerance: float) -> Self:
        """The relative error that `check_kernel` allows it in float32. The default is 1e-5."""
        if not isinstance(tolerance, numbers.Real) or not 0 <= tolerance < 1:
            raise KernelError(f"a tolerance must be a number from 0 to below 1, got {tolerance!r}")
        return self._with(tolerance=tolerance)


class BuiltIn(Declaration):
    """Declares one of minirt's own kernels, whose function prepares a node and emits its steps."""

    def priority(self, priority: int) -> Self:
        """Among the kernels that take a node unasked, the highest priority wins."""
        return self._with(priority=priority)

    def unless(self, refusal: Refusal) -> Self:
        return self._with(refusals=(*self._kernel.refusals, refusal))

    def cost(self, estimate: Callable[[Node[Any]], float]) -> Self:
        return self._with(cost=estimate)

    def strides(self, rule: StrideRule) -> Self:
        return self._with(takes_strides=rule)

    def quantized(self, quantized: bool | None = True) -> Self:
        return self._with(quantized=quantized)

    def fuses(self) -> Self:
        return self._with(fuses=True)

    def rounds(self) -> Self:
        return self._with(rounds=True)

    def only_copies(self) -> Self:
        return self._with(only_copies=True)

    def register(self, prepare: Function) -> Function:
        add_kernel(replace(self._kernel, prepare=prepare))
        return prepare


def built_in(op: str) -> BuiltIn:
    return BuiltIn(Kernel(op))
