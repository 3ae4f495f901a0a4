"""The one way that every function of `minirt.ops` takes: run a cached plan, or record into a trace.

A call that was seen before costs a dict lookup. Its arguments were checked when its plan was made, and the key tells
apart any two calls that could differ.
"""

import copy
import functools
import pickle
from collections.abc import Callable, Hashable, Mapping
from typing import Any

import numpy as np

from minirt.compiler.driver import make_plan
from minirt.compiler.settings import Settings
from minirt.core.device import CPU, Array, backend_of, on_cpu
from minirt.core.dtypes import as_dtype
from minirt.core.errors import KernelError, MinirtError, OutOfMemoryError, with_context
from minirt.core.immutable import Record, replace
from minirt.core.limits import machine_limits
from minirt.dispatch import registry
from minirt.dispatch.backend import moved, open_backend
from minirt.dispatch.weight_cache import WeightCache, digest
from minirt.graph.ir import Graph, Value
from minirt.ops.call import Build, Call
from minirt.ops.operands import on_one_device
from minirt.ops.recording import recording_of
from minirt.runtime.cache import RecentlyUsed
from minirt.runtime.threads import thread_count
from minirt.tensor import Tensor, dense_array

PLANS_KEPT = 512  # every layer of a large network, at a few input sizes
WEIGHT_SETS_KEPT = 4  # for a call whose kernel needs constant weights: each of these plans holds a copy of them
WEIGHTS = ("w", "bias")

Arrays = Mapping[str, Array]


class EagerPlan(Record):
    run: Callable[[Any], Arrays | None]  # gives None unless every input is dense
    gives_tuple: bool


_plans = RecentlyUsed[EagerPlan](PLANS_KEPT)


def apply(name: str, build: Build, settings: tuple[Any, ...], operands: dict[str, Any], kernel: str | None) -> Any:
    """Call the op that `build(builder, *settings, *operands)` spells out. Gives a Tensor, or a tuple if `build` does.

    A plan is specialised to the `settings`. The `operands` are its inputs, so only their shapes and dtypes matter.
    """
    try:
        device, feeds = CPU, plain_arrays(operands)
        if feeds is None:
            if recording := recording_of(operands):
                return recording.record(Call(name, build, settings, tuple(operands), kernel), operands)
            device, feeds = on_one_device(operands)
        key = [name, device, len(operands), settings_key(settings, kernel)]
        for role, array in feeds.items():
            key += role, array.shape, array.dtype
        plan = _plans.get(
            tuple(key), lambda: plan_call(Call(name, build, settings, tuple(operands), kernel), feeds, device)
        )
        results = plan.run(feeds) or plan.run({role: native_and_dense(array) for role, array in feeds.items()})
    except MinirtError as error:
        raise with_context(error, name) from error.__cause__
    except (MemoryError, OverflowError) as error:
        raise OutOfMemoryError(f"{name}: these arguments need more memory than there is ({error})") from None
    assert results is not None
    return tuple(map(Tensor._wrap, results.values())) if plan.gives_tuple else Tensor._wrap(results["0"])


def plain_arrays(operands: dict[str, Any]) -> Arrays | None:
    """The arrays behind the operands that are present, or None if any of them needs converting or is on a GPU."""
    arrays = {}
    for role, operand in operands.items():
        array = operand._array if type(operand) is Tensor else operand
        if type(array) is np.ndarray:
            arrays[role] = array
        elif operand is not None:
            return None
    return arrays


def native_and_dense(array: Array) -> Array:
    if not isinstance(array, np.ndarray):
        return array
    return dense_array(array if array.dtype.isnative else array.astype(as_dtype(array.dtype)))


def settings_key(settings: tuple[Any, ...], kernel: str | None) -> Hashable:
    """A pickle holds lists, and unlike `==` it tells 1 from 1.0 and True, and 0.0 from -0.0. It is never loaded."""
    if kernel is not None:  # a label can come to mean another function
        settings = (settings, kernel, registry.registrations)
    try:
        return (pickle.dumps(settings), kernel is None) if settings else None
    except Exception:  # whatever an odd argument raises: a key that matches nothing leads on to the checks
        return object()


@functools.cache
def eager_settings(device: str) -> Settings:
    return Settings(open_backend(device), thread_count(None), WeightCache(), limits=machine_limits())


def plan_call(call: Call, feeds: Arrays, device: str) -> EagerPlan:
    try:
        return plan_with_constants(call, feeds, {}, device)
    except KernelError:
        if call.kernel is None or "w" not in feeds:
            raise
    # Each new set of weights expands the call again, and by then the caller may have changed a list in its settings.
    return plan_by_weights(replace(call, settings=copy.deepcopy(call.settings)), feeds, device)


def plan_by_weights(call: Call, first_feeds: Arrays, device: str) -> EagerPlan:
    """For a kernel that was asked for and takes only constant weights, as Winograd does: a plan for each content."""
    plans = RecentlyUsed[EagerPlan](WEIGHT_SETS_KEPT)

    def plan_for(feeds: Arrays) -> EagerPlan:
        weights = {role: on_cpu(native_and_dense(feeds[role])).copy() for role in WEIGHTS if role in feeds}
        key = tuple(map(digest, weights.values()))
        return plans.get(key, lambda: plan_with_constants(call, feeds, weights, device))

    def run(feeds: Arrays) -> Arrays | None:
        inputs = {role: moved(array, device) for role, array in feeds.items() if role not in WEIGHTS}
        return plan_for(feeds).run(inputs)

    return EagerPlan(run, plan_for(first_feeds).gives_tuple)


def plan_with_constants(call: Call, feeds: Arrays, constants: Mapping[str, np.ndarray], device: str) -> EagerPlan:
    inputs = {role: input_value(role, array) for role, array in feeds.items() if role not in constants}
    backend = backend_of(device)
    nodes, results = call.expand(
        inputs | {role: Value.of(array) for role, array in constants.items()}, backend, machine_limits()
    )
    outputs = results if isinstance(results, tuple) else (results,)
    graph = Graph(inputs, {str(index): value for index, value in enumerate(outputs)}, ()).with_nodes(nodes)
    settings = eager_settings(device)
    return EagerPlan(settings.backend.link(make_plan(lambda: graph, settings)).run, isinstance(results, tuple))


def input_value(role: str, array: Array) -> Value:
    try:
        return Value(array.shape, as_dtype(array.dtype))
    except MinirtError as error:
        raise with_context(error, role) from None
