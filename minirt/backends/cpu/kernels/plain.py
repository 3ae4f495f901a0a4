"""The windowed ops that run as plain loops: float64, the pooling gradients, pooling with indices, and unpooling."""

import math

from minirt.backends.cpu.indirection import emit_windowed
from minirt.backends.cpu.loops import converted, fill
from minirt.backends.cpu.native import ABSENT, family
from minirt.core.dtypes import INT64
from minirt.dispatch.registry import built_in
from minirt.dispatch.workbench import Params, View, Workbench
from minirt.graph.ir import Node
from minirt.opdefs.conv import Convolution
from minirt.opdefs.pool import Averaging, AvgPoolGrad, MaxPoolGrad, Pool
from minirt.opdefs.window import Window


def emit_plain(bench: Workbench, kind: str, x: View, y: View, window: Window, padding: float, **fields: object) -> None:
    native = family("plain_windows")
    params = {"kind": getattr(native, kind), "is_double": x.dtype.itemsize == 8, "group_inputs": 0, "group_outputs": 0}
    params |= dict.fromkeys(("weights", "bias", "divisors", "gradient"), ABSENT) | fields
    emit_windowed(bench, native.plain, x, y, window, padding, keeps_padding_lines=True, streams=False, **params)


@built_in("Conv").label("plain").dtype("float64").register
@built_in("DepthwiseConv").label("plain").dtype("float64").register
def convolve(node: Node[Convolution], bench: Workbench) -> None:
    x, y, w, bias = bench.view(node.x), bench.view(node.y), node.input(1), node.optional_input(2)
    groups = getattr(node.op, "groups", x.shape[-1])
    fields: Params = {"weights": bench.view(w).ref, "bias": bench.view(bias).ref if bias else ABSENT}
    fields |= {"group_inputs": w.shape[-2], "group_outputs": w.shape[-1] // groups}
    emit_plain(bench, "Conv", x, y, node.op.window_of(w.shape), 0, whole_pixels=True, **fields)


def divisors(bench: Workbench, op: Pool, x: View) -> dict[str, int]:
    return bench.constant(op.divisors(x.shape[1:-1])).ref if isinstance(op, Averaging) else ABSENT


@built_in("MaxPool").label("plain").dtype("float64").register
@built_in("AvgPool").label("plain").dtype("float64").register
@built_in("MaxPoolIndices").label("plain").dtype("float32", "float64").register
def pool(node: Node[Pool], bench: Workbench) -> None:
    op, x, y = node.op, bench.view(node.x), bench.view(node.y)
    padding = 0 if isinstance(op, Averaging) else -math.inf
    emit_plain(bench, op.name, x, y, op.geometry, padding, divisors=divisors(bench, op, x))


@built_in("MaxPoolGrad").label("plain").dtype("float32", "float64").register
@built_in("AvgPoolGrad").label("plain").dtype("float32", "float64").register
def pool_gradient(node: Node[MaxPoolGrad | AvgPoolGrad], bench: Workbench) -> None:
    op, gradient = node.op, bench.view(node.y)
    x = bench.view(node.x) if isinstance(op, MaxPoolGrad) else gradient
    grad_output = bench.view(node.input(len(node.inputs) - 1))
    fill(bench, gradient, 0)
    if grad_output.size:
        fields: Params = {"gradient": gradient.ref, "divisors": divisors(bench, op, x)}
        emit_plain(bench, op.name, x, grad_output, op.geometry, 0, whole_images=True, **fields)


@built_in("MaxUnpool").label("plain").dtype(indices=("int32", "int64")).register
def unpool(node: Node, bench: Workbench) -> None:
    x, y = bench.view(node.x), bench.view(node.y)
    fill(bench, y, 0)
    params = {
        "x": x.ref,
        "indices": converted(bench, bench.view(node.input(1)), INT64).ref,
        "y": y.ref,
        "x_pixels": math.prod(x.shape[1:-1]),
        "y_pixels": math.prod(y.shape[1:-1]),
        "channels": x.shape[-1],
        "element_size": x.dtype.itemsize,
    }
    failure = ("indices holds an entry that is out of range for an image of {}", y.shape[1:-1])
    bench.add_native(family("plain_windows").unpool, params, x.shape[0], 3 * x.size, failure=failure)
