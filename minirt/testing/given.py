"""Cases that are given and not drawn: a user's own inputs, and a model's layer at its real size, which can be timed."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence

import numpy as np
import numpy.typing as npt

from minirt.compiler.driver import Settings, lower
from minirt.compiler.timing import repeated, run_timed
from minirt.core.dtypes import FLOAT32, is_float
from minirt.core.errors import DTypeError, InputError, MinirtError
from minirt.core.immutable import replace
from minirt.dispatch.backend import open_backend
from minirt.dispatch.registry import Kernel
from minirt.dispatch.weight_cache import WeightCache
from minirt.graph.ir import Graph, Node, Value
from minirt.opdefs.base import OPS, CustomOp, Op
from minirt.opdefs.conv import Convolution
from minirt.operands import as_array
from minirt.testing.case import ONE_STEP, SUMMED, Accuracy, Case, Draw, to_scale
from minirt.testing.cases import generator_of
from minirt.testing.suite import Subject, Trial, densely_placed

SAMPLES = 12  # drawn cases: enough to meet each variant of an op, such as a nearest and a linear Resize


def given_trials(
    kernel: Kernel, inputs: Sequence[npt.ArrayLike | None], attributes: Mapping[str, object]
) -> list[Trial]:
    """One where every input comes at run time, and one where all but the first are constants."""
    if not isinstance(inputs, list | tuple) or not inputs or inputs[0] is None:
        raise DTypeError(f"inputs must be a list of arrays, with None for an absent one, got {inputs!r:.80}")
    arrays = [None if x is None else as_array(x, f"input {position}") for position, x in enumerate(inputs)]
    assert arrays[0] is not None
    trials = []
    for constant in (False, True)[: len(arrays)]:
        draw = Draw((0,), arrays[0].dtype)
        values = [None if x is None else draw.value(x, constant and position > 0) for position, x in enumerate(arrays)]
        op = checked_op(OPS[kernel.op], attributes, values)
        case = to_scale(draw.case(op, values, accuracy_for(type(op), draw.dtype)))
        if isinstance(op, Convolution) and is_float(draw.dtype):  # whose inputs may hold outliers
            case = replace(case, accuracy=replace(case.accuracy, relative_to="window"))
        trials.append(densely_placed(Subject(kernel, draw.dtype.name), 0, case))
    return trials


def checked_op(kind: type[Op], attributes: Mapping[str, object], inputs: Sequence[Value | None]) -> Op:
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


def case_of(node: Node) -> Case:
    """The node with its own weights, on noise. Integers that stand for nothing may be indices, and so are zeros."""
    draw = Draw((0,), FLOAT32)
    feeds = {}
    for value in (value for value in node.reads() if value.constant is None):
        is_noise = is_float(value.dtype) or value.dtype.itemsize == 1
        feeds[value] = draw.numbers(value.shape, value.dtype) if is_noise else np.zeros(value.shape, value.dtype)
    accuracy = ONE_STEP if node.scales else SUMMED if node.epilogue else accuracy_for(type(node.op), node.x.dtype)
    return Case(node, feeds, accuracy)


def timer(case: Case, label: str | None, device: str, threads: int) -> Callable[[], float]:
    """A function that runs the case with that kernel, or with the usual one, and gives the seconds of its steps."""
    inputs = {str(index): value for index, value in enumerate(case.feeds)}
    graph = Graph(inputs, {f"y{i}": y for i, y in enumerate(case.node.outputs)}, [replace(case.node, pin=label)])
    backend = open_backend(device)
    plan = lower(graph, Settings(backend, threads, WeightCache()))
    executable = backend.link(plan)
    feeds = {name: case.feeds[value] for name, value in inputs.items()}
    return lambda: float(run_timed(plan, executable, feeds)[1][0].sum())


def median_seconds(timers: Sequence[Callable[[], float]], seconds: float = 0.3) -> list[float]:
    """They take turns, so that noise strikes all alike."""
    return np.median(repeated(lambda: [each() for each in timers], seconds), 0).tolist()
