"""Operations that are a few ops put together. Importers and the eager functions share them."""

import math
from collections.abc import Sequence

import numpy as np

from minirt.core.dtypes import is_float
from minirt.core.free_sizes import per_shape
from minirt.graph.builder import Builder
from minirt.graph.ir import Value
from minirt.opdefs.base import normal_axis, require, require_shape
from minirt.opdefs.elementwise import Add, Clip, Equal, Floor, Mul, Rsqrt, Sigmoid, Square, Sub, Tanh, Where
from minirt.opdefs.movement import Concat, Pad
from minirt.opdefs.reduce import ReduceMean
from minirt.opdefs.resize import Resize
from minirt.opdefs.sequences import CumSum


def require_blocks(x: Value, block: int) -> None:
    require(x.ndim == 4, f"x must have 4 axes, got shape {x.shape}")
    require(block >= 1, f"the block size must be at least 1, got {block}")


def depth_to_space(builder: Builder, x: Value, block: int) -> Value:
    """Spread each pixel's channels, read as [block, block, rest], over a square of pixels."""
    require_blocks(x, block)
    batch, height, width, channels = x.shape
    require(channels % block**2 == 0, f"the square of block_size ({block}) must divide the channels of x ({channels})")
    rest = channels // block**2
    rows = builder.reshape(x, (batch * height, width, block, block * rest))
    return builder.reshape(builder.transpose(rows, (0, 2, 1, 3)), (batch, height * block, width * block, rest))


def space_to_depth(builder: Builder, x: Value, block: int) -> Value:
    """The inverse of `depth_to_space`."""
    require_blocks(x, block)
    batch, height, width, channels = x.shape
    require(height % block == width % block == 0, f"block_size ({block}) must divide the image ({height} x {width})")
    height, width = height // block, width // block
    rows = builder.reshape(x, (batch * height, block, width, block * channels))
    return builder.reshape(builder.transpose(rows, (0, 2, 1, 3)), (batch, height, width, block * block * channels))


