"""Free sizes: how the compiler runs once for a model, and a new shape only repeats its arithmetic.

The importers, the passes and the kernels are plain code over numbers. Where a size is free they are given a `Size`,
which acts as the number at hand and also writes down in a `Trace` what is done with it:

    out = (height + 2 - 3) // 2 + 1     entries of arithmetic
    if out == 1: ...                    a *guard*: the comparison, and that it was false
    range(out)                          whatever needs a real int fixes the size, with the guard `out == 112`

To *replay* a trace is to work its entries out for other sizes. If all its guards hold, the code would have taken the
very same way, so its result is the recorded one with the new numbers in it. If not, the code runs again and leaves a
second trace. Where the outcome of a comparison changes with the shape, `larger` and `smaller` need no guard, and nor
does anything within a `@per_shape` function, whose whole call is one entry.

Code that knows nothing of this is slower or fails loudly, but is not wrong, since a number has no other way out:

- A guard on a float or an array compares bits. Each entry also guards its result's type, and that it raises nothing.
- A trace copies the lists and dicts that it is given, makes arrays read-only, and takes nothing else that can change.
- A size in text carries a mark of its own, so it matches no other text. Only an error may hold it, and loses the mark.
- A size that was kept beyond its trace, as in a closure, refuses all use. A `functools.partial` may hold one.
"""

import functools
import itertools
import math
import operator
import re
import sys
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from contextvars import ContextVar
from typing import Any, TypeVar, cast

import numpy as np

from minirt._kernels import extension
from minirt.core.errors import MinirtError

Function = TypeVar("Function", bound=Callable[..., Any])
Result = TypeVar("Result")
Number = TypeVar("Number", int, float)
Operator = Callable[..., object]

MOST_STAGE_TRACES = 8  # each has a graph, which may hold folded weights
MOST_BINDING_TRACES = 16

native = extension("replay")
structures = extension("structures")
MARK = structures.MARK_START + r"\d+\.\d+>"
_recording: ContextVar["Trace | None"] = ContextVar("recording", default=None)
_serial_numbers = itertools.count()


