"""Recognise the heart of a layer normalization, which exporters and the importers spell in several ops."""

from collections.abc import Iterator
from typing import Any

from minirt.core.immutable import replace
from minirt.graph.ir import Graph, Node, Value
from minirt.graph.passes.rewrite import HasKernel, Neighbourhood, both_orders, removable_op, rewrite, scalar
from minirt.opdefs.base import Op
from minirt.opdefs.elementwise import Add, Div, Mul, Pow, Rsqrt, Sqrt, Square, Sub
from minirt.opdefs.reduce import ReduceMean, Standardize


def recognise_normalizations(graph: Graph, has_kernel: HasKernel) -> Graph:
    def recognise(node: Node, around: Neighbourhood) -> Iterator[Node]:
        return filter(has_kernel, standardizations(node, around))

    return rewrite(graph, recognise, has_kernel)


def standardizations(node: Node, around: Neighbourhood) -> Iterator[Node]:
    """`centred / sqrt(mean(centred^2) + epsilon)`, where `centred` is `x - mean(x)`."""

    def made_by(value: Value, kind: type[Op]) -> Node[Any] | None:
        maker = around.producers.get(value)
        return maker if maker and isinstance(removable_op(maker), kind) and not maker.scales else None

    def is_square(value: Value, base: Value) -> bool:
        if power := made_by(value, Pow):
            return power.x is base and scalar(power.input(1)) == 2
        product = made_by(value, Mul) or made_by(value, Square)
        return product is not None and set(product.inputs) == {base}

    for centred, deviation in both_orders(node) if isinstance(node.op, Mul | Div) and not node.scales else ():
        difference = made_by(centred, Sub)
        mean = difference and made_by(difference.input(1), ReduceMean)
        root = made_by(deviation, Sqrt if isinstance(node.op, Div) else Rsqrt)
        if not (difference and mean and root and mean.x is difference.x and len(mean.op.axes) == 1):
            continue
        for mean_square, addend in both_orders(made_by(root.x, Add)):
            variance = made_by(mean_square, ReduceMean)
            is_variance = variance and variance.op == mean.op and is_square(variance.x, centred)
            if is_variance and node.y.ndim == mean.x.ndim and (epsilon := scalar(addend)) is not None:
                yield replace(node, op=Standardize(mean.op.axes[0], epsilon), inputs=(mean.x,))