def groups_to_outputs(builder: Builder, w: Value, groups: int) -> Value:
    """A transposed convolution's filter, from [*window, in, out / groups] to [*window, in / groups, out]."""
    *window, inputs, outputs = w.shape
    require(groups >= 1 and inputs % groups == 0, f"groups ({groups}) must divide the input channels of w ({inputs})")
    if groups == 1:
        return w
    by_group = builder.reshape(w, (math.prod(window), groups, inputs // groups, outputs))
    return builder.reshape(builder.transpose(by_group, (0, 2, 1, 3)), (*window, inputs // groups, groups * outputs))


def mean_stddev_normalization(builder: Builder, x: Value, epsilon: float = 1e-8) -> Value:
    """`(x - mean) / sqrt(variance + epsilon)` over the last axis."""
    require(epsilon >= 0, f"epsilon must be at least 0, got {epsilon}")
    centred = builder.emit(Sub(), x, builder.reduce(ReduceMean, x, [-1], keep_axes=True))
    variance = builder.reduce(ReduceMean, builder.emit(Square(), centred), [-1], keep_axes=True)
    padded = builder.emit(Add(), variance, builder.constant(epsilon, x.dtype))
    return builder.emit(Mul(), centred, builder.emit(Rsqrt(), padded))


def quantize_and_dequantize(builder: Builder, x: Value, low: float, high: float, scale: float) -> Value:
    """Clamp to [low, high], then snap to the nearest `low + i * scale`. A tie goes up."""
    require(-math.inf < low < high < math.inf, f"low ({low}) must be below high ({high}), and both finite")
    require(0 < scale < math.inf, f"scale must be above 0 and finite, got {scale}")
    y = builder.emit(Clip(low, high), x)
    for op, number in ((Sub(), low), (Mul(), 1 / scale), (Add(), 0.5)):
        y = builder.emit(op, y, builder.constant(number, x.dtype))
    steps = builder.emit(Floor(), y)
    above_low = builder.emit(Mul(), steps, builder.constant(scale, x.dtype))
    return builder.emit(Add(), above_low, builder.constant(low, x.dtype))


def lstm_gates(
    builder: Builder, x: Value, activation: Value, weights: Value, bias: Value | None
) -> tuple[Value, Value]:
    """The first half of a step of TFLite's basic LSTM cell: its inputs joined, and the gates before their activations.

    x: [..., inputs]; activation: [..., units]; weights: [4 * units, inputs + units]; bias: [4 * units].
    """
    require(x.ndim >= 1 and activation.ndim >= 1, f"x {x.shape} and activation {activation.shape} need an axis each")
    joined = builder.emit(Concat(x.ndim - 1), x, activation)
    require_shape("weights", weights, (4 * activation.shape[-1], joined.shape[-1]))
    return joined, builder.matmul(joined, builder.transpose(weights, (1, 0)), bias)


def lstm_update(builder: Builder, gates: Value, state: Value) -> tuple[Value, Value]:
    """The second half: the next activation and state. The order of the gates is not ONNX's."""
    units = gates.shape[-1] // 4
    require_shape("state", state, (*gates.shape[:-1], units))
    input_gate, candidate, forget_gate, output_gate = builder.split(gates, [units] * 4, -1)

    def gated(gate: Value, value: Value) -> Value:
        return builder.emit(Mul(), builder.emit(Sigmoid(), gate), value)

    state = builder.emit(Add(), gated(input_gate, builder.emit(Tanh(), candidate)), gated(forget_gate, state))
    return gated(output_gate, builder.emit(Tanh(), state)), state


def resize_steps(x: Value, extent: Sequence[int], align_corners: bool) -> list[float]:
    """How far apart neighbouring output pixels lie in the input, along each spatial axis of a channels-last `x`."""
    fits = x.ndim == len(extent) + 2 and len(extent) > 0 and all(size >= 1 for size in extent)
    require(fits, f"size needs an entry of at least 1 for each spatial axis of x {x.shape}, got {tuple(extent)}")
    pairs = zip(x.shape[1:-1], extent, strict=True)
    return [(old - 1) / (new - 1) if align_corners and new > 1 else old / new for old, new in pairs]


def resize_bilinear(
    builder: Builder, x: Value, extent: Sequence[int], align_corners: bool = False, half_pixel_centers: bool = False
) -> Value:
    """TensorFlow's bilinear resize of a channels-last `x`."""
    require(not (align_corners and half_pixel_centers), "align_corners and half_pixel_centers cannot both be set")
    steps = resize_steps(x, extent, align_corners)
    origins = [(step - 1) / 2 if half_pixel_centers else 0 for step in steps]
    shape = (x.shape[0], *extent, x.shape[-1])
    return x if shape == x.shape else builder.emit(Resize(shape, (0, *origins, 0), (1, *steps, 1), "linear"), x)


def resize_nearest(
    builder: Builder, x: Value, extent: Sequence[int], align_corners: bool = False, half_pixel_centers: bool = False
) -> Value:
    """TensorFlow's nearest-neighbour resize of a channels-last `x`."""
    steps = resize_steps(x, extent, align_corners)
    offset = 0.5 if half_pixel_centers else 0.0
    origins = [offset * step for step in steps]
    shape = (x.shape[0], *extent, x.shape[-1])
    rounding = "round_prefer_ceil" if align_corners else "floor"
    op = Resize(shape, (0, *origins, 0), (1, *steps, 1), "nearest", rounding)
    op.output_types([x])
    builder.require_table([sum(extent)])
    axes = range(1, x.ndim - 1)
    if x.size == 0 or all(picks_alike(op, axis, x.shape[axis], offset) for axis in axes):
        return builder.emit(op, x)
    for axis in axes:
        x = builder.gather(x, builder.constant(tensorflow_cells(op, axis, x.shape[axis], offset)), axis)
    return x


@per_shape
def tensorflow_cells(op: Resize, axis: int, length: int, offset: float) -> np.ndarray:
    """TensorFlow works out positions in float32. For some sizes one that should be whole falls just short, and picks
    the pixel before. Models were trained that way, so there we pick the very same pixels, by their indices.
    """
    positions = (np.arange(op.shape[axis], dtype=np.float32) + np.float32(offset)) * np.float32(op.step[axis])
    cells = np.floor(positions.astype(np.float64) + (0 if op.rounding == "floor" else 0.5)).astype(np.int64)
    return np.minimum(cells, length - 1)


@per_shape
def picks_alike(op: Resize, axis: int, length: int, offset: float) -> bool:
    return np.array_equal(tensorflow_cells(op, axis, length, offset), op.taps(axis, length)[0][:, 0])


def running_sum(builder: Builder, x: Value, axis: int, exclusive: bool, backwards: bool) -> Value:
    axis = normal_axis(axis, x.ndim)
    way = {axis: slice(None, None, -1 if backwards else 1)}
    x = builder.slice(x, way)
    if exclusive and x.size:
        padding = tuple((int(other == axis), 0) for other in range(x.ndim))
        x = builder.emit(Pad(padding), builder.slice(x, {axis: slice(-1)}))
    return builder.slice(builder.emit(CumSum(axis), x), way)


def one_hot(builder: Builder, indices: Value, depth: int, off: Value, on: Value, axis: int) -> Value:
    """An index outside 0 to `depth - 1` gives only `off`."""
    axis = normal_axis(axis, indices.ndim + 1)
    require(depth >= 0, f"depth must not be negative, got {depth}")
    builder.require_table([depth])
    places = builder.constant(np.arange(depth).reshape(depth, *(1,) * (indices.ndim - axis)), indices.dtype)
    spaced = builder.reshape(indices, (*indices.shape[:axis], 1, *indices.shape[axis:]))
    is_hot = builder.emit(Equal(), spaced, places)
    return builder.emit(Where(), is_hot, builder.reshape(on, ()), builder.reshape(off, ()))


def counting(builder: Builder, start: np.ndarray, limit: np.ndarray, delta: np.ndarray) -> Value:
    """Floats are worked out in float64."""
    require(start.size == limit.size == delta.size == 1, "start, limit and delta must be scalars")
    require(start.dtype == limit.dtype == delta.dtype, "start, limit and delta must have one type")
    first, end, step = start.item(), limit.item(), delta.item()
    fits = step != 0 and all(abs(number) < math.inf for number in (first, end, step))
    require(fits, f"cannot count from {first} to {end} in steps of {step}")
    count = max(0, per_shape(math.ceil)((end - first) / step) if is_float(start.dtype) else -((first - end) // step))
    builder.require_table([count])
    return builder.constant(counted(first, count, step), start.dtype)


@per_shape
def counted(first: float, count: int, step: float) -> np.ndarray:
    return first + np.arange(count) * step
