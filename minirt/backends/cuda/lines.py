"""Emits the kernels of reduce.cu: splits a tensor into lines, and sizes the teams that share them."""

from collections.abc import Sequence

import numpy as np

from minirt.backends.cuda.epilogue import Output
from minirt.backends.cuda.launch import WARP, launch, slices_fields
from minirt.backends.cuda.loops import dense
from minirt.backends.cuda.sources import Argument, constant, spelled
from minirt.backends.cuda.views import RANK, five_axes, merged, pieces
from minirt.core.immutable import replace
from minirt.core.rounding import ceil_div
from minirt.dispatch.steps import View
from minirt.dispatch.workbench import Workbench
from minirt.opdefs.base import inverse_order

TEAM_SIZES = (1, 8, 32, 256)
ENOUGH_THREADS = 1 << 15  # to keep a large GPU busy
SHORT_SHARE = 4  # elements for each member: with so few, a larger team would only add barriers
LONG_SHARE = 64  # with more, and too few threads, a reduction is quicker in slices


def team_size(lines: int, length: int, adjacent: bool) -> int:
    """Lines that lie side by side leave at least 8 to a block, which is 32 bytes of each access."""
    sizes = TEAM_SIZES if adjacent or lines == 1 else TEAM_SIZES[:-1]
    least = WARP if adjacent else 1
    suits = (n for n in sizes if length <= n * SHORT_SHARE or (n >= least and lines * n >= ENOUGH_THREADS))
    return next(suits, sizes[-1])


def team_blocks(lines: int, size: int) -> int:
    return ceil_div(lines, constant("TEAM_BLOCK") // size)


def only(view: View, axes: Sequence[int]) -> View:
    """What is left at index 0 of all other axes."""
    return replace(view, shape=tuple(size if axis in axes else 1 for axis, size in enumerate(view.shape)))


class Lines:
    """The lines of `x` along some axes. `starts` has the first element of each, and `along` is the first line."""

    def __init__(self, bench: Workbench, x: View, axes: Sequence[int]) -> None:
        others = [axis for axis in range(len(x.shape)) if axis not in axes]
        if len(merged([only(x, axes)])[0].shape) > RANK:
            order = (*others, *axes)
            x = dense(bench, x.transpose(order)).transpose(inverse_order(order))
        self.starts, (self.along,) = only(x, others), merged([only(x, axes)])
        self.adjacent = self.along.strides[-1:] in ((1,), (-1,))
        self.team = team_size(self.starts.size, self.along.size, self.adjacent)

    def emit(
        self,
        bench: Workbench,
        template: str,
        arguments: Sequence[Argument],
        output: Output,
        start: np.generic,
        y_along: int = 0,
        slices: int = 1,
    ) -> None:
        """`output` has the shape of `starts`."""
        along, team = five_axes(self.along), spelled("Team", self.team, self.adjacent)
        length = ceil_div(along.size, slices)
        for starts, *views in pieces([self.starts, *output.views]):
            piece = output.with_views(views)
            fields = {"lines": starts.shape, "along": along.shape, "x": starts, "x_along": along}
            fields |= {"output": piece.fields, "y_along": y_along, "start": start}
            blocks = team_blocks(starts.size, self.team)
            fields["slices"] = slices_fields(bench, slices, length, blocks, starts.size, start.dtype)
            launch(bench, template, (starts.dtype, *arguments, team, piece.type()), fields, blocks, slices=slices)


def emit_reduce(
    bench: Workbench, x: View, axes: Sequence[int], function: str, start: np.generic, output: Output
) -> None:
    """Fold with `function` in the type of `start`. The reduced axes of the output have size 1."""
    lines, slices = Lines(bench, x, axes), 1
    threads, share = lines.starts.size * lines.team, ceil_div(lines.along.size, lines.team)
    if share > LONG_SHARE and 0 < threads < ENOUGH_THREADS:
        slices = min(ceil_div(share, 2 * SHORT_SHARE), ceil_div(4 * ENOUGH_THREADS, threads))
    lines.emit(bench, "reduce", (start.dtype, function), output, start, slices=slices)
