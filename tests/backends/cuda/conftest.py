"""A test that takes `device` runs on the emulator, and with `-m gpu` on a real GPU. One process cannot have both."""

import functools
import shutil
import subprocess
import sys

import pytest

import minirt
from minirt.backends.cuda import gpu
from tests.backends.cuda import emulator


@functools.cache
def driver_sees_a_gpu():
    """Asked of another process, since the driver that loads first keeps its name."""
    probe = "import ctypes, sys; sys.exit(ctypes.CDLL('libcuda.so.1').cuInit(0))"
    return subprocess.run([sys.executable, "-c", probe], capture_output=True).returncode == 0


@pytest.fixture
def mock_driver():
    """Plugs in the emulated GPUs, and gives the driver's limits and counters."""
    if driver_sees_a_gpu():
        pytest.skip("the emulator cannot run beside a real GPU; hide that with CUDA_VISIBLE_DEVICES=")
    if sys.platform != "linux" or not shutil.which("g++"):
        pytest.skip("the emulator needs Linux and g++")
    with emulator.plugged_in():
        yield emulator.controls()
    assert emulator.library().mock_context_depth() == 0, "a context was left pushed"


@pytest.fixture(params=["emulator", pytest.param("hardware", marks=pytest.mark.gpu)])
def device(request):
    if request.param == "emulator":
        request.getfixturevalue("mock_driver")
    elif not driver_sees_a_gpu():
        pytest.skip("there is no GPU")
    else:
        try:
            gpu.driver()
        except minirt.MinirtError as error:
            pytest.skip(str(error))
    return "cuda:0"
