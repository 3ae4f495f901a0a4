"""Pooling, its gradients, the indices of its maxima, and unpooling."""

import math

import numpy as np

from minirt.backends.cuda.declarations import channels_last, fusing, on_cuda
from minirt.backends.cuda.epilogue import Output, Term, fused_terms
from minirt.backends.cuda.kernels.elementwise import check_range, dense, filled
from minirt.backends.cuda.kernels.reduce import fold_of
from minirt.backends.cuda.launch import Fault, indexable, launch_over, window_fields
from minirt.backends.cuda.sources import spelled
from minirt.backends.cuda.views import as_bits, as_one_row, image, wide
from minirt.core.dtypes import INT32
from minirt.dispatch.workbench import View, Workbench
from minirt.graph.ir import Node
from minirt.opdefs.pool import Averaging, Pool


def divisors(op: Averaging, bench: Workbench, x_shape: tuple[int, ...], dtype: np.dtype) -> View:
    return bench.constant(op.divisors(x_shape[1:-1])[None, ..., None].astype(dtype))


@fusing("MaxPool", "direct").register
@fusing("AvgPool", "direct").register
def pool(node: Node[Pool], bench: Workbench) -> None:
    x = bench.view(node.x)
    y = bench.view(node.y)
    terms = fused_terms(node, bench)
    if isinstance(node.op, Averaging):
        terms = [Term("Div", divisors(node.op, bench, x.shape, wide(x.dtype))), *terms]
    function, start = fold_of(node)
    window = window_fields(node.op.geometry, x, y)
    output = Output.of(y, terms).through(image)
    lanes = output.vector_width(x)
    output.launch(bench, "pool", x.dtype, function, lanes=lanes, x=image(x), window=window, start=start)


def emit_indices(bench: Workbench, op: Pool, x: View, y: View) -> None:
    indexable(math.prod(x.shape[1:-1]))
    Output.of(image(y)).launch(bench, "max_pool_indices", x.dtype, x=image(x), window=window_fields(op.geometry, x, y))


@channels_last("MaxPoolIndices", "direct").register
def max_pool_indices(node: Node[Pool], bench: Workbench) -> None:
    emit_indices(bench, node.op, bench.view(node.x), bench.view(node.y))


@channels_last("MaxPoolGrad", "direct").register
@channels_last("AvgPoolGrad", "direct").register
def pool_gradient(node: Node[Pool], bench: Workbench) -> None:
    y = bench.view(node.y)
    gradient = bench.view(node.input(len(node.inputs) - 1))
    window = window_fields(node.op.geometry, y, gradient)
    if isinstance(node.op, Averaging):
        shares = divisors(node.op, bench, y.shape, INT32).broadcast_to(gradient.shape)
    else:
        shares = bench.temporary(gradient.shape, INT32)
        emit_indices(bench, node.op, bench.view(node.x), shares)
    output = Output.of(image(y))
    lanes = output.vector_width(gradient, broadcast=[shares])
    fields = {"gradient": image(gradient), "shares": image(shares), "window": window, "end": image(gradient).shape}
    output.launch(bench, "pool_gradient", y.dtype, not isinstance(node.op, Averaging), lanes=lanes, **fields)


@on_cuda("MaxUnpool", "direct").register
def max_unpool(node: Node, bench: Workbench) -> None:
    x, indices, y = (as_one_row(bench.view(value)) for value in (*node.reads(), node.y))
    pixels = y.shape[-2]
    fault = Fault(f"{node}: indices holds an entry that is out of range for an image of {node.y.shape[1:-1]}")
    check_range(bench, node.input(1), 0, pixels - 1, fault)
    claims = dense(bench, filled(bench, -1, INT32, y.shape))
    launch_over(bench, spelled("unpool_claim", indices.dtype), x.shape, indices=indices, claims=claims, pixels=pixels)
    launch_over(bench, spelled("unpool_collect", as_bits(x).dtype), y.shape, x=x, claims=claims, y=y)
