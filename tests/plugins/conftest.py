from pathlib import Path

import pytest

import minirt
from minirt.dispatch import registry
from minirt.opdefs.base import OPS


@pytest.fixture(autouse=True)
def forget_what_the_test_registers():
    registry.kernels_of("Add", "cpu")
    ops, kernels = dict(OPS), {key: dict(labels) for key, labels in registry._kernels.items() if key[1] == "cpu"}
    yield
    for name in OPS.keys() - ops.keys():
        del OPS[name]
    for key in [key for key in registry._kernels if key[1] == "cpu" or key[0] not in OPS]:
        del registry._kernels[key]
    registry._kernels.update(kernels)


@pytest.fixture(scope="session")
def native(tmp_path_factory):
    """The module of kernels.pyx."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        return minirt.build(Path(__file__).with_name("kernels.pyx"))
