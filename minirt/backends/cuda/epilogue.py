"""A kernel's output, and the elementwise stages on the way to it: the host's side of epilogue.cuh."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from minirt.backends.cuda.launch import Fields, launch_over, scalar
from minirt.backends.cuda.passes import Interleave
from minirt.backends.cuda.sources import Argument, function_names, spelled
from minirt.backends.cuda.views import optional_view, vector_width, wide
from minirt.core.dtypes import highest, lowest
from minirt.core.immutable import Record, replace
from minirt.dispatch.workbench import View, Workbench
from minirt.graph.ir import Node
from minirt.opdefs import elementwise as ops
from minirt.opdefs.base import Op


class Term(Record):
    """One stage: a function of functions.cuh, with its operand or its attributes."""

    function: str
    operand: View | None = None
    attributes: tuple[float, ...] = ()
    operand_first: bool = False

    @property
    def type(self) -> str:
        if self.operand is None:
            return spelled("Unary", self.function)
        return spelled("Binary", self.function, self.operand.dtype, self.operand_first)

    def fields(self, dtype: np.dtype) -> Fields:
        numbers = (scalar(number, dtype) for number in self.attributes)
        return {"operand": self.operand, **dict(zip(("alpha", "beta"), numbers, strict=False))}


def has_function(kind: type[Op]) -> bool:
    """A plugin's op may have any name, so the name alone does not say."""
    return issubclass(kind, ops.Unary | ops.Binary) and (kind is ops.Relu or kind.name in function_names())


def term_of(op: Op, dtype: np.dtype, operand: View | None = None, operand_first: bool = False) -> Term:
    if isinstance(op, ops.Relu | ops.Clip):
        bounds = (op.low, op.high) if isinstance(op, ops.Clip) else (0, math.inf)
        return Term("Clip", None, tuple(min(max(bound, lowest(dtype)), highest(dtype)) for bound in bounds))
    if isinstance(op, ops.Gelu):
        return Term("GeluTanh" if op.approximate else "Gelu")
    if isinstance(op, ops.Mod):
        return Term("Fmod" if op.fmod else "Mod", operand, (), operand_first)
    return Term(op.name, operand, tuple(op.attributes.values()), operand_first)


def fused_terms(node: Node, bench: Workbench) -> list[Term]:
    return [term_of(s.op, node.y.dtype, optional_view(bench, s.operand), s.operand_first) for s in node.epilogue]


def rounding_terms(dtype: np.dtype) -> list[Term]:
    """To the nearest integer of a type, half to even."""
    return [Term("Round"), Term("Saturate", None, (lowest(dtype), highest(dtype)))]


def interleaves(terms: Sequence[Term]) -> bool:
    return bool(terms) and terms[-1].function == Interleave.name


class Output(Record):
    """Every operand has the shape of `y`, so whatever is done to the view of one is done to all."""

    y: View
    terms: tuple[Term, ...]
    working: np.dtype  # the type in which the stages compute

    @classmethod
    def of(cls, y: View, terms: Sequence[Term] = (), working: np.dtype | None = None) -> "Output":
        if interleaves(terms):
            y = replace(y, shape=(*y.shape[:-1], y.shape[-1] // 2), strides=(*y.strides[:-1], 2 * y.strides[-1]))
        spread = (replace(term, operand=term.operand and term.operand.broadcast_to(y.shape)) for term in terms)
        return cls(y, tuple(spread), wide(y.dtype) if working is None else working)

    @property
    def views(self) -> list[View]:
        return [self.y, *(term.operand for term in self.terms if term.operand)]

    def with_views(self, views: Sequence[View]) -> "Output":
        operands = iter(views[1:])
        terms = (replace(term, operand=next(operands)) if term.operand else term for term in self.terms)
        return Output(views[0], tuple(terms), self.working)

    def through(self, change: Callable[[View], View]) -> "Output":
        return self.with_views([change(view) for view in self.views])

    def vector_width(self, *others: View, broadcast: Sequence[View] = (), dividing: int = 0) -> int:
        y = self.y
        if interleaves(self.terms):  # a pair is stored as two vectors
            y = replace(y, strides=(*y.strides[:-1], y.strides[-1] // 2))
        return vector_width(y, *others, broadcast=[*self.views[1:], *broadcast], dividing=dividing)

    def type(self, lanes: int = 1) -> str:
        types: list[Argument] = [self.y.dtype, self.working, lanes, *(term.type for term in self.terms)]
        if interleaves(self.terms):
            return spelled("Interleaving", self.terms[-1].operand_first, *types[:-1])
        return spelled("Epilogue", *types)

    @property
    def fields(self) -> Fields:
        return {"y": self.y, "stages": [term.fields(self.working) for term in self.terms]}

    def launch(self, bench: Workbench, template: str, *arguments: Argument, lanes: int = 1, **fields: object) -> None:
        """A kernel with a thread for each vector of this output. Its last template argument is the epilogue."""
        instance = spelled(template, *arguments, self.type(lanes))
        launch_over(bench, instance, self.y.shape, lanes, output=self.fields, **fields)


def layer_output(node: Node, bench: Workbench) -> Output:
    """After a layer's bias, which is its third input, and what is fused after that."""
    bias = node.optional_input(2)
    return Output.of(bench.view(node.y), ([Term("Add", bench.view(bias))] if bias else []) + fused_terms(node, bench))