class Trace:
    """Straight-line code over a list of values, which are those of the latest sizes. For one thread at a time."""

    def __init__(self, earlier: "Trace | None" = None) -> None:
        self.has_free_sizes: bool = earlier is not None and earlier.has_free_sizes
        self.values: list[Any] = [False, True]  # an entry that "writes" one of these is a guard, which expects it
        self.result: Any = None
        self.serial_number = next(_serial_numbers)
        # Why stages ran again, for reports. A new trace follows the old one up to the entry at which that stopped.
        self.departures: Counter[str] = earlier.departures if earlier else Counter()
        self._departure = -1
        self._lineage: set[int] = {self.serial_number, *(earlier._lineage if earlier else ())}
        self._imports: list[tuple[int, list[Any], int]] = []  # from the values of earlier stages
        self._entries: list[tuple[int, Callable[..., object], tuple[int, ...]]] = []
        self._known: dict[Hashable, Any] = {}  # while recording: what has a place among the values already
        self._later: dict[Hashable, tuple[Trace, ...]] = {}  # the traces that build on this one, the latest first

    def inputs(self, values: Sequence[object]) -> list[Any]:
        """Make this the first stage, with a number or an array for each thing that is free."""
        self.values[2:] = values
        self.has_free_sizes = bool(values)
        return [symbol_for(value)(self, index) for index, value in enumerate(values, 2)]

    def stage(self, function: Callable[..., Result], *arguments: object) -> tuple[Result, "Trace"]:
        """`function(*arguments)` with its sizes still free, and the trace for the next stage to build on."""
        trace = self._replay_or_record(function, MOST_STAGE_TRACES, function, arguments)
        return trace.result, trace

    def bind(self, key: Hashable, function: Callable[..., Result], *arguments: object) -> Result:
        """`function(*arguments)` with numbers for its sizes. `key` tells this call from the others of the stage."""
        if not self.has_free_sizes:
            return function(*arguments)
        return value_of(self._replay_or_record(key, MOST_BINDING_TRACES, lifted_call, (function, *arguments)).result)

    def _replay_or_record(
        self, key: Hashable, most: int, function: Callable[..., object], arguments: Sequence[object]
    ) -> "Trace":
        traces = self._later.get(key, ())
        for trace in traces:
            if trace._code.replay():
                if trace is not traces[0]:
                    self._later[key] = (trace, *(other for other in traces if other is not trace))
                return trace
        trace = Trace(self)
        if key is function:
            trace._departure = max((old._code.reached for old in traces), default=-1)
        trace.record(function, *arguments)
        self._later[key] = (trace, *traces[: most - 1])
        return trace

    def record(self, function: Callable[..., Result], *arguments: object) -> Result:
        token = _recording.set(self if self.has_free_sizes else None)
        try:
            self.result = function(*arguments)
        except MinirtError as error:
            error.args = (re.sub(MARK, "", str(error)),)
            raise
        finally:
            _recording.reset(token)
        self._code = native.Code(self.values, self._imports, self._entries)
        self._known = {}
        self._entries = []
        return self.result

    def _place(self, operand: object) -> int:
        if isinstance(operand, Symbol):
            if operand.trace is self:
                return operand.index
            key: Hashable = (operand.trace, operand.index)
        else:
            key = operand if type(operand) is int else (id(operand),)
        if key not in self._known:
            if not isinstance(operand, Symbol):
                structures.freeze(operand)
            elif operand.trace.serial_number in self._lineage:
                self._imports.append((len(self.values), operand.trace.values, operand.index))
            else:
                raise RuntimeError("a free size was used after its trace had ended")
            self._known[key] = len(self.values)
            self.values.append(value_of(operand))
        return self._known[key]

    def entry(self, function: Callable[..., Any], *operands: object, is_guard: bool = False) -> Any:
        """Work out `function(*operands)` now and on each replay. Gives its symbol, or for a guard its truth."""
        key: tuple[Any, ...] = (function, is_guard, *map(self._place, operands))
        found = self._known.get(key)
        if found is None:
            values = self.values
            try:
                value = function(*[values[place] for place in key[2:]])
            except Exception:
                fixed(operands)  # for code that catches this and goes on
                raise
            if len(self._entries) == self._departure:
                self.departures[departure(function)] += 1
            self._entries.append((int(value) if is_guard else len(values), function, key[2:]))
            found = self._known[key] = bool(value) if is_guard else symbol_for(value)(self, len(values))
            if not is_guard:
                values.append(value)
        return found

    def lift(self, thing: object) -> Any:
        """A symbol for a structure that has symbols within it. Any other is given as it is now, and stays so."""
        return structures.lifted(thing, Symbol, self._known, self.entry)


def departure(function: Callable[..., object]) -> str:
    """Where the code that is being recorded stands."""
    import traceback

    frames = [frame for frame, _ in traceback.walk_stack(sys._getframe()) if frame.f_globals is not globals()]
    nodes = (frame.f_locals.get("instruction") or frame.f_locals.get("node") for frame in frames)
    reason = "needs a size as a plain number" if function is same else "goes another way for some sizes"
    return f"at {next(filter(None, nodes), 'the graph')}, `{frames[0].f_code.co_qualname.partition('.<')[0]}` {reason}"


def recording() -> Trace:
    trace = _recording.get()
    if trace is None:
        raise RuntimeError("a free size was used after its trace had ended")
    return trace


def lifted_call(function: Callable[..., object], *arguments: object) -> Any:
    return recording().lift(function(*arguments))


def value_of(thing: Any) -> Any:
    """For the sizes at hand, and with no guard: so only for what cannot change a result, such as a message."""
    return thing.trace.values[thing.index] if isinstance(thing, Symbol) else thing


def substituted(thing: Result, number_for: Callable[["Symbol"], object]) -> Result:
    return structures.substituted(thing, Symbol, number_for, {})


def bound(thing: Result) -> Result:
    """A copy of a structure with the numbers at hand for its symbols, and no guard."""
    return substituted(thing, value_of)


def fixed(thing: Result) -> Result:
    """The same with a guard on each number, for code that has to have real ones."""
    return substituted(thing, guarded_value) if _recording.get() or isinstance(thing, Symbol) else thing


def guarded_value(symbol: "Symbol") -> object:
    value = value_of(symbol)
    if not recording().entry(same, symbol, value, is_guard=True):
        raise TypeError(f"a {type(value).__name__} that does not equal itself cannot be guarded")
    return value


