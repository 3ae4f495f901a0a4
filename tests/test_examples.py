"""Every example runs."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.systems import needs_dask_cluster

ROOT = Path(__file__).parent.parent
EXAMPLES = sorted(ROOT.glob("examples/*.py"))
CANNOT_RUN_HERE = 77  # an example exits with this, and its reason, if it lacks a GPU, a package or a download


@pytest.mark.parametrize(
    "example", [pytest.param(x, id=x.name, marks=[needs_dask_cluster] * ("dask" in x.name)) for x in EXAMPLES]
)
def test_example_runs(example, tmp_path):
    usual_cache = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
    environment = {
        "HF_HOME": str(usual_cache / "huggingface"),  # weights that were downloaded before are used
        **os.environ,
        "HF_HUB_OFFLINE": "1",
        "XDG_CACHE_HOME": str(tmp_path),
        "PYTHONPATH": str(ROOT),
    }
    process = subprocess.run([sys.executable, example], cwd=tmp_path, env=environment, capture_output=True, text=True)
    if process.returncode == CANNOT_RUN_HERE:
        pytest.skip(process.stderr.strip().splitlines()[-1])
    assert process.returncode == 0, process.stderr
    assert process.stdout


def test_the_index_lists_every_example():
    index = (ROOT / "examples" / "README.md").read_text(encoding="utf-8")
    assert [example.name for example in EXAMPLES if f"({example.name})" not in index] == []
