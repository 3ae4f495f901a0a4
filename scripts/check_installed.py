"""Checks an installed minirt for what packaging can lose: kernels, data files, headers and the command."""

import os
import subprocess
import sysconfig
import tempfile
from pathlib import Path

import numpy as np

import minirt
from minirt.cli import digits

CHECKOUT = Path(__file__).resolve().parent.parent
PACKAGE = Path(minirt.__file__).resolve().parent
NEEDED_AT_RUN_TIME: tuple[str, ...] = ("*.py", "*.typed", "*.pxd", "*.h", "*.cu", "*.cuh", "*.onnx", "*.npz", "NOTICE")
NEEDED_AT_RUN_TIME += ("*.cpp", "nvcc", "lessons/*.*")


def main() -> None:
    assert PACKAGE != CHECKOUT / "minirt", "this is the checkout, not an installation"
    sources = [path for pattern in NEEDED_AT_RUN_TIME for path in (CHECKOUT / "minirt").rglob(pattern)]
    missing = [path for path in sources if not (PACKAGE.parent / path.relative_to(CHECKOUT)).exists()]
    assert not missing, f"not installed: {missing}"

    images, _ = digits.held_out_samples()
    expected = minirt.load(digits.MODEL, kernels="reference")(images)
    np.testing.assert_allclose(minirt.load(digits.MODEL)(images), expected, atol=1e-4)

    command = Path(sysconfig.get_path("scripts"), "minirt")
    with tempfile.TemporaryDirectory() as folder:
        environment = os.environ | {"XDG_CACHE_HOME": folder}
        subprocess.run([command, "demo"], cwd=folder, env=environment, check=True, stdout=subprocess.DEVNULL)
        portable = environment | {"MINIRT_ISA": "portable"}
        subprocess.run([command, "demo"], cwd=folder, env=portable, check=True, stdout=subprocess.DEVNULL)
    print(f"minirt {minirt.__version__} works in {PACKAGE}")


if __name__ == "__main__":
    main()