def same(a: object, b: object) -> bool:
    """To `==`, a NaN differs from itself and -0.0 is 0.0."""
    if isinstance(a, float | np.generic | np.ndarray):
        a = np.asarray(a)
        b = np.asarray(b)
        return (a.dtype, a.shape, a.tobytes()) == (b.dtype, b.shape, b.tobytes())
    return bool(a == b)


def per_shape(function: Function) -> Function:
    """Marks a pure function that runs for each shape, on real numbers, so that its branches need no guards.

    A bool or None that it gives becomes a guard, and so does the length of a tuple or a list.
    """

    @functools.wraps(function)
    def call(*arguments: object) -> Any:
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
    value = value_of(symbol)
    if value is None:
        return None
    if isinstance(value, bool | np.bool_):
        return trace.entry(bool, symbol, is_guard=True)
    if type(value) in (tuple, list):
        count = fixed(trace.entry(len, symbol))
        return type(value)(unpacked(trace, trace.entry(operator.getitem, symbol, index)) for index in range(count))
    return symbol


# `==` on two shapes would guard each size on its own, and fail for new sizes that give the same answer.
are_equal: Callable[[object, object], bool] = per_shape(operator.eq)


def is_always_one(size: int) -> bool:
    """For a shortcut that a free size can do without, since sides shrink to 1 at depths that vary with the input."""
    return type(size) is not Size and size == 1


def larger(a: Number, b: Number) -> Number:
    """`max`, with no guard on which it is."""
    return recording().entry(native.larger, a, b) if type(a) is Size or type(b) is Size else b if b > a else a


def smaller(a: Number, b: Number) -> Number:
    return recording().entry(native.smaller, a, b) if type(a) is Size or type(b) is Size else b if b < a else a


class Symbol:
    """One of a trace's values. Whatever is asked of it that a subclass does not record, fixes it."""

    __slots__ = ("index", "trace")

    def __init__(self, trace: Trace, index: int) -> None:
        self.trace = trace
        self.index = index

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """So that `isinstance(size, int)` holds."""
        return type(self.trace.values[self.index])

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(fixed(self), name)

    def __format__(self, spec: str) -> str:
        mark = f"{structures.MARK_START}{self.trace.serial_number}.{self.index}>" if _recording.get() else ""
        return format(self.trace.values[self.index], spec) + mark

    def __repr__(self) -> str:
        return format(self)

    def __bool__(self) -> bool:
        return recording().entry(bool, self, is_guard=True)

    def __eq__(self, other: object) -> Any:
        return fixed(self) == other

    def __hash__(self) -> int:
        return hash(fixed(self))

    def __reduce_ex__(self, protocol: object) -> tuple[object, ...]:
        return operator.getitem, ([fixed(self)], 0)

    def __array__(self, dtype: np.dtype | None = None, copy: bool | None = None) -> np.ndarray:
        return np.array(fixed(self), dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: object, **named: object) -> Any:
        return getattr(ufunc, method)(*map(fixed, inputs), **named)


def is_whole(size: "Size") -> bool:
    return type(size.trace.values[size.index]) is int


def arithmetic(function: Operator, neutral: int | None = None, swapped: bool = False) -> Any:
    def method(self: "Size", other: object) -> Any:
        if type(other) is int and other == neutral and is_whole(self):
            return self
        if not isinstance(other, Size | int | float | np.number):
            return NotImplemented
        return recording().entry(function, *((other, self) if swapped else (self, other)))

    return method


def both_ways(function: Operator, neutral: int | None = None) -> tuple[Any, Any]:
    return arithmetic(function, neutral), arithmetic(function, swapped=True)


def unary(function: Operator) -> Any:
    return lambda self, *digits: recording().entry(function, self, *digits)


def comparison(function: Operator) -> Any:
    def method(self: "Size", other: object) -> Any:
        if other is self and is_whole(self):
            return function(0, 0)
        if not isinstance(other, Size | int | float | np.number):
            return NotImplemented
        return recording().entry(function, self, other, is_guard=True)

    return method


add = arithmetic(operator.add)
subtract = arithmetic(operator.sub)
multiply = arithmetic(operator.mul, 1)


