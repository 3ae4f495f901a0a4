"""Operators that take indices, or find them."""

from collections.abc import Sequence

import numpy as np

from minirt.core.dtypes import FLOAT32
from minirt.formats.tflite.converter import Call, Converter, Domain, mover
from minirt.formats.tflite.schema import possible_shape
from minirt.graph import compose
from minirt.graph.control import Evaluation
from minirt.graph.ir import Value
from minirt.opdefs.base import require
from minirt.opdefs.boxes import SuppressBoxes
from minirt.opdefs.indexing import GatherND, ScatterND
from minirt.opdefs.movement import Concat


def gather_nd(call: Call) -> Value:
    return call.emit(GatherND(), *call.all_inputs)


def scatter_nd(call: Call) -> Value:
    """Updates of the same cell add up."""
    indices, updates = call.input(0), call.input(1)
    zeros = call.builder.expand(call.builder.constant(0, updates.dtype), possible_shape(call.integers(2)))
    return call.emit(ScatterND("add"), zeros, indices, updates)


def true_places(condition: np.ndarray) -> Sequence[np.ndarray]:
    return [np.argwhere(condition).astype(np.int64)]


def dynamic_update_slice(call: Call) -> Value:
    """A start is moved as far as the update needs in order to fit."""
    x, update = call.x, call.input_of_rank(1, call.x.ndim)
    room = [size - own for size, own in zip(x.shape, update.shape, strict=True)]
    require(min(room, default=0) >= 0, f"the update {update.shape} is larger than x {x.shape}")
    starts = [min(max(start, 0), most) for start, most in zip(call.integers(2, x.ndim), room, strict=True)]
    cuts = [slice(start, start + size) for start, size in zip(starts, update.shape, strict=True)]
    for axis in reversed(range(x.ndim)):
        around = call.builder.slice(x, dict(enumerate(cuts[:axis])))
        before, _, after = call.builder.split(
            around, (starts[axis], update.shape[axis], room[axis] - starts[axis]), axis
        )
        update = call.emit(Concat(axis), before, update, after) if room[axis] else update
    return update


def one_hot(call: Call) -> Value:
    return compose.one_hot(call.builder, call.x, call.integer(1), call.input(3), call.input(2), call.options.axis)


def non_max_suppression(call: Call) -> list[Value]:
    """V5 also takes a sigma, and gives the scores. An overlap that equals the threshold suppresses, unlike in ONNX."""
    builder, numbers = call.builder, call.all_inputs[3:]
    require(all((x.size, x.dtype) == (1, FLOAT32) for x in numbers), "each threshold must be one float32")
    overlap, least_score, *sigma = (float(builder.data(x).item()) for x in numbers)
    below = float(np.nextafter(np.float32(overlap), np.float32(0))) if overlap > 0 else -1.0
    op = SuppressBoxes(possible_shape(call.integers(2, 1))[0], below, least_score, sigma=sum(sigma))
    operands = builder.with_rank(call.input_of_rank(0, 2), 3), builder.with_rank(call.input_of_rank(1, 1), 3)
    kept, scores, count = (builder.reshape(y, y.shape[2:]) for y in builder.emit_all(op, *operands))
    return [kept, scores, count] if sigma else [kept, count]


CONVERTERS = {
    "GATHER_ND": mover(gather_nd, 2),
    "SCATTER_ND": Converter(scatter_nd, 3, needs_data=(2,)),
    "WHERE": Converter(lambda call: call.x, domain=Domain.STORED, then=Evaluation(true_places)),
    "DYNAMIC_UPDATE_SLICE": mover(dynamic_update_slice, 3, needs_data=(2,)),
    "ONE_HOT": Converter(one_hot, 4, "OneHotOptions", needs_data=(1,)),
    "NON_MAX_SUPPRESSION_V4": Converter(non_max_suppression, 5, outputs=2, needs_data=(2, 3, 4)),
    "NON_MAX_SUPPRESSION_V5": Converter(non_max_suppression, 6, outputs=3, needs_data=(2, 3, 4, 5)),
}
