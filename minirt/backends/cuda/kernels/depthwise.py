"""Depthwise convolution."""

from minirt.backends.cuda.declarations import fusing
from minirt.backends.cuda.epilogue import Output, bias_terms
from minirt.backends.cuda.launch import launch
from minirt.backends.cuda.lines import ENOUGH_THREADS
from minirt.backends.cuda.views import adjacent_channels, five_axes, image, in_vectors
from minirt.backends.cuda.windows import window_fields
from minirt.backends.sums import deep_sum_refusal
from minirt.core.rounding import ceil_div
from minirt.dispatch.steps import View
from minirt.dispatch.workbench import Workbench
from minirt.graph.ir import Node
from minirt.opdefs.conv import DepthwiseConv

# For the (size, stride) of each square window that is unrolled, the pixels in a row that a thread takes where that
# leaves enough threads. A run of 4 would spill the registers in the last.
UNROLLED = {(3, 1): 4, (3, 2): 4, (5, 1): 4, (5, 2): 2}


@fusing("DepthwiseConv", "direct").unless(deep_sum_refusal).strides(adjacent_channels).register
def depthwise(node: Node[DepthwiseConv], bench: Workbench) -> None:
    emit_depthwise(node, bench, bench.view(node.input(1)), Output.of(bench.view(node.y), bias_terms(node, bench)))


def emit_depthwise(node: Node[DepthwiseConv], bench: Workbench, w: View, output: Output, zero_point: int = 0) -> None:
    op, x, y = node.op, bench.view(node.x), output.y
    window, multiplier = op.window_of(w.shape), y.shape[-1] // x.shape[-1]
    w = five_axes(w.reshape((*window.size, y.shape[-1])))
    output = output.through(image)
    lanes = output.vector_width(x, w) if multiplier == 1 else 1
    *outer, width, vectors = in_vectors(output.y.shape, lanes)
    fields = {"x": image(x), "w": w, "output": output.fields, "multiplier": multiplier, "width": width}
    fields["zero_point"] = zero_point
    fields["window"] = window_fields(window, x.shape[1:-1], y.shape[1:-1])
    size, stride = window.size[-1], window.stride[-1]
    if (size, stride) in UNROLLED and window.size == (size, size) and window.dilation == (1, 1):
        longest = UNROLLED[size, stride]
        run = longest if y.size // (lanes * longest) >= ENOUGH_THREADS and x.dtype.itemsize <= 4 else 1
        fields["domain"] = (*outer, ceil_div(width, run), vectors)
        launch(bench, "depthwise_square", (x.dtype, size, stride, run, output.type(lanes)), fields)
    else:
        launch(bench, "depthwise", (x.dtype, output.type(lanes)), {"domain": (*outer, width, vectors), **fields})
