"""What each exercise's file must offer, and how it is called. A case that passes through here may not be refused."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from minirt.core.dtypes import Shape
from minirt.core.strides import ceil_div
from minirt.plugins.bench import Bench, Operand

Bias = Operand | None
Pads = tuple[tuple[int, int], ...]

THREADS = 256
SIDE = 16  # of a square block of threads
LONGEST_ROW = 20_000  # a plain sum of more would drift beyond the tolerance


class Work:
    """A student's module."""

    def __init__(self, module: object) -> None:
        self.module = module

    def __getattr__(self, name: str) -> Callable[..., Any]:
        def call(*arguments: object, **keywords: object) -> Any:
            if not hasattr(self.module, name):
                raise LookupError(f"the file has no function `{name}`")
            try:
                return getattr(self.module, name)(*arguments, **keywords)
            except NotImplementedError as error:
                raise RuntimeError(f"it refuses a case that is part of the exercise ({error})") from None

        return call


def only_if(holds: bool, *constants: Bias) -> None:
    if not holds or any(each and each.constant is None for each in constants):
        raise NotImplementedError("the exercise leaves this case out")


def on_arrays(work: Work, x: np.ndarray) -> np.ndarray:
    return work.square(x)


def elementwise(work: Work, bench: Bench, x: Operand) -> None:
    work.kernel(bench, x)


def product(work: Work, bench: Bench, a: Operand, b: Operand, bias: Bias) -> None:
    only_if(b.ndim == 2, b, bias)
    work.kernel(bench, a, b, bias)


def integer_product(
    work: Work, bench: Bench, a: Operand, b: Operand, bias: Bias, *, clamp: object, quantization: object
) -> None:
    only_if(b.ndim == 2, b, bias)
    work.kernel(bench, a, b, bias, clamp=clamp, quantization=quantization)


def convolution(work: Work, bench: Bench, x: Operand, w: Operand, bias: Bias, stride: Shape, padding: Pads) -> None:
    only_if(x.ndim == 4, w, bias)
    work.kernel(bench, x, w, bias, stride, padding)


def depthwise(
    work: Work, bench: Bench, x: Operand, w: Operand, bias: Bias, stride: Shape, padding: Pads, *, clamp: object
) -> None:
    only_if(x.ndim == 4 and x.shape[3] == w.shape[3])
    work.kernel(bench, x, w, bias, stride, padding, clamp=clamp)


def three_by_three(work: Work, bench: Bench, x: Operand, w: Operand, bias: Bias, padding: Pads) -> None:
    only_if(w.shape[:-2] == (3, 3), w, bias)
    work.kernel(bench, x, w, bias, padding)


def fused(
    work: Work,
    bench: Bench,
    x: Operand,
    w: Operand,
    bias: Bias,
    stride: Shape,
    padding: Pads,
    *,
    clamp: object,
    residual: Bias,
) -> None:
    only_if(x.ndim == 4, w, bias)
    work.kernel(bench, x, w, bias, stride, padding, clamp=clamp, residual=residual)


def project(
    work: Work, bench: Bench, x: Operand, w: Operand, bias: Bias, padding: Pads, *, clamp: object, residual: Bias
) -> None:
    only_if(w.shape[:-2] == (3, 3), w, bias)
    work.kernel(bench, x, w, bias, padding, clamp=clamp, residual=residual)


def one_thread_each(count: int) -> dict[str, int]:
    return {"grid": ceil_div(count, THREADS), "block": THREADS}


def tiles(rows: int, columns: int, tile: int = SIDE) -> dict[str, Shape]:
    return {"grid": (ceil_div(rows, tile), ceil_div(columns, tile)), "block": (SIDE, SIDE)}


def launch_map(work: Work, bench: Bench, x: Operand) -> None:
    work.relu(bench, x, bench.outputs[0], x.size, **one_thread_each(x.size))


def launch_matmul(tile: int, work: Work, bench: Bench, a: Operand, b: Operand, bias: Bias) -> None:
    only_if(b.ndim == 2)
    rows = math.prod(a.shape[:-1])
    work.matmul(bench, a, b, bias, bench.outputs[0], rows, *b.shape, **tiles(rows, b.shape[1], tile))


def launch_convolution(
    is_tiled: bool, work: Work, bench: Bench, x: Operand, w: Operand, bias: Bias, stride: Shape, padding: Pads
) -> None:
    only_if(x.ndim == 4)
    (y,) = bench.outputs
    sizes = *x.shape, *y.shape[1:], *w.shape[:2], *stride, *(before for before, _ in padding)
    geometry = tiles(y.size // y.shape[3], y.shape[3]) if is_tiled else one_thread_each(y.size)
    work.convolve(bench, x, w, bias, y, *sizes, **geometry)


def launch_sum(work: Work, bench: Bench, x: Operand, axes: Shape) -> None:
    (y,) = bench.outputs
    only_if(sorted(axes) == [*range(x.ndim - len(axes), x.ndim)] and x.size <= LONGEST_ROW * y.size and y.size < 100)
    work.sum_rows(bench, x, y, x.size // y.size, grid=y.size, block=THREADS)


def launch_gradient(
    work: Work, bench: Bench, x: Operand, dy: Operand, window: Shape, stride: Shape, padding: Pads
) -> None:
    only_if(x.ndim == 5)
    sizes = *x.shape, *dy.shape[1:4], *window, *stride, *(before for before, _ in padding)
    work.max_pool_grad(bench, x, dy, bench.outputs[0], *sizes, **one_thread_each(x.size))
