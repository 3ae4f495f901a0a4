"""The clock is made up here, so that each test knows which kernel must win."""

import numpy as np
import pytest

import minirt
from minirt import ops
from minirt.backends.cpu.backend import CpuBackend
from minirt.compiler import autotune
from tests.ops.support import convolve, noise

X, W = noise(1, 26, 26, 32), noise(3, 3, 32, 32)
USUAL, OTHER = "winograd", "direct"


class Clock:
    def __init__(self):
        self.seconds, self.runs = {OTHER: 0.5}, 0


@pytest.fixture(autouse=True)
def clock(monkeypatch, tmp_path):
    clock, run_timed = Clock(), autotune.run_timed

    def made_up(plan, executable, inputs):
        clock.runs += 1
        return run_timed(plan, executable, inputs)[0], [
            np.array([clock.seconds.get(n.kernel.label, 1)]) for n in plan.nodes
        ]

    monkeypatch.setattr(autotune, "run_timed", made_up)
    monkeypatch.setattr(autotune, "SECONDS", 0)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return clock


def tuned(x=X, **options):
    return minirt.trace(lambda x: ops.conv2d(x, W), x, **{"autotune": True} | options)


def winner(model):
    return model.explain().to_dict()["nodes"][0]["kernel"]


def test_the_fastest_wins_and_is_right():
    model = tuned()
    assert winner(model) == OTHER
    assert f"{USUAL}: autotuning found it slower" in str(model.explain())
    np.testing.assert_allclose(model(X), convolve(X, W), atol=1e-3)


def test_noise_the_reference_and_pins_change_nothing(clock):
    clock.seconds = {OTHER: 0.99, "reference": 0}
    assert winner(tuned()) == USUAL
    clock.runs = 0
    assert winner(tuned(kernels="winograd_2x2")) == "winograd_2x2"
    assert clock.runs == 0


def test_winners_are_remembered_but_used_only_when_asked(clock):
    tuned()
    clock.runs = 0
    assert (winner(tuned()), winner(tuned(autotune=False)), clock.runs) == (OTHER, USUAL, 0)


@pytest.mark.parametrize("change", ["shape", "version", "processor"])
def test_what_was_learned_elsewhere_is_not_used(clock, monkeypatch, change):
    tuned()
    clock.seconds = {USUAL: 0.5}
    if change != "shape":
        monkeypatch.setattr(
            *((autotune, "VERSION", "9") if change == "version" else (CpuBackend, "processor", lambda _: "other"))
        )
    assert winner(tuned(X[:, 1:] if change == "shape" else X)) == USUAL


@pytest.mark.parametrize("damage", [lambda data: data[:9], lambda data: b"[]", lambda data: data.replace(b"dir", b"")])
def test_a_damaged_cache_is_replaced(damage):
    tuned()
    path = autotune.cache_file(CpuBackend())
    whole = path.read_bytes()
    path.write_bytes(damage(whole))
    assert winner(tuned()) == OTHER
    assert [file.read_bytes() for file in path.parent.iterdir()] == [whole]


def test_a_cache_that_cannot_be_written_is_done_without(tmp_path):
    (tmp_path / "minirt").touch()
    assert winner(tuned()) == OTHER


def test_a_model_that_refuses_made_up_inputs_keeps_the_usual_kernels():
    ones = np.ones(3, np.int32)
    model = minirt.trace(lambda x, n: (ops.conv2d(x, W), ops.div(n, n)), X, ones, autotune=True)
    assert winner(model) == USUAL
    assert model(X, ones)[1].tolist() == [1, 1, 1]
