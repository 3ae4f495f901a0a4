"""Emits gemm.cu: lays convolutions and matmuls out as its products."""

import math
from typing import Any

import numpy as np

from minirt.backends.cuda.epilogue import Output
from minirt.backends.cuda.launch import launch, slices_fields
from minirt.backends.cuda.sources import spelled
from minirt.backends.cuda.tiles import SUM_BYTES, Cores, Tile
from minirt.backends.cuda.views import RANK, VECTOR_BYTES, entry, five_axes, image, is_vectorised, vector_width, wide
from minirt.backends.cuda.windows import window_fields
from minirt.core.dtypes import FLOAT16
from minirt.core.immutable import Record, replace
from minirt.core.rounding import ceil_div
from minirt.dispatch.steps import View
from minirt.dispatch.workbench import Workbench
from minirt.opdefs.window import Window

EACH_BYTE = 0x01010101


class Bytes(Record):
    """Says that each element of x and w is four 8-bit channels, and how those of x are read."""

    zero_point: int = 0
    is_unsigned: bool = False

    @property
    def fields(self) -> dict[str, int]:
        return {"padding": self.zero_point % 256 * EACH_BYTE, "flip": 128 * self.is_unsigned * EACH_BYTE}


def without_bias(output: Output, dtype: np.dtype) -> tuple[View | None, Output]:
    """A first stage that adds a number to each channel, and the rest."""
    bias = output.terms[0].operand if output.terms and output.terms[0].function == "Add" else None
    if not bias or bias.dtype != dtype or any(n > 1 and s for n, s in zip(bias.shape[:-1], bias.strides, strict=False)):
        return None, output
    return bias, replace(output, terms=output.terms[1:])


class Gemm(Record):
    """One way to multiply."""

    cores: Cores
    gate: View | None = None
    packed: Bytes | None = None

    def convolution(self, bench: Workbench, x: View, w: View, output: Output, window: Window, groups: int) -> None:
        """`w` is the filter as a matrix, [taps * in / groups, out]."""
        extent, outputs = x.shape[1:-1], output.y.shape[1:-1]
        fields: dict[str, Any] | None = window_fields(window, extent, outputs)
        steps = zip(outputs, window.stride, extent, strict=True)
        if (
            window.taps == 1
            and not any(before for before, _ in window.padding)
            and all((n - 1) * s < e for n, s, e in steps)
        ):
            met = (slice(0, n * s, s) for n, s in zip(outputs, window.stride, strict=True))
            x, fields = x[(slice(None), *met)], None
        self.products(bench, image(x), w, output.through(image), groups, fields)

    def matmul(self, bench: Workbench, a: View, b: View, output: Output) -> None:
        """The batches broadcast. Where all share one `b`, they are just more rows."""
        batch = output.y.shape[:-2]
        a, b = a.broadcast_to((*batch, *a.shape[-2:])), b.broadcast_to((*batch, *b.shape[-2:]))
        if len(batch) > RANK - 2:
            for index in range(batch[0]):
                part = output.with_views([entry(view, index) for view in output.views])
                self.matmul(bench, entry(a, index), entry(b, index), part)
            return
        if not any(b.strides[:-2]):
            b = replace(b, shape=b.shape[-2:], strides=b.strides[-2:])
        self.products(bench, five_axes(a), b, output.through(five_axes))

    def products(
        self, bench: Workbench, x: View, w: View, output: Output, groups: int = 1, window: dict[str, Any] | None = None
    ) -> None:
        """Matrix products of one size, which step along the output's pixels (a batch) or its channels (groups).

        w: [*batch, depth, columns of all the groups]
        """
        pixels, (*batch, depth, _) = output.y.shape[:-1], w.shape
        batches, channels, columns = math.prod(batch), x.shape[-1] // groups, output.y.shape[-1] // groups
        rows, sums, gate = math.prod(pixels) // batches, wide(x.dtype), self.gate and image(self.gate)
        schedule = self.cores.best_schedule(batches * groups, rows, columns, depth, x.dtype)
        tile, slices = schedule.tile, schedule.slices
        tiles = {"row_tiles": ceil_div(rows, tile.rows), "column_tiles": ceil_div(columns, tile.columns)}
        blocks = batches * groups * math.prod(tiles.values())
        partials = blocks * tile.rows * tile.columns
        bias, output = without_bias(output, x.dtype)
        fields = {
            "x": x,
            "w": five_axes(w.narrow(len(batch), 0, 1)),
            "w_depth_stride": w.strides[-2] if depth > 1 else 0,
            "gate": gate,
            "bias": bias,
            "output": output.fields,
            "window": window,
            "pixels": (*pixels, 1),
            "channels": channels,
            "rows": rows,
            "columns": columns,
            "depth": depth,
            "row_step": rows if batches > 1 else 0,
            "column_step": columns if groups > 1 else 0,
            "channel_step": channels if groups > 1 else 0,
            "slices": slices_fields(bench, slices, schedule.slice_depth, blocks, partials, sums),
            **tiles,
            **(self.packed.fields if self.packed else {}),
        }
        element = "Int8x4" if self.packed else x.dtype
        lanes = self.lanes([x, gate] if gate else [x], channels), self.lanes([w], columns)
        microkernel = spelled(
            "WarpTile" if self.cores.tensor_cores else "RegisterTile", element, sums, *vars(tile).values()
        )
        epilogue = output.type(output.vector_width(dividing=columns))
        arguments = (element, x.dtype, microkernel, *lanes, window is not None, gate is not None, epilogue)
        resident = self.resident_blocks(tile, x.dtype, lanes, window is not None)
        launch(bench, "gemm", arguments, fields, blocks, tile.threads, slices=slices, resident=resident)

    def lanes(self, views: list[View], length: int) -> int:
        """Tensor cores are fast enough to need the widest loads for float16 too."""
        most = VECTOR_BYTES // FLOAT16.itemsize
        suits = length % most == 0 and all(view.dtype == FLOAT16 and is_vectorised(view, most) for view in views)
        return most if suits and self.cores.tensor_cores else vector_width(*views, dividing=length)

    def resident_blocks(self, tile: Tile, dtype: np.dtype, lanes: tuple[int, int], has_window: bool) -> int:
        """Left alone, the largest tile takes a few registers too many for two. Some variants do need them."""
        is_largest = tile.thread_rows * tile.thread_columns * wide(dtype).itemsize == SUM_BYTES and dtype.itemsize <= 4
        is_tf32 = self.cores.tensor_cores and dtype != FLOAT16
        has_wide_loads = min(lanes) * (dtype if self.cores.tensor_cores else wide(dtype)).itemsize == VECTOR_BYTES
        return 2 if is_largest and has_wide_loads and not (self.gate or (is_tf32 and has_window)) else 1
