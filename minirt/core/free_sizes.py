"""Free sizes: how the compiler runs once for a model, and a new shape only repeats its arithmetic.

The importers, the passes and the kernels are plain code over numbers. Where a size is free they are given a `Size`,
which acts as the number at hand and also writes down in a `Trace` what is done with it:

    out = (height + 2 - 3) // 2 + 1     entries of arithmetic
    if out == 1: ...                    a *guard*: the comparison, and that it was false
    range(out)                          whatever needs a real int fixes the size, with the guard `out == 112`

To *replay* a trace is to work its entries out for other sizes. If all its guards hold, the code would have taken the
very same way, so its result is the recorded one with the new numbers in it. If not, the code runs again and leaves a
second trace. Code that knows nothing of this is therefore never wrong, only slower.

Two things keep it quick. Where the outcome of a comparison changes with the shape, `larger` and `smaller` need no
guard, and nor does anything within a `@per_shape` function, whose whole call is one entry. And a size is not hashed or
converted where arithmetic will do. Never keep a Size for later in a closure or in text: `functools.partial` holds one.
"""

import functools
import operator
from collections.abc import Callable, Hashable, Sequence
from contextvars import ContextVar
from types import MethodType
from typing import Any, TypeVar, cast

import numpy as np

from minirt._kernels import extension
from minirt.core.immutable import Record

Function = TypeVar("Function", bound=Callable[..., Any])
Result = TypeVar("Result")
Number = TypeVar("Number", int, float)

MOST_STAGE_TRACES = 4  # each has a graph, which may hold folded weights
MOST_BINDING_TRACES = 16

native = extension("replay")
_recording: ContextVar["Trace | None"] = ContextVar("recording", default=None)


