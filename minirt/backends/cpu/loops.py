"""Steps that run a block function over strided views: copies, fills, padding, and anything elementwise."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from minirt.backends.cpu.native import ABSENT, CACHES, family, operation
from minirt.core.dtypes import Shape, dtype_name
from minirt.core.free_sizes import larger, smaller
from minirt.core.immutable import replace
from minirt.core.strides import Strides, ceil_div, even_block, memory_order, merge_axes, pixel_stride
from minirt.core.system import ALIGNMENT
from minirt.dispatch.workbench import Params, View, Workbench
from minirt.opdefs.base import Order, inverse_order, reordered
from minirt.opdefs.window import Padding

BLOCK_BYTES = CACHES.l1 // 4  # of each operand: all of a block's fit the L1 cache together
TRANSPOSED_COLUMNS = 32  # each is a cache line in flight, and a power-of-two stride crowds them into few sets
SHORT_ROW = 4  # below this, gathering whole vectors along another axis beats going row by row


def emit_loop(
    bench: Workbench,
    computed: Params,
    y: View,
    inputs: Sequence[View],
    cycles_per_element: float = 0.25,
    keep_rows: bool = False,
) -> None:
    """`computed` is an `operation`, and the inputs are broadcast to `y`."""
    if y.size == 0:
        return
    operands = [y, *(x.broadcast_to(y.shape) for x in inputs)]
    sizes, strides = loop_axes(operands, keep_rows)
    native = family("strided")
    # The native loop has a fixed number of axes. Any before those are walked here, a step for each position.
    outer = max(0, len(sizes) - native.MAX_AXES)
    inner_sizes = (1,) * (native.MAX_AXES - len(sizes)) + sizes[outer:]
    byte_strides = [
        (0,) * (native.MAX_AXES - len(sizes)) + tuple(stride * view.dtype.itemsize for stride in own[outer:])
        for view, own in zip(operands, strides, strict=True)
    ]
    rows, columns = inner_sizes[-2:]
    transposes = any(abs(own[-1]) > 2 and abs(own[-2]) == 1 for own in strides)
    itemsize = max(view.dtype.itemsize for view in operands)
    row_block, column_block = block_sizes(rows, columns, itemsize, byte_strides[0][-2], transposes)
    cycles = math.prod(inner_sizes[:-1]) * (columns * cycles_per_element + 2)
    items = math.prod(inner_sizes[:-2]) * ceil_div(rows, row_block) * ceil_div(columns, column_block)
    unused = native.MAX_OPERANDS - len(operands)
    for position in itertools.product(*map(range, sizes[:outer])):
        starts = [
            replace(
                view, offset=view.offset + sum(index * stride for index, stride in zip(position, own, strict=False))
            )
            for view, own in zip(operands, strides, strict=True)
        ]
        params = {
            "operation": computed,
            "operand_count": len(operands),
            "operands": [view.ref for view in starts] + [ABSENT] * unused,
            "sizes": inner_sizes,
            "strides": byte_strides + [(0,) * native.MAX_AXES] * unused,
            "row_block": row_block,
            "column_block": column_block,
        }
        bench.add_native(native.loop, params, items, cycles)


def block_sizes(rows: int, columns: int, itemsize: int, row_stride: int, transposes: bool) -> tuple[int, int]:
    elements = BLOCK_BYTES // itemsize
    column_block = even_block(columns, larger(TRANSPOSED_COLUMNS, elements // rows) if transposes else elements, 16)
    # A short row of a wider tensor takes up a whole cache line.
    row_bytes = larger(smaller(columns, column_block) * itemsize, smaller(abs(row_stride), ALIGNMENT))
    return even_block(rows, BLOCK_BYTES // row_bytes), column_block


def loop_axes(operands: Sequence[View], keep_rows: bool) -> tuple[Shape, list[Strides]]:
    """At least two axes, in the order in which the output lies in memory, and each operand's strides along them."""
    y = operands[0]
    order = memory_order(y.strides)
    sizes, merged = merge_axes(reordered(y.shape, order), *(reordered(view.strides, order) for view in operands))
    missing = max(0, 2 - len(sizes))
    sizes, strides = (1,) * missing + sizes, [(1,) * missing + own for own in merged]
    *axes, columns = range(len(sizes))
    # If the input runs along another axis, make that the rows: a block then uses all of each cache line it touches.
    source = strides[1]
    rows = min(axes, key=lambda axis: (abs(source[axis]) != 1 or sizes[axis] == 1, -axis))
    if not keep_rows and sizes[columns] < SHORT_ROW and sizes[rows] > sizes[columns]:
        rows, columns = columns, rows
    order = (*(axis for axis in range(len(sizes)) if axis not in (rows, columns)), rows, columns)
    return reordered(sizes, order), [reordered(own, order) for own in strides]


