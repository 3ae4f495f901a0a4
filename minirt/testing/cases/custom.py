"""Cases for an op that a user defined. All that is known of it is its signature, so many of these may not suit it."""

from typing import Any

from minirt.opdefs.base import CustomOp
from minirt.plugins.user_functions import parameters_of
from minirt.testing.case import SUMMED, Case, Draw, to_scale


def alike(draw: Draw, kind: Any) -> Case:
    """Inputs of one shape, and the default attributes."""
    inputs = parameters_of(kind.reference)[1:]
    required = sum(parameter.default is parameter.empty for parameter in inputs)
    shape, count = draw.shape(), draw.between(max(1, required), len(inputs))
    values = [draw.value(draw.numbers(shape)) for _ in range(count)]
    return to_scale(draw.case(kind.with_attributes({}), values, SUMMED))


GENERATORS = {CustomOp: alike}
