"""Plans the GEMMs of integer_gemm.pyx: chooses pairs of int16 or fours of bytes, and lays them out."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from minirt.backends.cpu.gemm import Axes, Gemm, Weights, emit_gemm
from minirt.backends.cpu.loops import emit_loop, fill_border
from minirt.backends.cpu.native import family, lanes, ref
from minirt.backends.cpu.packing import into_panels, pack
from minirt.backends.cpu.quantized import layer_factors, output_range_of, per_tensor, quantization_of, unsigned_reading
from minirt.core.dtypes import FLOAT32, INT8, INT16
from minirt.core.immutable import Record, replace
from minirt.core.rounding import ceil_div
from minirt.core.strides import is_dense
from minirt.dispatch.steps import View
from minirt.dispatch.workbench import Workbench
from minirt.graph.ir import Node, Value
from minirt.opdefs.window import Padding


class Requantization(Record):
    """`output = requantize(scales * sum + biases + side_scale * side)`. The first two broadcast to the channels."""

    scales: Value
    biases: Value
    output_range: dict[str, Any]
    side: View | None = None
    side_scale: float = 0

    @classmethod
    def of(cls, node: Node) -> "Requantization":
        scales, biases = map(Value.of, layer_factors(node))
        return cls(scales, biases, output_range_of(node))


class IntegerLayer:
    """A convolution or a matmul. Describe its GEMMs in terms of `node` and `input`, then `emit` each."""

    def __init__(
        self, bench: Workbench, node: Node[Any], x_zero_point: int, w_zero_point: Any, epilogue: Requantization
    ) -> None:
        self.bench, self.x_zero_point, self.epilogue = bench, x_zero_point, epilogue
        w = centred_weights(bench, node.input(1), w_zero_point)
        self.node = replace(node, inputs=(node.x, w))  # as `Weights` should see it: with no bias
        self.in_bytes = w.dtype == INT8
        self.native = family("integer_gemm")

    @classmethod
    def of(cls, node: Node, bench: Workbench) -> "IntegerLayer":
        return cls(bench, node, per_tensor(node)[1], quantization_of(node, 1).zero_point, Requantization.of(node))

    @property
    def stored_zero_point(self) -> int:
        """What stands for zero in `input`."""
        if not self.in_bytes:
            return 0
        return self.x_zero_point - np.iinfo(self.node.x.dtype).min + np.iinfo(self.native.BYTE_INPUT).min

    def input(self, border: Padding = ()) -> View:
        """A dense copy of `x`, in the type that the microkernel reads."""
        x = self.bench.view(self.node.x)
        if not self.in_bytes:
            return centred(self.bench, x, self.x_zero_point, border)
        target, inside = bordered(self.bench, x, np.dtype(self.native.BYTE_INPUT), border, self.stored_zero_point)
        emit_loop(
            self.bench,
            family("integer_elementwise").FUNCTIONS["flip"],
            inside,
            [x],
            [0 if x.dtype == target.dtype else 128],
            0.1,
        )
        return target

    def emit(self, gemm: Gemm) -> None:
        bench, epilogue, channels = self.bench, self.epilogue, gemm.c.shape[-1]
        outer, run = adjacent_runs(gemm)
        packing = packing_depth(gemm.a.dtype)
        words = Axes((*outer.sizes, ceil_div(run, packing)), (*outer.strides, packing))
        runs = math.prod(outer.sizes) if run else 0
        emit_gemm(
            bench,
            self.native,
            replace(gemm, depth=words),
            lambda nr: pack_words(bench, gemm.weights, runs, run, nr, self.stored_zero_point),
            in_bytes=self.in_bytes,
            scales=per_channel(bench, epilogue.scales, channels).ref,
            biases=per_channel(bench, epilogue.biases, channels).ref,
            side=ref(epilogue.side),
            side_scale=epilogue.side_scale,
            output_range=epilogue.output_range,
        )


def packing_depth(dtype: np.dtype) -> int:
    """How many elements fill 32 bits."""
    return 4 // dtype.itemsize


def bordered(bench: Workbench, x: View, dtype: np.dtype, border: Padding, value: int) -> tuple[View, View]:
    """Room for `x` within a border of `value`, and the part inside. A few elements follow, to fill the last 32 bits."""
    padding = ((0, 0), *border, (0, 0)) if border else ((0, 0),) * len(x.shape)
    shape = tuple(size + sum(pair) for size, pair in zip(x.shape, padding, strict=True))
    size = math.prod(shape)
    target = bench.temporary((size + packing_depth(dtype) - 1,), dtype)[:size].reshape(shape)
    return target, fill_border(bench, target, padding, value)


def centred(bench: Workbench, x: View, zero_point: Any, border: Padding = ()) -> View:
    """`x - zero_point` as dense int16 with a border of zeros."""
    target, inside = bordered(bench, x, INT16, border, 0)
    centre = family("integer_elementwise").FUNCTIONS["centre"]
    emit_loop(bench, centre, inside, [x], unsigned_reading(x.dtype, zero_point), 0.1)
    return target


def centred_weights(bench: Workbench, w: Value, zero_point: Any) -> Value:
    """As int8 if they fit and the CPU can use that, else as int16. A constant may have a zero point for each output."""
    if w.constant is None:
        return bench.value_in(centred(bench, bench.view(w), zero_point))
    units = np.subtract(w.constant, np.asarray(zero_point, INT16), dtype=INT16, order="C")
    in_bytes = family("integer_gemm").BYTE_INPUT and units.min(initial=0) >= -128 and units.max(initial=0) <= 127
    return Value.of(units.astype(INT8) if in_bytes else units)


def pack_words(bench: Workbench, weights: Weights, runs: int, run: int, nr: int, x_zero_point: int) -> View:
    """K is `runs` of `run` adjacent elements. Each 32 bits get the weights of some neighbours in a run."""
    packing = packing_depth(weights.w.dtype)
    words = ceil_div(run, packing)

    def arrange(target: Any, w: Any) -> Iterable[tuple[Any, Any]]:
        matrices = weights.matrices(w)
        _, *depth, columns = matrices.shape
        outer = next(depth[:axes] for axes in range(len(depth), -1, -1) if math.prod(depth[axes:]) == run)
        matrices = matrices.reshape((weights.count, *outer, run, columns))
        each_run = (slice(None),) * (1 + len(outer))
        for place in range(min(run, packing)):
            places = target[:, :, 1:, :, place : place + 1].reshape((*target.shape[:2], *outer, words, nr))
            taken = matrices[*each_run, place::packing]
            yield from into_panels(places[:, *each_run, : taken.shape[-2]], taken)
        if x_zero_point:  # only bytes have one, and their weights are constant
            starts = -x_zero_point * matrices.sum(axis=tuple(range(1, matrices.ndim - 1)), dtype=np.int32)
            yield from into_panels(target.view(np.int32)[:, :, :1, :, 0], starts[:, None])

    shape = (weights.count, ceil_div(weights.n, nr), 1 + runs * words, nr, packing)
    key = ("integer words", weights.packing, run, x_zero_point)
    return pack(bench, key, [weights.w], shape, arrange if runs else lambda *_: (), weights.w.dtype)


def adjacent_runs(gemm: Gemm) -> tuple[Axes, int]:
    """K as runs of neighbours in memory, and their length: the channels, or with luck a whole row of the window."""
    sizes, strides = gemm.depth.sizes, gemm.depth.strides
    axes = 2 if gemm.weights.whole_filter and is_dense(sizes[-2:], strides[-2:]) else 1
    return Axes(sizes[:-axes], strides[:-axes]), math.prod(sizes[-axes:])


def per_channel(bench: Workbench, factor: Value, channels: int) -> View:
    def arrange(target: Any, source: Any) -> Iterable[tuple[Any, Any]]:
        yield source, target[:channels]

    return pack(bench, "per channel", [factor], (channels + lanes(),), arrange, FLOAT32)
