import os

import pytest

from minirt.backends.cpu import native
from minirt.core.system import Caches
from tests.systems import HAS_COMPILER

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ.setdefault("MINIRT_CHECK_REPLAYS", "1")

# The random cases are sized to straddle the blocks that the usual caches give, so every machine tests with those.
native.CACHES = Caches()

if not HAS_COMPILER:
    from minirt.plugins.build import Recipe

    Recipe.run = lambda *arguments: pytest.skip("there is no C compiler")


@pytest.fixture
def unchecked_replays(monkeypatch):
    """For a test that counts plans or launches, which the check would double."""
    monkeypatch.setenv("MINIRT_CHECK_REPLAYS", "0")


@pytest.fixture
def no_blocks(monkeypatch):
    """For a test of layers that would otherwise become one step with some instruction sets."""
    monkeypatch.setattr("minirt.backends.cpu.backend.gains", lambda block, has_huge_maps: False)