class Trace:
    """Straight-line code over a list of values, which are those of the latest sizes. For one thread at a time."""

    def __init__(self, has_free_sizes: bool = False) -> None:
        self.has_free_sizes = has_free_sizes
        self.values: list[Any] = [False, True]  # an entry that "writes" one of these is a guard, which expects it
        self.result: Any = None
        self._imports: list[tuple[int, list[Any], int]] = []  # from the values of earlier stages
        self._entries: list[tuple[int, Callable[..., Any], tuple[Any, ...]]] = []
        self._known: dict[Hashable, Any] = {}  # while recording: what has a place among the values already
        self._later: dict[Hashable, tuple[Trace, ...]] = {}  # the traces that build on this one, the latest first

    def inputs(self, values: Sequence[Any]) -> list[Any]:
        """Make this the first stage, with a number or an array for each thing that is free."""
        self.values[2:], self.has_free_sizes = values, bool(values)
        return [symbol_for(value)(self, index) for index, value in enumerate(values, 2)]

    def stage(self, function: Callable[..., Result], *arguments: Any) -> tuple[Result, "Trace"]:
        """`function(*arguments)` with its sizes still free, and the trace for the next stage to build on."""
        trace = self._replay_or_record(function, MOST_STAGE_TRACES, function, arguments)
        return trace.result, trace

    def bind(self, key: Hashable, function: Callable[..., Result], *arguments: Any) -> Result:
        """`function(*arguments)` with numbers for its sizes. `key` tells this call from the others of the stage."""
        if not self.has_free_sizes:
            return function(*arguments)
        return value_of(self._replay_or_record(key, MOST_BINDING_TRACES, lifted_call, (function, *arguments)).result)

    def _replay_or_record(self, key: Hashable, most: int, function: Any, arguments: Sequence[Any]) -> "Trace":
        traces = self._later.get(key, ())
        for trace in traces:
            if trace._code.replay():
                if trace is not traces[0]:
                    self._later[key] = (trace, *(other for other in traces if other is not trace))
                return trace
        trace = Trace(self.has_free_sizes)
        trace._record(function, arguments)
        self._later[key] = (trace, *traces[: most - 1])
        return trace

    def _record(self, function: Callable[..., Any], arguments: Sequence[Any]) -> None:
        token = _recording.set(self if self.has_free_sizes else None)
        try:
            self.result = function(*arguments)
        finally:
            _recording.reset(token)
        self._code = native.Code(self.values, self._imports, self._entries)
        self._known, self._entries = {}, []

    def _place(self, operand: Any) -> int:
        if isinstance(operand, Symbol):
            if operand.trace is self:
                return operand.index
            key: Hashable = (operand.trace, operand.index)
        else:
            key = operand if type(operand) is int else (id(operand),)
        if key not in self._known:
            self._known[key] = len(self.values)
            self.values.append(value_of(operand))
            if isinstance(operand, Symbol):
                self._imports.append((self._known[key], operand.trace.values, operand.index))
        return self._known[key]

    def entry(self, function: Callable[..., Any], *operands: Any, is_guard: bool = False) -> Any:
        """Work out `function(*operands)` now and on each replay. Gives its symbol, or for a guard its truth."""
        key: tuple[Any, ...] = (function, is_guard, *map(self._place, operands))
        found = self._known.get(key)
        if found is None:
            values = self.values
            value = function(*[values[place] for place in key[2:]])
            self._entries.append((int(value) if is_guard else len(values), function, key[2:]))
            found = self._known[key] = bool(value) if is_guard else symbol_for(value)(self, len(values))
            if not is_guard:
                values.append(value)
        return found

    def lift(self, thing: Any) -> Any:
        """A symbol for a structure that has symbols within it, or else the structure itself."""
        kind = type(thing)
        if kind in LEAVES or isinstance(thing, Symbol):
            return thing
        if (key := ("lifted", id(thing))) not in self._known:
            lifted = thing
            if kind is dict or isinstance(thing, Record):
                parts = {name: self.lift(part) for name, part in (thing if kind is dict else vars(thing)).items()}
                if free := {name: part for name, part in parts.items() if isinstance(part, Symbol)}:
                    lifted = self.entry(native.changed, thing, (*free,), *free.values())
            elif kind in STRUCTURES and (kind is not functools.partial or thing.args):
                take_apart, put_together = STRUCTURES[kind]
                pieces = [*map(self.lift, take_apart(thing))]
                if any(isinstance(piece, Symbol) for piece in pieces):
                    lifted = self.entry(put_together, *pieces)
            self._known[key] = lifted, thing  # which keeps its id from being used again
        return self._known[key][0]


def partial_parts(call: functools.partial[Any]) -> tuple[Any, ...]:
    return functools.partial(call.func, **call.keywords) if call.keywords else call.func, *call.args


LEAVES = {int, float, bool, str, bytes, type(None), np.ndarray}
# How to take each apart, and how to put it together again.
STRUCTURES: dict[type, tuple[Callable[[Any], Any], Callable[..., Any]]] = {
    tuple: (iter, native.make_tuple),
    list: (iter, native.make_list),
    slice: (operator.attrgetter("start", "stop", "step"), slice),
    MethodType: (operator.attrgetter("__func__", "__self__"), MethodType),
    functools.partial: (partial_parts, functools.partial),
}


def recording() -> Trace:
    trace = _recording.get()
    if trace is None:
        raise RuntimeError("a free size was used after its trace had ended")
    return trace


def lifted_call(function: Callable[..., Any], *arguments: Any) -> Any:
    return recording().lift(function(*arguments))


def value_of(thing: Any) -> Any:
    """For the sizes at hand, and with no guard: so only for what cannot change a result, such as a message."""
    return thing.trace.values[thing.index] if isinstance(thing, Symbol) else thing


def bound(thing: Result) -> Result:
    """A copy of a structure with the numbers at hand for its symbols, and no guard."""
    return value_of(Trace().lift(thing))


