"""Plans the loops of ring.pxi, whatever their numbers: the ring, the depthwise taps, the bands, and project."""

import math
from types import ModuleType
from typing import Any

import numpy as np

from minirt.backends.convolution import DEEPEST_SUM
from minirt.backends.cpu.gemm import Axes
from minirt.backends.cpu.integer_gemm import parts_of_scratch
from minirt.backends.cpu.native import CACHES, lanes, ref
from minirt.core.dtypes import CPU
from minirt.core.free_sizes import larger, per_shape, smaller
from minirt.core.immutable import Record
from minirt.core.strides import Strides, ceil_div, dense_strides, even_block, round_up
from minirt.core.system import POINTER_BYTES
from minirt.dispatch.registry import select_kernel
from minirt.dispatch.workbench import BAND, NativeStep, Params, View, Workbench
from minirt.graph.ir import Node

BAND_BYTES = CACHES.l2 // 2  # of the depthwise results, with the input and project's weights beside them
RING_BYTES = CACHES.l1 * 3 // 8  # with a slice's weights and rows of the input beside it
LEAST_BAND = 7  # rows. Those at a band's edge are expanded twice
CHEAP_ROW = 4000  # vector products. To expand such a row twice costs less than to fetch a map from another core
TILE = 8  # MAX_PIXELS in ring.pxi
NO_STEP = NativeStep(0, b"", "", 0, 0)

Layers = tuple[Node[Any] | None, Node[Any], Node[Any] | None]  # expand, depthwise and project


class Source(Record):
    """What fills the ring: an expand, which reads x along `depth` from each pixel, or else x itself."""

    x: View
    strides: Strides  # of images, and of the rows and columns of the wide map
    panels: View | None = None
    depth: Axes | None = None


def byte_offsets(axes: Axes, itemsize: int) -> np.ndarray:
    return np.array(axes.strides, np.intp) * itemsize @ np.indices(axes.sizes).reshape(-1, math.prod(axes.sizes))


