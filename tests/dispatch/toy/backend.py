"""A back end that keeps each buffer in an array of its own, and runs only steps in Python."""

import numpy as np


class ToyBackend:
    kind = "toy"
    device = "toy:0"
    is_host = True
    takes_free_sizes = widens_halves = False
    preferred_bytes = None
    caches = None
    idle_arenas = ()

    def processor(self):
        return "toy"

    def upload(self, array):
        return array

    def passes(self, precision):
        return []

    def link(self, plan):
        return ToyExecutable(plan)


class ToyExecutable:
    def __init__(self, plan):
        self.plan = plan

    def run(self, feeds, seconds=None):
        plan = self.plan
        given = {name: (getattr(x, "shape", None), getattr(x, "dtype", None)) for name, x in feeds.items()}
        if given != {name: (view.shape, view.dtype) for name, view in plan.inputs.items()}:
            return None
        buffers = {slot: np.zeros(size, np.uint8) for slot, size in plan.sizes.items()} | dict(plan.constants)

        def array(view):
            return view and view.array(buffers[view.slot])

        for name, view in plan.inputs.items():
            array(view)[...] = feeds[name]
        for step in plan.steps:
            for view, result in zip(step.outputs, step.function([*map(array, step.inputs)]), strict=True):
                array(view)[...] = result
        return {name: array(view) for name, view in plan.outputs.items()}


def device_names():
    return [ToyBackend.device]


def open_device(name):
    return ToyBackend()
