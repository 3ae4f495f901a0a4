"""Record, the base of every immutable value in minirt.

It is declared as a frozen dataclass is, and `dataclasses.fields` works on it. But `@dataclass` compiles six methods for
each class at import, which would take as long as loading MobileNetV2. A record compiles one, when it is first made.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, ClassVar, NoReturn, TypeVar, dataclass_transform

REQUIRED = dataclasses.MISSING  # in place of a default

Kind = TypeVar("Kind", bound="Record")


@functools.cache
def dataclass_fields(kind: Any) -> dict[str, dataclasses.Field[object]]:
    fields = [(name, object, dataclasses.field(default=default)) for name, default in kind._defaults.items()]
    return vars(dataclasses.make_dataclass("StandIn", fields, init=False, eq=False))["__dataclass_fields__"]


class DataclassFields:
    """What makes a class a dataclass to the standard library."""

    def __get__(self, instance: object, owner: type) -> dict[str, dataclasses.Field[object]]:
        return dataclass_fields(owner)


@dataclass_transform(frozen_default=True)
class Record:
    """A subclass declares fields, with plain defaults or none. With `eq=False` it equals only itself."""

    _defaults: ClassVar[dict[str, object]] = {}
    __dataclass_fields__: ClassVar[Any] = DataclassFields()

    def __init_subclass__(cls, eq: bool = True) -> None:
        super().__init_subclass__()
        names = [name for name, kind in cls.__annotations__.items() if getattr(kind, "__origin__", 0) is not ClassVar]
        cls._defaults = cls._defaults | {name: vars(cls).get(name, REQUIRED) for name in names}
        cls.__init__ = Record.__init__  # type: ignore[method-assign]
        if not eq:
            cls.__eq__, cls.__hash__ = object.__eq__, object.__hash__  # type: ignore[method-assign]

    def __init__(self, /, *values: object, **named: object) -> None:
        initialise = type(self).__init__ = initialiser(type(self))  # type: ignore[method-assign]
        initialise(self, *values, **named)

    def __eq__(self, other: object) -> bool:
        return self.__dict__ == other.__dict__ if type(other) is type(self) else NotImplemented

    def __hash__(self) -> int:
        return hash(tuple(self.__dict__.values()))

    def __repr__(self) -> str:
        return f"{type(self).__qualname__}({', '.join(f'{name}={value!r}' for name, value in self.__dict__.items())})"

    def __setattr__(self, name: str, value: object = None) -> NoReturn:
        raise dataclasses.FrozenInstanceError(f"cannot change the field {name!r} of a {type(self).__name__}")

    __delattr__ = __setattr__


def initialiser(kind: type[Record]) -> Callable[..., None]:
    parameters = []
    optional = False
    for name, default in kind._defaults.items():
        if default is REQUIRED and optional and "*" not in parameters:
            parameters.append("*")  # a required field that follows an optional one is given by name
        optional |= default is not REQUIRED
        parameters.append(name if default is REQUIRED else f"{name}=__defaults[{name!r}]")
    body = "".join(f"; __state[{name!r}] = {name}" for name in kind._defaults)
    scope: dict[str, Any] = {"__defaults": kind._defaults}
    exec(f"def __init__(__self, {', '.join(parameters)}): __state = __self.__dict__{body}", scope)
    scope["__init__"].__qualname__ = kind.__name__
    return scope["__init__"]


def replace(record: Kind, /, **changes: object) -> Kind:
    """A copy with some fields changed."""
    copy = object.__new__(type(record))
    state = record.__dict__ | changes
    object.__setattr__(copy, "__dict__", state)
    if len(state) != len(record._defaults):
        raise TypeError(f"{type(record).__name__} takes {tuple(record._defaults)}, got {tuple(changes)}")
    return copy
