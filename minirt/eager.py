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
from minirt.core.dtypes import Array, as_dtype, backend_of, on_cpu
from minirt.core.errors import KernelError, MinirtError, with_context
from minirt.core.free_sizes import fixed
from minirt.core.limits import machine_limits
from minirt.core.system import thread_count
from minirt.core.threads import RecentlyUsed
from minirt.dispatch import registry
from minirt.dispatch.backend import moved, open_backend
from minirt.dispatch.weight_cache import WeightCache, digest
from minirt.functions import Arguments, EagerFunction
from minirt.graph.builder import Builder
from minirt.graph.ir import Value
from minirt.operands import dense_array

PLANS_KEPT = 512  # every layer of a large network, at a few input sizes
WEIGHT_SETS_KEPT = 4  # for a call whose kernel needs constant weights: each of these plans holds a copy of them
WEIGHTS = ("w", "bias")

Arrays = dict[str, Array]
Run = Callable[[Arrays], Arrays | None]  # gives None unless every input is dense
Planner = Callable[[Arrays, Mapping[str, np.ndarray]], Run]  # from a call's operands, and those that are constants

_plans = RecentlyUsed[Run](PLANS_KEPT)


def run_call(function: EagerFunction, roles: Arguments, feeds: Arrays, settings: Arguments, device: str) -> Arrays:
    """A plan is specialised to the settings. The operands are its inputs, so only their shapes and dtypes matter."""
    key: list[Hashable] = [function, device, len(roles), settings_key(settings) if settings else None]
    for role, array in feeds.items():
        key += role, array.shape, array.dtype
    run = _plans.get(tuple(key), lambda: plan_call(function, tuple(roles), fixed(settings), device, feeds))
    results = run(feeds) or run({role: dense_array(array) for role, array in feeds.items()})
    assert results is not None
    return results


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


def plan_call(function: EagerFunction, roles: tuple[str, ...], settings: Arguments, device: str, first: Arrays) -> Run:
    """`roles` has those of absent operands too."""

    def plan(feeds: Arrays, constants: Mapping[str, np.ndarray]) -> Run:
        inputs = {role: input_value(role, array) for role, array in feeds.items() if role not in constants}
        operands = dict.fromkeys(roles) | inputs | {role: Value.of(array) for role, array in constants.items()}
        builder = Builder(limits=machine_limits())
        results = function.expand(builder, operands, settings, backend_of(device))
        graph = builder.finish(inputs, {str(index): value for index, value in enumerate(results)})
        return eager_settings(device).backend.link(make_plan(graph, eager_settings(device))).run

    try:
        return plan(first, {})
    except KernelError:
        if settings.get("kernel") is None or "w" not in first:
            raise
    # Each new set of weights expands the call again, and by then the caller may have changed its settings.
    settings = copy.deepcopy(settings)
    return plan_by_weights(plan, device)


def plan_by_weights(plan: Planner, device: str) -> Run:
    """For a kernel that was asked for and takes only constant weights, as Winograd does: a plan for each content."""
    plans = RecentlyUsed[Run](WEIGHT_SETS_KEPT)

    def run(feeds: Arrays) -> Arrays | None:
        weights = {role: on_cpu(dense_array(feeds[role])).copy() for role in WEIGHTS if role in feeds}
        inputs = {role: moved(array, device) for role, array in feeds.items() if role not in WEIGHTS}
        return plans.get(tuple(map(digest, weights.values())), lambda: plan(feeds, weights))(inputs)

    return run


def input_value(role: str, array: Array) -> Value:
    try:
        return Value(array.shape, as_dtype(array.dtype))
    except MinirtError as error:
        raise with_context(error, role) from None
