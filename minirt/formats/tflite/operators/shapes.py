"""Operators that read or change a shape, and leave the order of the elements alone."""

from minirt.core.dtypes import INT64, Shape
from minirt.formats.tflite.converter import Call, Converter, Domain, mover
from minirt.formats.tflite.options import vector
from minirt.formats.tflite.schema import possible_shape
from minirt.graph import compose
from minirt.graph.ir import Value
from minirt.opdefs.base import normal_axis, require


def new_shape(call: Call) -> Shape:
    """Files give it as a second input, in the options, or only as the shape of the output."""
    given = call.optional_input(1)
    if given is not None and given.ndim == 1:
        return call.integers(1)
    in_options = tuple(vector(call.options.new_shape).tolist())
    if in_options == (0,) and call.x.size == 1:  # how old converters spell a scalar
        return ()
    return in_options or tuple(-1 if size is None else size for size in call.output.signature or ())


def reshape(call: Call) -> Value:
    sizes = new_shape(call)
    possible_shape([size for size in sizes if size != -1])
    return call.builder.reshape(call.x, sizes)


def squeeze(call: Call) -> Value:
    shape = call.x.shape
    named = {normal_axis(axis, len(shape)) for axis in vector(call.options.squeeze_dims).tolist()}
    require(all(shape[axis] == 1 for axis in named), f"axes {sorted(named)} of shape {shape} must have size 1")
    dropped = named or {axis for axis, size in enumerate(shape) if size == 1}
    return call.builder.reshape(call.x, [size for axis, size in enumerate(shape) if axis not in dropped])


def with_new_axis(call: Call, x: Value, axis: int) -> Value:
    axis = normal_axis(axis, x.ndim + 1)
    return call.builder.reshape(x, (*x.shape[:axis], 1, *x.shape[axis:]))


def expand_dims(call: Call) -> Value:
    return with_new_axis(call, call.x, call.integer(1))


def broadcast(call: Call, x: Value, shape: Shape) -> Value:
    y = call.builder.expand(x, possible_shape(shape))
    require(y.shape == shape, f"cannot broadcast shape {x.shape} to {shape}")
    return y


def broadcast_to(call: Call) -> Value:
    return broadcast(call, call.x, call.integers(1))


def fill(call: Call) -> Value:
    return broadcast(call, call.builder.reshape(call.input(1), ()), call.integers(0))


def shape_of(call: Call) -> Value:
    return call.builder.cast(call.builder.constant(call.x.shape, INT64), call.output.dtype)


def zeros_like(call: Call) -> Value:
    return call.builder.expand(call.builder.constant(0, call.x.dtype), call.x.shape)


def arange(call: Call) -> Value:
    return compose.counting(call.builder, *map(call.builder.data, call.all_inputs))


CONVERTERS = {
    "RANGE": Converter(arange, 3, needs_data=(0, 1, 2)),
    "ZEROS_LIKE": Converter(zeros_like, reads_only_shapes=True),
    "RESHAPE": mover(reshape, 1, "ReshapeOptions", optional_inputs=1, needs_data=(1,)),
    "SQUEEZE": mover(squeeze, 1, "SqueezeOptions"),
    "EXPAND_DIMS": mover(expand_dims, 2, needs_data=(1,)),
    "BROADCAST_TO": mover(broadcast_to, 2, needs_data=(1,)),
    "FILL": mover(fill, 2, needs_data=(0,)),
    "SHAPE": Converter(shape_of, domain=Domain.STORED, reads_only_shapes=True),
}
