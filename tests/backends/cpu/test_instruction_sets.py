import os
import subprocess
import sys

import pytest

from minirt._kernels.compiler_flags import build_of
from minirt.backends.cpu.native import choose_instruction_set, supported_instruction_sets
from minirt.core.errors import DeviceError

LIST_LOADED_BUILDS = """
import sys
import numpy as np
import minirt.ops
assert minirt.ops.conv2d(np.ones((1, 3, 3, 2), "f4"), np.ones((2, 2, 2, 1), "f4")).numpy().tolist() == [[[[8]] * 2] * 2]
print(*(name for name in sys.modules if name.startswith("minirt._kernels.built.gemm_")))
"""


def test_the_best_is_the_default(monkeypatch):
    monkeypatch.delenv("MINIRT_ISA", raising=False)
    assert choose_instruction_set() == supported_instruction_sets()[0]
    assert supported_instruction_sets()[-1] == "portable"


@pytest.mark.parametrize("name", supported_instruction_sets())
def test_the_environment_chooses_which_build_is_loaded(name):
    command, environment = [sys.executable, "-c", LIST_LOADED_BUILDS], os.environ | {"MINIRT_ISA": name}
    loaded = subprocess.run(command, env=environment, capture_output=True, text=True, check=True).stdout.split()
    assert loaded == [f"minirt._kernels.built.gemm_{build_of('gemm', name)}"]


def test_an_unknown_name_is_refused_with_the_known_ones(monkeypatch):
    monkeypatch.setenv("MINIRT_ISA", "mmx")
    with pytest.raises(DeviceError, match=r"'mmx'.*portable"):
        choose_instruction_set()
