"""Walks the structures in which core/free_sizes.py meets its symbols.

They are tuples, lists, dicts, slices, records, bound methods and partial calls. A *part* has a name or a position.
"""

import functools
import types

import numpy

from minirt.core import immutable

cdef object ndarray = numpy.ndarray
cdef object partial = functools.partial
cdef object MethodType = types.MethodType
cdef object Record = immutable.Record
# Besides functions, and whatever hashes by its value.
cdef tuple UNCHANGING = (type(None), types.MappingProxyType, types.ModuleType)

MARK_START = "<free "   # of a symbol in text


cdef inline bint is_number(thing) noexcept:
    return thing is None or type(thing) is int or type(thing) is float or type(thing) is bool


cdef inline bint hashes_by_value(thing) except -1:
    return type(thing).__hash__ is not None and type(thing).__hash__ is not object.__hash__


cdef dict parts_of(thing):
    """None for what is no structure."""
    kind = type(thing)
    if kind is tuple or kind is list:
        return dict(enumerate(thing))
    if kind is dict:
        return thing
    if issubclass(kind, Record):
        return thing.__dict__
    if kind is slice:
        return {0: thing.start, 1: thing.stop, 2: thing.step}
    if kind is MethodType:
        return {0: thing.__self__}
    return dict(enumerate(thing.args)) if kind is partial else None


def changed(original, tuple names, /, *values):
    """A copy of a structure with new values for some of its parts."""
    cdef Py_ssize_t index
    kind = type(original)
    if kind is dict:
        parts = (<dict>original).copy()
    elif kind is tuple or kind is list:
        parts = list(original)
    elif kind is slice:
        parts = [original.start, original.stop, original.step]
    elif kind is partial:
        parts = list(original.args)
    elif kind is MethodType:
        return MethodType(original.__func__, values[0])
    else:
        parts = (<dict?>original.__dict__).copy()
    for index in range(len(names)):
        parts[names[index]] = values[index]
    if kind is dict or kind is list:
        return parts
    if kind is tuple:
        return tuple(parts)
    if kind is slice:
        return slice(*parts)
    if kind is partial:
        return partial(original.func, *parts, **original.keywords)
    record = object.__new__(kind)
    object.__setattr__(record, "__dict__", parts)
    return record


cdef object with_parts(thing, dict new_parts):
    """A list or a dict is copied even if it has none."""
    if new_parts or type(thing) is list or type(thing) is dict:
        return changed(thing, tuple(new_parts), *new_parts.values())
    return thing


cpdef lifted(thing, type symbol, dict known, entry):
    """A symbol from `entry` for a structure that has symbols within it. Any other as it is now, and will stay."""
    if type(thing) is str and MARK_START in <str>thing:
        raise RuntimeError(f"text would keep the size at hand for every shape: {thing!r}")
    cdef dict parts = None if is_number(thing) else parts_of(thing)
    if parts is None:
        return thing
    cdef dict new_parts = {}, free = {}
    cdef list identities = [id(thing)], seen = [thing]
    for name, part in parts.items():
        new = part if is_number(part) else lifted(part, symbol, known, entry)
        identities += name, id(new)
        seen.append(new)
        if issubclass(type(new), symbol):
            free[name] = new
            new_parts[name] = 0
        elif new is not part:
            new_parts[name] = new
    key = ("lifted", *identities)
    if key not in known:
        result = with_parts(thing, new_parts)
        if free:
            result = entry(changed, result, tuple(free), *free.values())
        known[key] = result, seen   # which keeps their ids from being used again
    return known[key][0]


cpdef freeze(thing):
    """For what has been lifted, so that its lists and dicts are the trace's own."""
    cdef dict parts = parts_of(thing)
    if type(thing) is ndarray:
        thing.flags.writeable = False
    elif parts is not None:
        for part in parts.values():
            if not is_number(part):
                freeze(part)
    elif not (hashes_by_value(thing) or callable(thing) or isinstance(thing, UNCHANGING)):
        raise TypeError(f"a {type(thing).__name__} cannot go with a free size, since it could change")


cpdef substituted(thing, type symbol, number_for, dict copies):
    """A structure with something else in the place of each symbol. What it shares stays shared."""
    if issubclass(type(thing), symbol):
        return number_for(thing)
    cdef dict parts = parts_of(thing), new_parts = {}
    if parts is None:
        return thing
    if id(thing) not in copies:
        for name, part in parts.items():
            new = part if is_number(part) else substituted(part, symbol, number_for, copies)
            if new is not part:
                new_parts[name] = new
        copies[id(thing)] = with_parts(thing, new_parts)
    return copies[id(thing)]
