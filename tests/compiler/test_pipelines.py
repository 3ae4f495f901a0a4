"""Steps that run row by row give the very same bits as steps that run one after the other."""

import numpy as np
import pytest

from minirt.compiler import pipelines
from minirt.compiler.timing import run_timed
from minirt.opdefs.conv import DepthwiseConv
from minirt.opdefs.elementwise import Add, Mul, Relu, Swish
from minirt.opdefs.pool import AvgPool, MaxPool
from tests.effort import scaled
from tests.graphs import Sketch

NEVER = 1 << 60


def window(draw):
    size, stride, dilation = draw.pick((1, 2, 3, 3, 5)), draw.pick((1, 1, 2, 3)), draw.pick((1, 1, 1, 2))
    span = (size - 1) * dilation + 1
    padding = tuple((before, span - before) for before in (draw.between(0, span), draw.between(0, span)))
    return (size, size), (stride, stride), (dilation, dilation), padding


def any_layer(sketch, x, earlier):
    draw, channels = sketch.draw, x.shape[-1]
    size, *geometry = window(draw)
    partners = [value for value in earlier if value.shape == x.shape]
    return draw.pick(
        (
            lambda: sketch.layer(x, draw.pick((8, 16, 20, 33)), size=1),
            lambda: sketch.layer(x, draw.pick((8, 16, 20, 33)), size=1),
            lambda: sketch.conv(x, sketch.weights(*size, channels, draw.pick((4, 8, 24))), None, *geometry, 1),
            lambda: sketch.emit(DepthwiseConv(*geometry), x, sketch.weights(*size, 1, channels)),
            lambda: sketch.emit(DepthwiseConv(*geometry), x, sketch.weights(*size, 1, channels)),
            lambda: sketch.emit(AvgPool(size, *geometry), x),
            lambda: sketch.emit(MaxPool((2, 2), (2, 2), (1, 1), ((0, 1), (1, 0))), x),
            lambda: sketch.emit(draw.pick((Relu, Swish))(), x),
            lambda: sketch.emit(Mul(), x, sketch.input(channels)),
            lambda: sketch.emit(Add(), x, draw.pick(partners)),
        )
    )()


def chain(seed):
    sketch = Sketch(seed)
    values = [sketch.input(sketch.draw.between(1, 3), sketch.draw.between(1, 40), sketch.draw.between(1, 12), 16)]
    for _ in range(sketch.draw.between(2, 7)):
        values.append(any_layer(sketch, values[-1], values))
    return sketch, values[-1]


def inverted_residual(size=16):
    sketch = Sketch()
    wide = sketch.layer(sketch.input(1, size, size, 8), 48, size=1)
    filtered = sketch.emit(DepthwiseConv((1, 1), (1, 1), ((1, 1), (1, 1))), wide, sketch.weights(3, 3, 1, 48))
    return sketch, wide, sketch.layer(filtered, 8, size=1)


@pytest.fixture
def plan_with(monkeypatch, no_blocks):
    def plan(large_map, sketch, *outputs, threads=1):
        monkeypatch.setattr(pipelines, "LARGE_MAP", large_map)
        monkeypatch.setattr(pipelines, "MOST_REPEATED", NEVER)
        return sketch.linked(*outputs, threads=threads)

    return plan


@pytest.mark.parametrize("threads", [1, 2, 5])
def test_random_chains(plan_with, threads):
    shrunk = 0
    for seed in range(threads * 1000, threads * 1000 + scaled(40)):
        sketch, y = chain(seed)
        plain, streamed = plan_with(NEVER, sketch, y), plan_with(0, sketch, y, threads=threads)
        for _ in range(2):  # the second run finds the first one's rings
            sketch.feeds["x0"] = -sketch.feeds["x0"]
            results = [plan.executable.run(sketch.feeds)["y0"].tobytes() for plan in (plain, streamed)]
            assert results[0] == results[1], f"seed {seed}"
        shrunk += streamed.plan.arena_bytes < plain.plan.arena_bytes
    assert shrunk >= scaled(40) // 4


def test_the_maps_within_a_pipeline_take_no_memory(plan_with):
    sketch, _, y = inverted_residual()
    assert plan_with(0, sketch, y).plan.arena_bytes == 0 < plan_with(NEVER, sketch, y).plan.arena_bytes


def test_a_map_that_the_caller_wants_is_made_whole(plan_with):
    sketch, wide, y = inverted_residual()
    assert plan_with(0, sketch, wide, y).plan.arena_bytes == 0


@pytest.mark.parametrize("threads", [1, 2])
def test_each_step_of_a_pipeline_has_a_time_of_its_own(plan_with, threads):
    sketch, _, y = inverted_residual(64)
    linked = plan_with(0, sketch, y, threads=threads)
    _, seconds = run_timed(linked.plan, linked.executable, sketch.feeds)
    assert [len(laps) for laps in seconds] == [1, 1, 1]
    assert np.all(np.concatenate(seconds) > 0)
