"""Pooling, its gradients, the indices of its maxima, and unpooling."""

import math

import numpy as np

from minirt.backends.cuda.declarations import fusing, on_cuda
from minirt.backends.cuda.epilogue import Output, Term, fused_terms
from minirt.backends.cuda.launch import indexable, launch
from minirt.backends.cuda.loops import check_range, copy, filled
from minirt.backends.cuda.views import adjacent_channels, as_bits, image, in_vectors, wide
from minirt.backends.cuda.windows import window_fields
from minirt.core.dtypes import INT32, lowest
from minirt.dispatch.steps import View
from minirt.dispatch.workbench import Workbench
from minirt.graph.ir import Node
from minirt.opdefs.pool import Averaging, Pool


def divisors(op: Averaging, bench: Workbench, x_shape: tuple[int, ...], dtype: np.dtype) -> View:
    return bench.constant(op.divisors(x_shape[1:-1])[None, ..., None].astype(dtype))


@fusing("MaxPool", "direct").strides(adjacent_channels).register
@fusing("AvgPool", "direct").strides(adjacent_channels).register
def pool(node: Node[Pool], bench: Workbench) -> None:
    op, x, y = node.op, bench.view(node.x), bench.view(node.y)
    window, working = window_fields(op.geometry, x.shape[1:-1], y.shape[1:-1]), wide(x.dtype)
    function, start, terms = "Maximum", lowest(x.dtype), []
    if isinstance(op, Averaging):
        function, start, terms = "Add", 0, [Term("Div", divisors(op, bench, x.shape, working))]
    output = Output.of(y, terms + fused_terms(node, bench)).through(image)
    lanes = output.vector_width(x)
    fields = {"x": image(x), "output": output.fields, "window": window, "start": working.type(start)}
    launch(
        bench, "pool", (x.dtype, function, output.type(lanes)), {"domain": in_vectors(output.y.shape, lanes), **fields}
    )


def emit_indices(bench: Workbench, op: Pool, x: View, y: View) -> None:
    output, window = Output.of(image(y)), window_fields(op.geometry, x.shape[1:-1], y.shape[1:-1])
    indexable(math.prod(x.shape[1:-1]))
    fields = {"domain": output.y.shape, "x": image(x), "output": output.fields, "window": window}
    launch(bench, "max_pool_indices", (x.dtype, output.type()), fields)


@on_cuda("MaxPoolIndices", "direct").strides(adjacent_channels).register
def max_pool_indices(node: Node[Pool], bench: Workbench) -> None:
    emit_indices(bench, node.op, bench.view(node.x), bench.view(node.y))


@on_cuda("MaxPoolGrad", "direct").strides(adjacent_channels).register
@on_cuda("AvgPoolGrad", "direct").strides(adjacent_channels).register
def pool_gradient(node: Node[Pool], bench: Workbench) -> None:
    op, y = node.op, bench.view(node.y)
    gradient = bench.view(node.input(len(node.inputs) - 1))
    window = window_fields(op.geometry, y.shape[1:-1], gradient.shape[1:-1])
    if isinstance(op, Averaging):
        shares = divisors(op, bench, y.shape, INT32).broadcast_to(gradient.shape)
    else:
        shares = bench.temporary(gradient.shape, INT32)
        emit_indices(bench, op, bench.view(node.x), shares)
    output, gradient = Output.of(image(y)), image(gradient)
    lanes = output.vector_width(gradient, broadcast=[shares])
    fields = {"gradient": gradient, "shares": image(shares), "window": window, "windows": gradient.shape[1:-1]}
    fields |= {"domain": in_vectors(output.y.shape, lanes), "output": output.fields}
    launch(bench, "pool_gradient", (y.dtype, not isinstance(op, Averaging), output.type(lanes)), fields)


@on_cuda("MaxUnpool", "direct").register
def max_unpool(node: Node, bench: Workbench) -> None:
    x, indices, y = (
        image(bench.view(value).reshape((value.shape[0], math.prod(value.shape[1:-1]), value.shape[-1])))
        for value in (*node.reads(), node.y)
    )
    pixels = y.shape[-2]
    failure = f"indices holds an entry that is out of range for an image of {node.y.shape[1:-1]}"
    check_range(bench, node.input(1), 0, pixels - 1, failure)
    claims = bench.temporary(y.shape, INT32)
    copy(bench, filled(bench, -1, INT32, y.shape), claims)
    fields = {"x": x, "indices": indices, "claims": claims, "y": y, "pixels": pixels}
    launch(bench, "unpool_claim", (indices.dtype,), {"domain": x.shape, **fields})
    launch(bench, "unpool_collect", (as_bits(x).dtype,), {"domain": y.shape, **fields})
