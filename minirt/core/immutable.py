"""Frozen dataclasses that cost no time at import.

`@dataclass(frozen=True)` compiles six methods for each class. For the classes that a model needs, that takes as long
as loading MobileNetV2. Records share one set of methods instead. `dataclasses.fields` and `replace` work on them.
"""

import dataclasses
import inspect
from typing import Any, ClassVar, NoReturn, dataclass_transform


@dataclasses.dataclass(frozen=True, init=False, repr=False, eq=False)
class Frozen:
    """Lets an ordinary frozen dataclass extend a record."""


def declared_fields(cls: type) -> dict[str, Any]:
    """As `dataclass` reads them. It is given a stand-in, and asked for no methods."""
    annotations = inspect.get_annotations(cls)
    members = {name: vars(cls)[name] for name in annotations if name in vars(cls)}
    stand_in = type(cls.__name__, (), members | {"__annotations__": annotations, "__doc__": "A stand-in."})
    return vars(dataclasses.dataclass(init=False, repr=False, eq=False)(stand_in))["__dataclass_fields__"]


@dataclass_transform(frozen_default=True)
class Record(Frozen):
    """A subclass declares fields as a dataclass does, with plain defaults. With `eq=False` it equals only itself."""

    _names: ClassVar[tuple[str, ...]] = ()
    _defaults: ClassVar[dict[str, Any]] = {}

    def __init_subclass__(cls, eq: bool = True) -> None:
        if inspect.get_annotations(cls):
            cls.__dataclass_fields__ = cls.__dataclass_fields__ | declared_fields(cls)
            cls._defaults = {field.name: field.default for field in dataclasses.fields(cls)}
            cls._names = tuple(cls._defaults)
        if not eq:
            cls.__eq__, cls.__hash__ = object.__eq__, object.__hash__  # type: ignore[method-assign]

    def __init__(self, *values: Any, **named: Any) -> None:
        state, names = self.__dict__, self._names
        state.update(self._defaults)
        state.update(zip(names, values, strict=False), **named)
        if len(values) != len(names) or named:
            self._check_complete(names[len(values) :], len(values), named)

    def _check_complete(self, rest: tuple[str, ...], count: int, named: dict[str, Any]) -> None:
        missing = [name for name in rest if self.__dict__[name] is dataclasses.MISSING]
        if missing or count > len(self._names) or named.keys() - rest:
            raise TypeError(f"{type(self).__name__} takes {self._names}, got {count} values and {tuple(named)}")

    def __eq__(self, other: object) -> bool:
        return self.__dict__ == other.__dict__ if type(other) is type(self) else NotImplemented

    def __hash__(self) -> int:
        return hash(tuple(self.__dict__.values()))

    def __repr__(self) -> str:
        return f"{type(self).__qualname__}({', '.join(f'{name}={value!r}' for name, value in self.__dict__.items())})"

    def __setattr__(self, name: str, value: Any = None) -> NoReturn:
        raise dataclasses.FrozenInstanceError(f"cannot change the field {name!r} of a {type(self).__name__}")

    __delattr__ = __setattr__
