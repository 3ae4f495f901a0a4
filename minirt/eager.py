"""Runs one call of a function on arrays.

A call that was seen before costs a dict lookup. Its arguments were checked when its plan was made, and the key tells
apart any two calls that could differ.
"""

import copy
import functools
import pickle
from collections.abc import Callable, Hashable, Mapping

import numpy as np

from minirt.compiler.driver import Settings, make_plan
from minirt.core.device import Array, backend_of, on_cpu
from minirt.core.dtypes import as_dtype
from minirt.core.errors import KernelError, MinirtError, with_context
from minirt.core.free_sizes import fixed
from minirt.core.immutable import Record
from minirt.core.limits import machine_limits
from minirt.core.system import thread_count
from minirt.core.threads import RecentlyUsed
from minirt.dispatch import registry
from minirt.dispatch.backend import moved, open_backend
from minirt.dispatch.weight_cache import WeightCache, digest
from minirt.functions import Arguments, Function
from minirt.graph.builder import Builder
from minirt.graph.ir import Value
from minirt.operands import dense_array

PLANS_KEPT = 512  # every layer of a large network, at a few input sizes
WEIGHT_SETS_KEPT = 4  # for a call whose kernel needs constant weights: each of these plans holds a copy of them
WEIGHTS = ("w", "bias")

Arrays = dict[str, Array]


class EagerPlan(Record):
    run: Callable[[Arrays], Arrays | None]  # gives None unless every input is dense
    gives_tuple: bool


class Call(Record):
    """A plan is specialised to the settings. The operands are its inputs, so only their shapes and dtypes matter."""

    function: Function
    roles: tuple[str, ...]  # those of absent operands too
    settings: Arguments
    device: str


_plans = RecentlyUsed[EagerPlan](PLANS_KEPT)


def run_call(
    function: Function, roles: Arguments, feeds: Arrays, settings: Arguments, device: str
) -> Array | tuple[Array, ...]:
    key: list[Hashable] = [function, device, len(roles), settings_key(settings) if settings else None]
    for role, array in feeds.items():
        key += role, array.shape, array.dtype
    plan = _plans.get(tuple(key), lambda: plan_call(Call(function, tuple(roles), fixed(settings), device), feeds))
    results = plan.run(feeds) or plan.run({role: dense_array(array) for role, array in feeds.items()})
    assert results is not None
    return tuple(results.values()) if plan.gives_tuple else results["0"]


def settings_key(settings: Arguments) -> Hashable:
    """A pickle holds lists, and unlike `==` it tells 1 from 1.0 and True, and 0.0 from -0.0. It is never loaded."""
    try:
        key = pickle.dumps(settings)
    except (pickle.PicklingError, AttributeError, TypeError, ValueError, RecursionError):
        return object()  # a key that matches nothing leads an odd argument on to the checks
    return (key, registry.registrations) if "kernel" in settings else key  # a label can come to mean another function


@functools.cache
def eager_settings(device: str) -> Settings:
    return Settings(open_backend(device), thread_count(None), WeightCache(), limits=machine_limits())


def plan_call(call: Call, feeds: Arrays) -> EagerPlan:
    try:
        return plan_with_constants(call, feeds, {})
    except KernelError:
        if call.settings.get("kernel") is None or "w" not in feeds:
            raise
    # Each new set of weights expands the call again, and by then the caller may have changed its settings.
    return plan_by_weights(Call(call.function, call.roles, copy.deepcopy(call.settings), call.device), feeds)


def plan_by_weights(call: Call, first_feeds: Arrays) -> EagerPlan:
    """For a kernel that was asked for and takes only constant weights, as Winograd does: a plan for each content."""
    plans = RecentlyUsed[EagerPlan](WEIGHT_SETS_KEPT)

    def plan_for(feeds: Arrays) -> EagerPlan:
        weights = {role: on_cpu(dense_array(feeds[role])).copy() for role in WEIGHTS if role in feeds}
        key = tuple(map(digest, weights.values()))
        return plans.get(key, lambda: plan_with_constants(call, feeds, weights))

    def run(feeds: Arrays) -> Arrays | None:
        inputs = {role: moved(array, call.device) for role, array in feeds.items() if role not in WEIGHTS}
        return plan_for(feeds).run(inputs)

    return EagerPlan(run, plan_for(first_feeds).gives_tuple)


def plan_with_constants(call: Call, feeds: Arrays, constants: Mapping[str, np.ndarray]) -> EagerPlan:
    inputs = {role: input_value(role, array) for role, array in feeds.items() if role not in constants}
    operands = dict.fromkeys(call.roles) | inputs | {role: Value.of(array) for role, array in constants.items()}
    builder = Builder(limits=machine_limits())
    results = call.function.expand(builder, operands, call.settings, backend_of(call.device))
    outputs = results if isinstance(results, tuple) else (results,)
    graph = builder.finish(inputs, {str(index): value for index, value in enumerate(outputs)})
    settings = eager_settings(call.device)
    return EagerPlan(settings.backend.link(make_plan(graph, settings)).run, isinstance(results, tuple))


def input_value(role: str, array: Array) -> Value:
    try:
        return Value(array.shape, as_dtype(array.dtype))
    except MinirtError as error:
        raise with_context(error, role) from None