class Size(Symbol):
    """A number that depends on the free sizes."""

    __slots__ = ("base", "offset")

    def __init__(self, trace: Trace, index: int) -> None:
        self.trace = trace
        self.index = index
        self.base: Size | None = None  # if it is that plus the offset
        self.offset = 0

    def __add__(self, other: object) -> Any:
        """Constants are gathered, so that a convolution that keeps a size gives the very same Size."""
        if type(other) is not int or not is_whole(self):
            return add(self, other)
        base = self if self.base is None else self.base
        if self.offset + other == 0:
            return base
        result = recording().entry(operator.add, base, self.offset + other)
        result.base = base
        result.offset = self.offset + other
        return result

    def __sub__(self, other: object) -> Any:
        if type(other) is Size and is_whole(self) and is_whole(other):
            own_base, other_base = (x if x.base is None else x.base for x in (self, other))
            if own_base is other_base:
                return self.offset - other.offset
        return self + -other if type(other) is int else subtract(self, other)

    def __mul__(self, other: object) -> Any:
        return 0 if type(other) is int and other == 0 and is_whole(self) else multiply(self, other)

    __radd__ = __add__
    __rmul__ = __mul__
    __rsub__ = arithmetic(operator.sub, swapped=True)
    __floordiv__, __rfloordiv__ = both_ways(operator.floordiv, 1)
    __truediv__, __rtruediv__ = both_ways(operator.truediv)
    __mod__, __rmod__ = both_ways(operator.mod)
    __pow__, __rpow__ = both_ways(operator.pow)
    __lshift__, __rlshift__ = both_ways(operator.lshift)
    __rshift__, __rrshift__ = both_ways(operator.rshift)
    __and__, __rand__ = both_ways(operator.and_)
    __or__, __ror__ = both_ways(operator.or_)
    __neg__ = unary(operator.neg)
    __abs__ = unary(abs)
    __round__ = unary(round)
    __floor__ = unary(math.floor)
    __ceil__ = unary(math.ceil)
    __eq__ = comparison(operator.eq)
    __ne__ = comparison(operator.ne)
    __lt__ = comparison(operator.lt)
    __le__ = comparison(operator.le)
    __gt__ = comparison(operator.gt)
    __ge__ = comparison(operator.ge)
    __hash__ = Symbol.__hash__

    def __divmod__(self, other: int) -> tuple[int, int]:
        return self // other, self % other

    def __rdivmod__(self, other: int) -> tuple[int, int]:
        return other // self, other % self

    def __index__(self) -> int:
        return operator.index(fixed(cast(int, self)))

    def __int__(self) -> int:
        return int(fixed(cast(int, self)))

    def __float__(self) -> float:
        return float(fixed(cast(float, self)))


def integer(number: Any) -> int:
    """`int`, which leaves a size free."""
    return cast(int, number) if type(number) is Size and is_whole(number) else int(number)


class Table(np.lib.mixins.NDArrayOperatorsMixin, Symbol):
    """An array that depends on the free sizes: a shape as a tensor, or the cells that a resize reads."""

    cells: np.ndarray | None = None  # its elements as objects, if it was made of those
    __array_ufunc__ = Symbol.__array_ufunc__

    def __getattr__(self, name: str) -> Any:
        if self.cells is not None and name in ("shape", "size", "ndim", "item", "tolist"):
            return getattr(self.cells, name)
        if name == "dtype":
            return value_of(self).dtype  # which a replay guards with its type
        if name in ("shape", "size", "ndim"):
            return unpacked(recording(), recording().entry(getattr, self, name))
        if name == "reshape" and self.cells is not None:
            return lambda *shape: table_of(cells_of(self).reshape(*shape), self.dtype)
        if name in ("astype", "item", "reshape", "tolist", "transpose"):
            return functools.partial(per_shape(getattr(np.ndarray, name)), self)
        return super().__getattr__(name)

    def __getitem__(self, index: object) -> Any:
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


def objects(numbers: Sequence[object]) -> np.ndarray:
    """`np.array` would ask each Size for its number."""
    return np.fromiter(numbers, object, len(numbers))


def symbol_for(value: object) -> type[Symbol]:
    return Size if isinstance(value, int | float | np.number) else Table if isinstance(value, np.ndarray) else Symbol
