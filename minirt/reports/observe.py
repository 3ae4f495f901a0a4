"""Runs a plan as it is, with its views, pipelines and turns, and copies out what each node read and wrote."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from minirt.compiler.pipelines import streamed_slots
from minirt.compiler.settings import Settings
from minirt.core.allocation import ALIGNMENT
from minirt.core.device import Array
from minirt.core.dtypes import UINT8
from minirt.core.immutable import replace
from minirt.core.rounding import round_up
from minirt.dispatch.plan import Plan
from minirt.dispatch.steps import PythonStep, View
from minirt.graph.ir import Value

Sighting = dict[Value, np.ndarray]  # what a node read and wrote, but for constants and what a pipeline hides


def unpiped(plan: Plan) -> Plan:
    """The same steps one after the other, with room at the end of the arena for the maps that they now make whole."""
    offsets = dict(plan.offsets)
    end = plan.arena_bytes
    for slot in streamed_slots(plan.steps, plan.pipelines):
        offsets[slot] = round_up(end, ALIGNMENT)
        end = offsets[slot] + plan.sizes[slot]
    return replace(plan, offsets=offsets, arena_bytes=end, pipelines=())


def observe(plan: Plan, inputs: Mapping[str, Array], settings: Settings) -> list[list[Sighting]]:
    """For each node, a sighting for each turn."""
    hidden = streamed_slots(plan.steps, plan.pipelines)
    feeding = {step for pipeline in plan.pipelines for step in pipeline[:-1]}
    sightings: list[list[Sighting]] = []
    nodes = []
    moved_to: list[int] = []  # each step's index, with the observers among them
    observers = 0
    for planned, steps in zip(plan.nodes, plan.step_ranges(), strict=True):
        moved_to += [step + observers for step in steps]
        if feeding.intersection(steps):  # nothing can come between it and the next node
            sightings.append([{}] * plan.turns)
            nodes.append(planned)
            continue
        placed = zip((*planned.node.reads(), *planned.node.outputs), planned.views, strict=True)
        views = {value: view for value, view in placed if view and view.slot not in hidden}
        buffers = tuple(View(view.slot, UINT8, (plan.sizes[view.slot],), (1,)) for view in views.values())
        sightings.append([])
        observer = PythonStep(functools.partial(record, views, sightings[-1]), buffers, ())
        nodes.append(replace(planned, node=replace(planned.node, pin="observed"), steps=[*planned.steps, observer]))
        observers += 1
    pipelines = [range(moved_to[steps[0]], moved_to[steps[-1]] + 1) for steps in plan.pipelines]
    settings.backend.link(replace(plan, nodes=nodes, pipelines=pipelines)).run(dict(inputs))
    return sightings


def record(views: Mapping[Value, View], sightings: list[Sighting], buffers: Sequence[Any]) -> Sequence[np.ndarray]:
    sightings.append({x: view.array(memory).copy() for (x, view), memory in zip(views.items(), buffers, strict=True)})
    return ()