def fixed(thing: Result) -> Result:
    """The same with a guard on each number, for code that has to have real ones."""
    trace = _recording.get()
    lifted = trace.lift(thing) if trace else thing
    if trace and isinstance(lifted, Symbol):
        trace.entry(same, lifted, lifted.value, is_guard=True)
    return value_of(lifted)


def same(a: Any, b: Any) -> bool:
    return (a.shape, a.tobytes()) == (b.shape, b.tobytes()) if isinstance(a, np.ndarray) else bool(a == b)


def per_shape(function: Function) -> Function:
    """Marks a pure function that runs for each shape, on real numbers, so that its branches need no guards.

    It gives a number, an array, a tuple of them, or something that only goes into a step. A bool becomes a guard.
    """

    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        trace = _recording.get()
        if trace is not None:
            operands = [*map(trace.lift, arguments)]
            if any(isinstance(operand, Symbol) for operand in operands):
                return unpacked(trace, trace.entry(function, *operands))
        return function(*arguments)

    return cast(Function, call)


def memoized(function: Function) -> Function:
    """For a pure function that a model's layers call with the same few arguments. Hashing would fix a free size."""
    cached = functools.lru_cache(maxsize=1024)(function)
    return cast(Function, functools.wraps(function)(lambda *given: (function if _recording.get() else cached)(*given)))


def unpacked(trace: Trace, symbol: "Symbol") -> Any:
    if isinstance(symbol.value, bool | np.bool_):
        return trace.entry(bool, symbol, is_guard=True)
    if isinstance(symbol.value, tuple | list):
        count = fixed(trace.entry(len, symbol))
        return tuple(unpacked(trace, trace.entry(operator.getitem, symbol, index)) for index in range(count))
    return symbol


def larger(a: Number, b: Number) -> Number:
    """`max`, with no guard on which it is."""
    return recording().entry(native.larger, a, b) if type(a) is Size or type(b) is Size else b if b > a else a


def smaller(a: Number, b: Number) -> Number:
    return recording().entry(native.smaller, a, b) if type(a) is Size or type(b) is Size else b if b < a else a


class Symbol:
    """One of a trace's values."""

    __slots__ = ("index", "trace")

    def __init__(self, trace: Trace, index: int) -> None:
        self.trace, self.index = trace, index

    value = property(value_of)

    def __repr__(self) -> str:
        return repr(self.value)

    def __format__(self, spec: str) -> str:
        return format(self.value, spec)

    def __bool__(self) -> bool:
        return recording().entry(bool, self, is_guard=True)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(fixed(self), dtype)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **named: Any) -> Any:
        return getattr(ufunc, method)(*map(fixed, inputs), **named)


def arithmetic(function: Callable[[Any, Any], Any], neutral: int | None = None, swapped: bool = False) -> Any:
    def method(self: "Size", other: Any) -> Any:
        if type(other) is int and other == neutral and type(self.value) is int:
            return self
        if not isinstance(other, int | float | Size):
            return NotImplemented
        return recording().entry(function, *((other, self) if swapped else (self, other)))

    return method


def comparison(function: Callable[[Any, Any], Any]) -> Any:
    def method(self: "Size", other: Any) -> Any:
        if other is self and type(self.value) is int:
            return function(0, 0)
        return (
            recording().entry(function, self, other, is_guard=True)
            if isinstance(other, int | float | Size)
            else NotImplemented
        )

    return method


add, subtract, multiply = arithmetic(operator.add), arithmetic(operator.sub), arithmetic(operator.mul, 1)


