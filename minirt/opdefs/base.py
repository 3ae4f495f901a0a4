"""The base classes of ops, and the checks that op definitions share."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, ClassVar, TypeVar

import numpy as np

from minirt.core.dtypes import ALL_TYPES, FLOATS, Shape, TensorType, dtype_name, is_float
from minirt.core.errors import DTypeError, InputError, ModelError, UnsupportedError
from minirt.core.free_sizes import is_always_one, per_shape
from minirt.core.immutable import Record, replace

OPS: dict[str, type["Op"]] = {}

Order = tuple[int, ...]
Inputs = Sequence[TensorType]  # an op reads only those that cannot be absent
Formula = Callable[..., np.ndarray]
Entry = TypeVar("Entry")
Kind = TypeVar("Kind", bound="Op")


class Op(Record):
    """An operation with its attributes, which are the fields of the subclass.

    A subclass gives `infer` and `reference`. Both take the inputs in the same order, None where one is absent,
    and return one result or a tuple of them.
    """

    name: ClassVar[str]
    # The types that the first input may have.
    dtypes: ClassVar[tuple[str, ...]] = ALL_TYPES
    # Whether the reference gets its floats as float64, so that its result is rounded only once.
    widens: ClassVar[bool] = True
    # Whether the size of the result depends on the data. Such an op has no `infer`.
    data_dependent: ClassVar[bool] = False
    # How many leading inputs `in_order` rearranges; None for all.
    ordered_inputs: ClassVar[int | None] = None

    def __init_subclass__(cls, abstract: bool = False, eq: bool = True) -> None:
        super().__init_subclass__(eq)
        cls.name = cls.__name__
        if not abstract:
            OPS[cls.name] = cls

    def infer(self, *inputs: Any, **unused: Any) -> Any:
        """Validate the input types, and return the output type."""
        raise NotImplementedError

    def reference(self, *inputs: Any, **unused: Any) -> Any:
        """The plain NumPy definition. The caller casts the result to the inferred dtype."""
        raise NotImplementedError

    def flops(self, inputs: Sequence[Any], output: TensorType) -> int:
        """Arithmetic operations, a multiply-add counting as two."""
        return output.size

    def workspace(self, inputs: Sequence[Any], output: TensorType) -> int:
        """The elements of the largest temporary, where the attributes can make that dwarf the inputs and the output."""
        return 0

    def in_order(self, order: Order) -> "Op | None":
        """This op for tensors stored as `tensor.transpose(order)`, or None if it needs its axes where they are."""
        return None

    @property
    def attributes(self) -> dict[str, Any]:
        return dict(vars(self))

    @classmethod
    @functools.cache
    def input_names(cls) -> list[str]:
        return list(inspect.signature(cls.reference).parameters)[1:]

    def output_types(self, inputs: Sequence[TensorType | None]) -> tuple[TensorType, ...]:
        if inputs and inputs[0] is not None and dtype_name(inputs[0].dtype) not in self.dtypes:
            raise DTypeError(f"{self.name} takes {', '.join(self.dtypes)}, got {inputs[0].dtype.name}")
        types = self.infer(*inputs)
        return types if isinstance(types, tuple) else (types,)

    @per_shape
    def evaluate(
        self, inputs: Sequence[np.ndarray | None], types: Sequence[TensorType] | None = None
    ) -> tuple[np.ndarray, ...]:
        """Run the reference, and give its results their proper dtypes. Without `types` it validates first."""
        if types is None and not self.data_dependent:
            types = self.output_types([None if x is None else TensorType(x.shape, x.dtype) for x in inputs])
        with np.errstate(all="ignore"):
            if self.widens:
                inputs = [x.astype(np.float64) if x is not None and is_float(x.dtype) else x for x in inputs]
            results = self.reference(*inputs)
            results = results if isinstance(results, tuple) else (results,)
            if types is None:
                return results
            return tuple(np.asarray(y).astype(kind.dtype, copy=False) for y, kind in zip(results, types, strict=True))


class AxisOp(Op, abstract=True):
    """An op that works along one axis, wherever that lies."""

    axis: int

    def in_order(self, order: Order) -> Op:
        return replace(self, axis=order.index(self.axis))


class CustomOp(Op, abstract=True):
    """One that a user has defined with `minirt.define_op`."""

    widens = False

    @classmethod
    def with_attributes(cls, attributes: Mapping[str, object]) -> "CustomOp":
        """An attribute that the op does not name is refused, since ignoring it could give a wrong answer."""
        fields = {field.name: field for field in dataclasses.fields(cls)}
        for name in attributes.keys() - fields.keys():
            raise UnsupportedError(f"attribute {name!r}")
        for name in fields.keys() - attributes.keys():
            if fields[name].default is dataclasses.MISSING:
                raise ModelError(f"attribute {name!r} is missing")
        return cls(**attributes)


def find_custom_op(*names: str) -> type[CustomOp] | None:
    """The first of the names that a user has defined."""
    kinds = (OPS[name] for name in names if name in OPS)
    return next((kind for kind in kinds if issubclass(kind, CustomOp)), None)


def require(condition: bool, message: str) -> None:
    if not condition:
        raise InputError(message)


def choice(name: str, value: object, known: Collection[str]) -> str:
    if not isinstance(value, str) or value not in known:
        raise InputError(f"{name} must be one of {', '.join(map(repr, known))}, got {value!r}")
    return value


def require_same_dtype(**tensors: TensorType | None) -> None:
    """minirt never promotes types."""
    (first_name, first), *others = [(name, kind) for name, kind in tensors.items() if kind is not None]
    for name, kind in others:
        if kind.dtype != first.dtype:
            raise DTypeError(f"{name} is {kind.dtype.name} but {first_name} is {first.dtype.name}; cast one of them")


def require_shape(name: str, tensor: TensorType | None, shape: Shape) -> None:
    if tensor is not None and tensor.shape != shape:
        raise InputError(f"{name} must have shape {shape}, got {tensor.shape}")


def require_integers(name: str, tensor: TensorType | None) -> None:
    if tensor is not None and tensor.dtype.kind not in "iu":
        raise DTypeError(f"{name} must be integers, got {tensor.dtype.name}")


def require_floats(name: str, tensor: TensorType | np.ndarray) -> None:
    if not is_float(tensor.dtype):
        raise DTypeError(f"{name} must be one of {', '.join(FLOATS)}, got {tensor.dtype.name}")


def require_axis(axis: int, x: TensorType) -> None:
    """Ops hold axes counted from the front: see `normal_axis`."""
    require(0 <= axis < x.ndim, f"axis {axis} is out of range for shape {x.shape}")


def normal_axis(axis: int, ndim: int) -> int:
    """An axis that may count from the end, counted from the front."""
    require(-ndim <= axis < ndim, f"axis {axis} is out of range for a tensor with {ndim} axes")
    return axis % ndim


def broadcast_shape(**shapes: Shape) -> Shape:
    """A plain 1 goes with any size, so a free one is not asked whether it is 1."""
    ndim = max(map(len, shapes.values()))
    result = [1] * ndim
    for shape in shapes.values():
        for axis, size in enumerate(shape, ndim - len(shape)):
            if size is result[axis] or is_always_one(size):
                continue
            if is_always_one(result[axis]) or (result[axis] != size and result[axis] == 1):
                result[axis] = size
            elif size not in (result[axis], 1):
                described = " and ".join(f"{name} {shape}" for name, shape in shapes.items())
                raise InputError(f"the shapes of {described} do not broadcast")
    return tuple(result)


def with_size(shape: Shape, axis: int, size: int) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


def reordered(per_axis: Sequence[Entry], order: Order) -> tuple[Entry, ...]:
    return tuple([per_axis[axis] for axis in order])


def inverse_order(order: Order) -> Order:
    return tuple(order.index(axis) for axis in range(len(order)))