def tap_places(width: int, dilation: int, kind: int, blends: bool) -> tuple[int, np.ndarray]:
    """The gap between terms, and for [term, phase, place in the word] the tap that is there, or -1."""
    gap = max(kind, dilation)
    terms = 1 if blends else width if dilation >= kind else ceil_div((width - 1) * dilation + kind, kind)
    term, phase, place = np.indices((terms, kind, kind))
    distance = (place - phase) % kind if blends else term * gap + place - phase
    is_tap = (distance % dilation == 0) & (distance >= 0) & (distance < width * dilation)
    return gap, np.where(is_tap, distance // dilation, -1)


def pack_taps(bench: Workbench, w: np.ndarray, starts: np.ndarray, places: np.ndarray) -> View:
    """`w` is [line, tap, channel], in the type of the words' parts."""
    kind = places.shape[-1]
    vectors = ceil_div(w.shape[-1], lanes())

    def fill(target: np.ndarray) -> None:
        padded = np.zeros((len(w), w.shape[1] + 1, vectors * lanes()), w.dtype)
        padded[:, :-1, : w.shape[-1]] = w
        target[:, 1:] = padded[:, places].reshape(-1, kind, vectors, lanes()).transpose(2, 0, 3, 1)
        target.view(starts.dtype)[:, 0, :, 0].flat[: len(starts)] = starts

    shape = (vectors, 1 + len(w) * len(places) * kind, lanes(), kind)
    return bench.packed("taps", [w, starts, places], shape, w.dtype, fill)


@per_shape
def work_items(rows: int, row_bytes: int, row_products: int, slices: int, threads: int) -> tuple[int, int, bool]:
    """The rows and the slices of one, and whether threads have to share the channels of a band."""
    bands = ceil_div(rows, max(LEAST_BAND, BAND_BYTES // row_bytes))
    least_band = LEAST_BAND if row_products > CHEAP_ROW else 2
    if rows < threads * least_band and slices > 1 and threads > 1:
        return ceil_div(rows, bands), ceil_div(slices, threads), True
    return ceil_div(rows, round_up(bands, threads)), slices, False


def params_of(step: NativeStep) -> np.ndarray:
    return np.frombuffer(step.params, np.uint8)


@per_shape
def step_facts(step: NativeStep) -> tuple[int, int, float, int]:
    return step.function, step.items, step.cycles, step.scratch


class Ring:
    """For a depthwise layer of images, in slices of `nr` channels."""

    def __init__(self, bench: Workbench, layers: Layers, nr: int) -> None:
        expand, depthwise, project = layers
        self.bench = bench
        self.project = project
        self.nr = nr
        self.window = depthwise.op.window_of(depthwise.input(1).shape)
        self.wide_extent = depthwise.x.shape[1:3]
        y = depthwise.y
        self.rows = y.shape[0] * y.shape[1]
        self.row_bytes = y.shape[2] * y.shape[3] * y.dtype.itemsize
        products = expand.input(1).size * self.wide_extent[1] * y.dtype.itemsize // (4 * lanes()) if expand else 0
        slices = ceil_div(y.shape[3], nr)
        self.band, slices, is_shared = work_items(self.rows, self.row_bytes, products, slices, bench.threads)
        self.channel_block = slices * nr
        if project and (is_shared or y.shape[3] > DEEPEST_SUM):  # it then takes steps of its own
            bench.views[y] = bench.temporary(y.shape, y.dtype)
        elif project:
            bench.views[y] = View(BAND, y.dtype, y.shape, dense_strides(y.shape))
        self.y = bench.view(y)

    def axis(self, axis: int, terms: int, gap: int) -> Params:
        """A huge stride that is never taken must not make a huge ring."""
        stride = self.window.stride[axis]
        y_length = self.y.shape[1 + axis]
        return {
            "wide_length": self.wide_extent[axis],
            "y_length": y_length,
            "terms": terms,
            "gap": gap,
            "stride": 1 if stride > 2 and y_length == 1 else stride,
            "before": self.window.padding[axis][0],
        }

    def window_struct(self, tiled: list[tuple[int, int, int]], w: np.ndarray, starts: np.ndarray) -> Params:
        window = self.window
        kind = 4 // w.itemsize
        width = window.size[1]
        before = window.padding[1][0]
        is_tiled = window.size[0] == width and window.dilation[1] == 1 and (width, window.stride[1], before) in tiled
        gap, places = tap_places(width, window.dilation[1], kind, blends=is_tiled and (kind, width) == (4, 3))
        taps = pack_taps(self.bench, w[:, :, 0], starts, places)
        across = self.axis(1, len(places), gap)
        margin = ceil_div(before, kind)
        reach = round_up(self.y.shape[2], TILE) * across["stride"] + window.span[1] - before
        words = (margin + larger(reach, self.wide_extent[1]) // kind + 2) | 1  # odd, to use all the cache's sets
        spare_rows = RING_BYTES // (4 * self.nr * words) - window.span[0]
        strip = even_block(self.y.shape[1], larger(spare_rows, 0) // window.stride[0] + 1)
        return {
            "down": self.axis(0, window.size[0], window.dilation[0]),
            "across": across,
            "window": tiled.index((width, window.stride[1], before)) if is_tiled else len(tiled),
            "taps": taps.ref,
            "vector_taps": taps.shape[1],
            "strip": strip,
            "height": smaller((strip - 1) * window.stride[0] + window.span[0], larger(self.wide_extent[0], 1)),
            "words": words,
            "margin": margin,
            "full_words": self.wide_extent[1] // kind,
        }

    def project_step(self) -> NativeStep:
        """For a band at a time."""
        if not self.project or self.y.slot != BAND:
            return NO_STEP
        self.bench.band_pixels = self.band * self.y.shape[2]
        select_kernel(self.project, CPU).prepare(self.project, self.bench)
        return self.bench.steps.pop()  # type: ignore[return-value]

    def emit(self, native: ModuleType, source: Source, w: np.ndarray, starts: np.ndarray, params: Params) -> None:
        """`w` is the depthwise filter, in the type of a word's parts."""
        bench = self.bench
        y = self.y
        ring = self.window_struct(native.TILED_WINDOWS, w, starts)
        step = self.project_step()
        project, project_items, project_cycles, project_scratch = step_facts(step)
        *places, scratch = parts_of_scratch(
            project_scratch,
            self.band * self.row_bytes if y.slot == BAND else 0,
            4 * self.nr * round_up(y.shape[2], TILE) * ring["strip"],
            POINTER_BYTES * ((y.shape[1] - 1) * self.window.stride[0] + self.window.span[0]),
            4 * self.nr * ring["words"] * (ring["height"] + 1),
        )
        bands = ceil_div(self.rows, self.band)
        k = source.panels.shape[2] - 1 if source.panels else 0
        ring |= {
            "x": source.x.ref,
            "y": y.ref,
            "x_strides": [stride * source.x.dtype.itemsize for stride in source.strides],
            "y_stride": y.pixel_stride * y.dtype.itemsize,
            "element_size": y.dtype.itemsize,
            "channels": y.shape[3],
            "panels": ref(source.panels),
            "offsets": ref(
                bench.table(byte_offsets, source.depth.merged(), source.x.dtype.itemsize) if source.depth else None
            ),
            "k": k,
            "prefetches": (4 * k + w.nbytes // w.shape[-1]) * y.shape[3] > CACHES.l1 // 4,
            "nr": self.nr,
            "rows": self.rows,
            "band": self.band,
            "channel_block": self.channel_block,
            "project": project,
            "project_params": bench.table(params_of, step).ref,
            "project_items": project_items // bands,
            "places": places,
        }
        products = y.size * (math.prod(self.window.stride) * (k + 4) + self.window.taps)
        items = bands * ceil_div(y.shape[3], self.channel_block)
        bench.add_native(native.block, params | {"ring": ring}, items, project_cycles + products / lanes() / 2, scratch)
        if self.project and y.slot != BAND:
            select_kernel(self.project, CPU).prepare(self.project, bench)
