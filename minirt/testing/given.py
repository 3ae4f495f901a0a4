"""Trials on inputs that the user gives."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from minirt.core.dtypes import is_float
from minirt.core.errors import DTypeError, InputError, MinirtError
from minirt.core.immutable import replace
from minirt.dispatch.registry import Kernel
from minirt.graph.ir import Value
from minirt.opdefs.base import OPS, CustomOp, Op
from minirt.opdefs.conv import Convolution
from minirt.operands import as_array
from minirt.testing.case import SUMMED, Accuracy, Draw, to_scale
from minirt.testing.cases import generator_of
from minirt.testing.suite import Subject, Trial, densely_placed

SAMPLES = 12  # drawn cases: enough to meet each variant of an op, such as a nearest and a linear Resize


def given_trials(kernel: Kernel, inputs: Sequence[Any], attributes: Mapping[str, Any]) -> list[Trial]:
    """One where every input comes at run time, and one where all but the first are constants."""
    if not isinstance(inputs, list | tuple) or not inputs or inputs[0] is None:
        raise DTypeError(f"inputs must be a list of arrays, with None for an absent one, got {inputs!r:.80}")
    arrays = [None if x is None else as_array(x, f"input {position}") for position, x in enumerate(inputs)]
    assert arrays[0] is not None
    subject, trials = Subject(kernel, arrays[0].dtype.name), []
    for constant in (False, True)[: len(arrays)]:
        draw = Draw((0,), arrays[0].dtype)
        values = [None if x is None else draw.value(x, constant and position > 0) for position, x in enumerate(arrays)]
        op = checked_op(OPS[kernel.op], attributes, values)
        case = to_scale(draw.case(op, values, accuracy_for(type(op), draw.dtype)))
        if isinstance(op, Convolution) and is_float(draw.dtype):  # whose inputs may hold outliers
            case = replace(case, accuracy=replace(case.accuracy, relative_to="window"))
        trials.append(densely_placed(subject, 0, case))
    return trials


def checked_op(kind: type[Op], attributes: Mapping[str, Any], inputs: Sequence[Value | None]) -> Op:
    try:
        op = kind(**attributes)
        op.output_types(inputs)
    except MinirtError:
        raise
    except (TypeError, ValueError, AttributeError) as error:
        names = ", ".join(field.name for field in dataclasses.fields(kind)) or "none"
        wanted = f"{kind.name} has the inputs {', '.join(kind.input_names())} and the attributes {names}"
        raise InputError(f"{wanted}, and these do not fit: {error}") from None
    return op


def accuracy_for(kind: type[Op], dtype: np.dtype) -> Accuracy:
    """The most lenient that drawn cases of this op get."""
    generator = generator_of(kind.name)
    if generator is None or issubclass(kind, CustomOp):
        return SUMMED
    drawn = (generator(Draw((seed,), dtype), kind).accuracy for seed in range(SAMPLES))
    return max(drawn, key=lambda accuracy: (accuracy.relative_to != "nothing", accuracy.steps, accuracy.floor))