class Size(Symbol):
    """A number that depends on the free sizes."""

    __slots__ = ("_sum",)

    def __add__(self, other: Any) -> Any:
        """Constants are gathered, so that a convolution that keeps a size gives the very same Size."""
        if type(other) is not int or type(self.value) is not int:
            return add(self, other)
        base, offset = getattr(self, "_sum", (self, 0))
        if offset + other == 0:
            return base
        result = recording().entry(operator.add, base, offset + other)
        result._sum = base, offset + other
        return result

    def __sub__(self, other: Any) -> Any:
        if type(other) is Size and type(self.value) is type(other.value) is int:
            (base, offset), (other_base, other_offset) = (getattr(x, "_sum", (x, 0)) for x in (self, other))
            if base is other_base:
                return offset - other_offset
        return self + -other if type(other) is int else subtract(self, other)

    def __mul__(self, other: Any) -> Any:
        return 0 if type(other) is type(self.value) is int and other == 0 else multiply(self, other)

    __radd__, __rmul__, __rsub__ = __add__, __mul__, arithmetic(operator.sub, swapped=True)
    __floordiv__, __rfloordiv__ = arithmetic(operator.floordiv, 1), arithmetic(operator.floordiv, swapped=True)
    __truediv__, __rtruediv__ = arithmetic(operator.truediv), arithmetic(operator.truediv, swapped=True)
    __mod__, __rmod__ = arithmetic(operator.mod), arithmetic(operator.mod, swapped=True)
    __eq__, __ne__, __lt__ = comparison(operator.eq), comparison(operator.ne), comparison(operator.lt)
    __le__, __gt__, __ge__ = comparison(operator.le), comparison(operator.gt), comparison(operator.ge)

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __neg__(self) -> Any:
        return recording().entry(operator.neg, self)

    def __abs__(self) -> Any:
        return recording().entry(abs, self)

    def __hash__(self) -> int:
        return hash(fixed(self))

    def __index__(self) -> int:
        return operator.index(fixed(cast(Any, self)))

    def __int__(self) -> int:
        return int(fixed(cast(Any, self)))

    def __float__(self) -> float:
        return float(fixed(cast(Any, self)))


def integer(number: Any) -> int:
    """`int`, which leaves a size free."""
    return cast(int, number) if type(number) is Size and type(number.value) is int else int(number)


class Table(Symbol, np.lib.mixins.NDArrayOperatorsMixin):
    """An array that depends on the free sizes: a shape as a tensor, or the cells that a resize reads."""

    cells: np.ndarray | None = None  # its elements as objects, if it was made of those

    def __getattr__(self, name: str) -> Any:
        if self.cells is not None and name in ("shape", "size", "ndim", "item", "tolist"):
            return getattr(self.cells, name)
        if name == "dtype":
            return self.value.dtype
        if name in ("shape", "size", "ndim"):
            return unpacked(recording(), recording().entry(getattr, self, name))
        if name == "reshape" and self.cells is not None:
            return lambda *shape: table_of(cells_of(self).reshape(*shape), self.dtype)
        if name in ("astype", "item", "reshape", "tolist", "transpose"):
            return functools.partial(per_shape(getattr(np.ndarray, name)), self)
        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(fixed(self), name)

    def __getitem__(self, index: Any) -> Any:
        return per_shape(operator.getitem)(self, index)

    def __iter__(self) -> Any:
        return iter(fixed(self))

    def __len__(self) -> int:
        return int(self.shape[0])


def table_of(cells: np.ndarray, dtype: np.dtype) -> Any:
    """From an array of objects. Each element stays what it is: a shape's channels stay a plain number."""
    table = per_shape(np.array)(cells.tolist(), dtype) if cells.size else cells.astype(dtype)
    if isinstance(table, Table):
        table.cells = cells
    return table


def cells_of(array: Any) -> np.ndarray:
    """The inverse of `table_of`."""
    if not isinstance(array, Table):
        return array.astype(object)
    return objects(array.reshape(-1).tolist()).reshape(fixed(array.shape)) if array.cells is None else array.cells


def objects(numbers: Sequence[Any]) -> np.ndarray:
    """`np.array` would ask each Size for its number."""
    return np.fromiter(numbers, object, len(numbers))


def symbol_for(value: Any) -> type[Symbol]:
    return Size if isinstance(value, int | float | np.number) else Table if isinstance(value, np.ndarray) else Symbol
