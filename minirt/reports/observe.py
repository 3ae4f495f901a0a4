"""Runs a plan as it is, with its views, pipelines and turns, and copies out what each node read and wrote."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from minirt.compiler.driver import Settings
from minirt.compiler.pipelines import streamed_slots
from minirt.core.device import Array
from minirt.core.dtypes import UINT8
from minirt.core.immutable import replace
from minirt.core.rounding import round_up
from minirt.core.system import ALIGNMENT
from minirt.dispatch.plan import Plan
from minirt.dispatch.steps import PythonStep, View

Sighting = list[Any]  # an array for each of a node's views. None for a constant, and for what a pipeline hides


def unpiped(plan: Plan) -> Plan:
    """The same steps one after the other, with room at the end of the arena for the maps that they now make whole."""
    offsets, end = dict(plan.offsets), plan.arena_bytes
    for slot in streamed_slots(plan.steps, plan.pipelines):
        offsets[slot] = round_up(end, ALIGNMENT)
        end = offsets[slot] + plan.sizes[slot]
    return replace(plan, offsets=offsets, arena_bytes=end, pipelines=())


def observe(plan: Plan, inputs: Mapping[str, Array], settings: Settings) -> list[list[Sighting]]:
    """For each node, a sighting for each turn."""
    hidden = streamed_slots(plan.steps, plan.pipelines)
    feeding = {step for pipeline in plan.pipelines for step in pipeline[:-1]}
    sightings, nodes, new_index = list[list[Sighting]](), [], list[int]()
    for planned, steps in zip(plan.nodes, plan.step_ranges(), strict=True):
        first = new_index.pop() if new_index else 0
        new_index += range(first, first + len(steps) + 1)
        if feeding.intersection(steps):  # nothing can come between it and the next node
            sightings.append([[None] * len(planned.views)] * plan.turns)
            nodes.append(planned)
            continue
        views = [None if view is None or view.slot in hidden else view for view in planned.views]
        buffers = tuple(view and View(view.slot, UINT8, (plan.sizes[view.slot],), (1,)) for view in views)
        sightings.append([])
        observer = PythonStep(functools.partial(record, views, sightings[-1]), buffers, ())
        nodes.append(replace(planned, node=replace(planned.node, pin="observed"), steps=[*planned.steps, observer]))
        new_index[-1] += 1
    pipelines = [range(new_index[steps[0]], new_index[steps[-1]] + 1) for steps in plan.pipelines]
    settings.backend.link(replace(plan, nodes=nodes, pipelines=pipelines)).run(dict(inputs))
    return sightings


def record(views: Sequence[View | None], sightings: list[Sighting], buffers: Sequence[Any]) -> Sequence[np.ndarray]:
    sightings.append([view and view.array(memory).copy() for view, memory in zip(views, buffers, strict=True)])
    return ()