def same_memory(a: View, b: View) -> bool:
    _, (a_strides, b_strides) = merge_axes(b.shape, a.broadcast_to(b.shape).strides, b.strides)
    return (a.slot, a.offset, a_strides) == (b.slot, b.offset, b_strides)


def copy(bench: Workbench, source: View, target: View) -> None:
    """Converts if the dtypes differ. Nothing is emitted if the planner has put the source where the target is."""
    if source.dtype != target.dtype:
        emit_loop(
            bench, operation("convert", f"{dtype_name(source.dtype)}_to_{dtype_name(target.dtype)}"), target, [source]
        )
    elif not same_memory(source, target):
        emit_loop(bench, operation("strided", f"copy_{target.dtype.itemsize}"), target, [source], keep_rows=True)


def fill(bench: Workbench, target: View, value: float | View) -> None:
    if isinstance(value, View):
        copy(bench, value, target)
    elif target.size:
        with np.errstate(all="ignore"):
            copy(bench, bench.constant(np.array(value, target.dtype)), target)


def fill_border(bench: Workbench, target: View, padding: Padding, value: float | View) -> View:
    """Returns what lies within the border."""
    for axis, (before, after) in enumerate(padding):
        inner = target.shape[axis] - before - after
        fill(bench, target.narrow(axis, 0, before), value)
        fill(bench, target.narrow(axis, before + inner, after), value)
        target = target.narrow(axis, before, inner)
    return target


def padded(bench: Workbench, x: View, spatial_padding: Padding) -> View:
    """`x` with a border of zeros, its axes in memory as they were. Copying only the edges gains 1% of a model."""
    return bordered(bench, x, spatial_padding, 0, memory_order(x.strides)) if any(map(any, spatial_padding)) else x


def bordered(bench: Workbench, x: View, spatial_padding: Padding, value: float | View, order: Order = ()) -> View:
    """A copy of `x` with a border, dense in that order of its axes, or else in their own."""
    padding = ((0, 0), *spatial_padding, (0, 0))
    shape = tuple(size + sum(pair) for size, pair in zip(x.shape, padding, strict=True))
    order = order or tuple(range(len(shape)))
    target = bench.temporary(reordered(shape, order), x.dtype).transpose(inverse_order(order))
    copy(bench, x, fill_border(bench, target, padding, value))
    return target


def dense(bench: Workbench, x: View, dtype: np.dtype | None = None) -> View:
    target = bench.temporary(x.shape, x.dtype if dtype is None else dtype)
    copy(bench, x, target)
    return target


def converted(bench: Workbench, x: View, dtype: np.dtype) -> View:
    return x if x.dtype == dtype else dense(bench, x, dtype)


def in_pixels(bench: Workbench, x: View) -> View:
    """`x` with evenly spaced pixels and adjacent channels."""
    return dense(bench, x) if pixel_stride(x.shape, x.strides) is None else x


def with_long_rows(bench: Workbench, operands: Sequence[View], shape: Shape, least: int) -> list[View]:
    """A broadcast keeps axes from merging, and short rows are slow. So it is written out, along the last axes only."""
    axes = next((count for count in range(1, len(shape)) if math.prod(shape[-count:]) >= least), len(shape))
    widened = [x.broadcast_to(x.shape[:-axes] + shape[-axes:]) if axes else x for x in operands]
    return [x if wide.size == x.size else dense(bench, wide) for x, wide in zip(operands, widened, strict=True)]
