import subprocess
import sys
from pathlib import Path

import pytest

from tests.effort import scaled
from tests.systems import needs_fork


@pytest.mark.parametrize("kind", ["onnx", "tflite", "ops"])
@needs_fork
def test_whatever_is_damaged_runs_or_is_refused(kind):
    count = scaled(1000)
    command = [sys.executable, "-m", "tests.fuzz", kind, "0", str(count)]
    process = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert process.returncode == 0, process.stdout + process.stderr
    _, ran, _, refused, *_ = process.stdout.split()
    assert min(int(ran), int(refused)) > count / 10, "the damage must be neither always fatal nor always harmless"
