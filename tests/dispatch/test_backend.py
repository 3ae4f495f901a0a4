"""The recipe for a back end in docs/extending.md."""

from pathlib import Path

import numpy as np
import pytest

import minirt
import minirt.backends
from minirt.cli import digits
from minirt.core.errors import DeviceError
from minirt.dispatch.backend import kinds


@pytest.fixture(autouse=True)
def toy_among_the_back_ends(monkeypatch):
    monkeypatch.setattr(minirt.backends, "__path__", [*minirt.backends.__path__, str(Path(__file__).parent)])
    kinds.cache_clear()
    yield
    kinds.cache_clear()


def test_a_package_among_the_back_ends_is_a_device():
    assert "toy:0" in minirt.devices()
    with pytest.raises(DeviceError, match="'cpu', 'cuda', 'toy'"):
        minirt.load(digits.MODEL, device="tyo")


def test_it_runs_a_model_on_its_own_kernels_and_the_references():
    x = np.random.default_rng(0).random((2, 1, 8, 8), np.float32)
    model = minirt.load(digits.MODEL, device="toy")
    np.testing.assert_allclose(model(x), minirt.load(digits.MODEL)(x), rtol=1e-4, atol=1e-5)
    assert {node["kernel"] for node in model.explain().to_dict()["nodes"]} == {"masked", "reference"}
