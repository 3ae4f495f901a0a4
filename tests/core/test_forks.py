import subprocess
import sys
from pathlib import Path

import pytest

from tests.systems import needs_fork

SCRIPT = """
import os, signal, sys, threading, time
from importlib.machinery import PathFinder
import numpy as np
import minirt
from minirt.cli.digits import MODEL

slow_module, call = sys.argv[1:]
importing = threading.Event()

class SlowFinder:
    def find_spec(self, name, path, target=None):
        if name == slow_module:
            spec = PathFinder.find_spec(name, path)
            execute = spec.loader.exec_module
            spec.loader.exec_module = lambda module: (importing.set(), time.sleep(0.3), execute(module))
            return spec

sys.meta_path.insert(0, SlowFinder())
x = np.zeros((1, 1, 8, 8), np.float32)
threading.Thread(target=lambda: eval(call)).start()
assert importing.wait(60)
if child := os.fork():
    sys.exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
signal.alarm(60)
eval(call)
"""

FIRST_USES = {
    "minirt.backends.cpu.link": "minirt.load(MODEL)(x)",
    "minirt.formats.onnx.reader": "minirt.load(MODEL)",
    "minirt.functions.arithmetic": "minirt.Tensor(x) + 1",
    "minirt.reports.explain": "minirt.load(MODEL).explain()",
    "ml_dtypes": "minirt.Tensor(x, 'bfloat16')",
}


@pytest.mark.parametrize("module", FIRST_USES)
@needs_fork
def test_a_child_that_is_forked_during_another_threads_first_use_runs_and_exits(module):
    subprocess.run(
        [sys.executable, "-c", SCRIPT, module, FIRST_USES[module]], cwd=Path(__file__).parents[2], check=True
    )


@needs_fork
def test_a_fork_does_not_wait_for_the_programs_own_import(tmp_path, monkeypatch):
    """Such as a module that serves for ever, and forks from a thread."""
    (tmp_path / "serving.py").write_text(
        "from concurrent.futures import ThreadPoolExecutor\n"
        "from minirt.core.threads import another_thread_imports\n"
        "with ThreadPoolExecutor(1) as pool:\n"
        "    would_wait = pool.submit(another_thread_imports).result()\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    assert __import__("serving").would_wait is False
