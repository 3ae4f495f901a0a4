"""Convolution with at most a vector of outputs in each group: RegNet's, ResNeXt's, and narrow first layers."""

import math

from minirt.backends.convolution import deep_sum_refusal
from minirt.backends.cpu.epilogue import epilogue_refusal, epilogue_struct
from minirt.backends.cpu.indirection import emit_windowed
from minirt.backends.cpu.kernels.conv import MOST_PLANES, conv_strides
from minirt.backends.cpu.loops import in_pixels
from minirt.backends.cpu.native import family, lanes
from minirt.backends.cpu.packing import Arranged, Pieces, into_panels, pack
from minirt.dispatch.registry import built_in
from minirt.dispatch.workbench import Workbench
from minirt.graph.ir import Node
from minirt.opdefs.conv import Conv

CYCLES_PER_PRODUCT = 0.55  # of a vector: nearly the two in each cycle that the core can start


def has_small_groups(node: Node[Conv]) -> bool:
    *_, inputs, channels = node.input(1).shape
    fits = 0 < inputs <= family("depthwise").WIDEST_SMALL_GROUP and lanes() % inputs == channels % lanes() == 0
    return fits and channels == node.op.groups * inputs


def narrow_refusal(node: Node[Conv]) -> str | None:
    op, w = node.op, node.input(1)
    if w.size == 0 or not (w.shape[-1] == op.groups * lanes() or has_small_groups(node)):
        return f"needs {lanes()} outputs in each group, or groups that share a vector evenly"
    is_tiled = w.shape[-3] in (3, 5) and op.stride[-1] <= 2 and op.dilation[-1] == 1
    return None if is_tiled else "needs a window 3 or 5 wide, with stride 1 or 2 and no dilation"


def narrow_cycles(node: Node) -> float:
    """An image may come channels first, which the direct kernel reads in place and this one needs transposed."""
    transposition = 2 * node.x.size if 1 < node.x.shape[-1] <= MOST_PLANES else 0
    return transposition + CYCLES_PER_PRODUCT * node.y.size / lanes() * math.prod(node.input(1).shape[:-1])


def arrange_filter(target: Arranged, w: Arranged, bias: Arranged | None) -> Pieces:
    axes = len(w.shape)
    by_lines = w.transpose((*range(axes - 3), axes - 2, axes - 3, axes - 1))
    yield from into_panels(target[:, :, 1:], by_lines.reshape((1, *by_lines.shape)))
    if bias is not None:
        yield from into_panels(target[:, :, :1], bias.reshape((1, 1, bias.size)))


NARROW = built_in("Conv").label("narrow").dtype("float32").fuses().unless(narrow_refusal).unless(epilogue_refusal)


@NARROW.unless(deep_sum_refusal).cost(narrow_cycles).strides(conv_strides).register
def narrow_conv(node: Node[Conv], bench: Workbench) -> None:
    op, w = node.op, node.input(1)
    shape = (1, w.shape[-1] // lanes(), 1 + math.prod(w.shape[:-1]), lanes())
    emit_windowed(
        bench,
        family("depthwise").depthwise,
        in_pixels(bench, bench.view(node.x)),
        bench.view(node.y),
        op.window_of(w.shape),
        0,
        sources=w.shape[-2],
        weights=pack(bench, "narrow", (w, node.optional_input(2)), shape, arrange_filter).ref,
        group_inputs=w.shape[-2],
        has_small_groups=has_small_groups(node),
        epilogue=epilogue_struct(node.epilogue, bench),
    )
