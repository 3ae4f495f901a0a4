"""Emits gemm.cu: lays convolutions and matmuls out as its products."""

import functools
import math

import numpy as np

from minirt.backends.cuda.epilogue import Output
from minirt.backends.cuda.launch import Fields, launch, slices_fields, window_fields
from minirt.backends.cuda.sources import spelled
from minirt.backends.cuda.tiles import SUM_BYTES, Cores, Tile
from minirt.backends.cuda.views import RANK, VECTOR_BYTES, entry, five_axes, image, is_vectorised, vector_width, wide
from minirt.core.dtypes import FLOAT16
from minirt.core.immutable import Record, replace
from minirt.core.strides import ceil_div
from minirt.dispatch.workbench import View, Workbench
from minirt.opdefs.window import Window

EACH_BYTE = 0x01010101  # times a byte, it gives a word of four of them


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


class CudaGemm(Record):
    """One way to multiply."""

    cores: Cores
    gate: View | None = None
    packed: Bytes | None = None

    def convolution(self, bench: Workbench, x: View, w: View, output: Output, window: Window, groups: int) -> None:
        """`w` is the filter as a matrix, [taps * in / groups, out]."""
        fields: Fields | None = window_fields(window, x, output.y)
        met = x[(slice(None), *(slice(0, n * s, s) for n, s in zip(output.y.shape[1:-1], window.stride, strict=True)))]
        is_shifted = any(before for before, _ in window.padding)
        if window.taps == 1 and not is_shifted and met.shape[:-1] == output.y.shape[:-1]:  # a row is a pixel's channels
            x = met
            fields = None
        self.products(bench, image(x), w, output.through(image), groups, fields)

    def matmul(self, bench: Workbench, a: View, b: View, output: Output) -> None:
        """The batches broadcast. Where all share one `b`, they are just more rows."""
        batch = output.y.shape[:-2]
        a = a.broadcast_to((*batch, *a.shape[-2:]))
        b = b.broadcast_to((*batch, *b.shape[-2:]))
        if len(batch) > RANK - 2:
            for index in range(batch[0]):
                part = functools.partial(entry, index=index)
                self.matmul(bench, part(a), part(b), output.through(part))
            return
        if not any(b.strides[:-2]):
            b = replace(b, shape=b.shape[-2:], strides=b.strides[-2:])
        self.products(bench, five_axes(a), b, output.through(five_axes))

    def products(
        self, bench: Workbench, x: View, w: View, output: Output, groups: int = 1, window: Fields | None = None
    ) -> None:
        """Matrix products of one size, which step along the output's pixels (a batch) or its channels (groups).

        w: [*batch, depth, columns of all the groups]
        """
        *batch, depth, _ = w.shape
        batches = math.prod(batch)
        channels = x.shape[-1] // groups
        rows = math.prod(output.y.shape[:-1]) // batches
        columns = output.y.shape[-1] // groups
        gate = self.gate and image(self.gate)
        _, tile, slice_depth, slices = self.cores.best_schedule(batches * groups, rows, columns, depth, x.dtype)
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
            "pixels": (*output.y.shape[:-1], 1),
            "channels": channels,
            "rows": rows,
            "columns": columns,
            "depth": depth,
            "row_step": rows if batches > 1 else 0,
            "column_step": columns if groups > 1 else 0,
            "channel_step": channels if groups > 1 else 0,
            "slices": slices_fields(bench, slices, slice_depth, blocks, partials, wide(x.dtype)),
            **tiles,
            **(self.packed.fields if self.packed else {}),
        }
        element = "Int8x4" if self.packed else x.dtype
        lanes = self.lanes([x, gate] if gate else [x], channels), self.lanes([w], columns)
        microkernel = spelled("WarpTile" if self.cores.tensor_cores else "RegisterTile", element, wide(x.dtype), *tile)
        epilogue = output.type(output.vector_width(dividing=columns))
        instance = spelled("gemm", element, x.dtype, microkernel, *lanes, bool(window), bool(gate), epilogue)
        resident = self.resident_blocks(tile, x.dtype, lanes, bool(window))
        launch(bench, instance, {"p": fields}, blocks, tile.threads, slices, resident)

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
