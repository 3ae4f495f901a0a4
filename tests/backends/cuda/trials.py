"""The property suite's trials for the CUDA kernels, with the settings that make small cases take every path."""

import contextlib
import functools
import itertools
import random
from typing import NamedTuple
from unittest import mock

from minirt.backends.cuda import tiles
from minirt.backends.cuda.kernels import layers, reduce
from minirt.backends.cuda.views import VECTORS
from minirt.core.dtypes import as_dtype
from minirt.dispatch.registry import REFERENCE, all_kernels, kernels_of
from minirt.opdefs.conv import Conv, DepthwiseConv, FusedConv
from minirt.testing.case import SUMMED, Accuracy, Draw
from minirt.testing.guarded import GuardedPlan
from minirt.testing.suite import Subject, Trial, densely_placed, subjects_of, usual_count
from tests.checking import trials
from tests.effort import scaled

KERNELS = [kernel for kernel in all_kernels("cuda") if kernel.built_in and kernel.label != REFERENCE]

# Nearly every trial is a kernel to compile. So the usual run takes a sample, and ten times the effort takes them all.
SHARE = 0.1
IS_SAMPLE = scaled(SHARE * 10) < 10


class Variant(NamedTuple):
    """A trial, and the choices that only large tensors would get by themselves."""

    trial: Trial
    tile: tiles.Tile
    slices: int = 1
    as_if_large: bool = False

    @contextlib.contextmanager
    def settings(self):
        with contextlib.ExitStack() as stack:
            table = "TENSOR_TILES" if self.trial.subject.kernel.rounds else "TILES"
            stack.enter_context(mock.patch.multiple(tiles, **{table: (self.tile,)}, SLICES=(self.slices,)))
            if self.as_if_large:
                stack.enter_context(mock.patch.multiple(reduce, LONG_SHARE=1, SHORT_SHARE=1))
                stack.enter_context(mock.patch.object(layers, "ENOUGH_THREADS", 0))
            yield

    def functions(self):
        with self.settings():
            plan = GuardedPlan(self.trial.subject.kernel, self.trial.case, self.trial.places)
        return {step.function for step in plan.plan.steps}


def tiles_for(dtype, tensor_cores=False):
    if tensor_cores:
        return tiles.TENSOR_TILES
    return [tile for tile in tiles.TILES if tile.fits(max(4, as_dtype(dtype).itemsize))]


def sampled_subjects(kernel, chance):
    """Always float32, which models use, and now and then another."""
    subjects = subjects_of(kernel)
    usual = next((subject for subject in subjects if subject.dtype == "float32"), subjects[0])
    return [s for s in subjects if s is usual or not IS_SAMPLE or chance.random() < SHARE]


def drawn(family):
    chance = random.Random(family)
    return [
        Variant(
            trial,
            chance.choice(tiles_for(subject.dtype, kernel.rounds)),
            chance.choice((1, 1, 3)),
            chance.random() < 0.5,
        )
        for kernel in KERNELS
        if family_of(kernel) == family
        for subject in sampled_subjects(kernel, chance)
        for trial in trials(subject, scaled(SHARE * usual_count(subject)))
    ]


def layer(op, dtype, x_shape, w_shape, label="direct"):
    draw = Draw(x_shape, as_dtype(dtype))
    inputs = [draw.value(draw.numbers(x_shape)), draw.value(draw.numbers(w_shape, spread=0.1), constant=1)]
    if dtype == "int8":
        inputs += [None, draw.value(draw.numbers((), as_dtype("float32"), spread=1e-3))]
    case = draw.case(op, inputs, Accuracy("nothing", steps=1) if dtype == "int8" else SUMMED)
    return densely_placed(Subject(kernels_of(op.name, "cuda")[label], dtype), 0, case)


def every_tile():
    """With each width of vector, with and without a window, and with a partial tile after whole ones."""
    variants = []
    for dtype in ("float32",) if IS_SAMPLE else ("float16", "float32", "float64", "int8"):
        kind, packed = (FusedConv, 4) if dtype == "int8" else (Conv, 1)
        for number, (tile, lanes, size) in enumerate(itertools.product(tiles_for(dtype), VECTORS, (1, 3))):
            inputs, op = (36 + lanes % 4) * packed, kind((1, 1), (1, 1), ((size // 2,) * 2,) * 2)
            if not IS_SAMPLE or (lanes, size) in ((4, 3), (1, 1)):
                trial = layer(op, dtype, (1, 3, tile.rows // 2 + 1, inputs), (size, size, inputs, tile.columns + lanes))
                variants.append(Variant(trial, tile, 1 + number // 2 % 2))
    return variants


def every_tensor_tile():
    """The same, and with the vectors of 8 that only float16 has."""
    variants = []
    for dtype, tile in itertools.product(("float16", "float32"), tiles.TENSOR_TILES):
        for number, (lanes, size) in enumerate(itertools.product((8, *VECTORS), (3, 1))):
            if not IS_SAMPLE or (dtype, lanes, size) in (("float16", 8, 3), ("float32", 1, 1)):
                op, inputs = Conv((1, 1), (1, 1), ((size // 2,) * 2,) * 2), 72 + lanes % 8
                shapes = (1, 3, tile.rows // 2 + 1, inputs), (size, size, inputs, tile.columns + lanes)
                variants.append(Variant(layer(op, dtype, *shapes, "tensor_cores"), tile, 1 + number // 2 % 2))
    return variants


def every_unrolled_window():
    variants = []
    for dtype in ("float32",) if IS_SAMPLE else ("float16", "float32", "float64"):
        for (size, stride), as_if_large in itertools.product(sorted(layers.UNROLLED), (False, True)):
            op = DepthwiseConv((stride, stride), (1, 1), ((size // 2,) * 2,) * 2)
            trial = layer(op, dtype, (2, 7, 13, 8), (size, size, 1, 8))
            variants.append(Variant(trial, tiles.TILES[0], as_if_large=as_if_large))
    return variants


def family_of(kernel):
    return getattr(kernel.prepare, "func", kernel.prepare).__module__.rpartition(".")[2]


GROUPS = {family: functools.partial(drawn, family) for family in sorted(set(map(family_of, KERNELS)))}
GROUPS |= {
    "every_tile": every_tile,
    "every_tensor_tile": every_tensor_tile,
    "every_unrolled_window": every_unrolled_window,
}
