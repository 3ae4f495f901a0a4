"""Whatever is missing or misused gives a MinirtError that says what to do."""

import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest

import minirt
from minirt import Tensor, ops
from minirt.backends.cuda import compiler, driver, gpu
from minirt.cli import digits
from minirt.core.errors import DeviceError, OutOfMemoryError, UnsupportedError
from minirt.dispatch.registry import select_kernel
from minirt.dispatch.workbench import Workbench
from minirt.graph.ir import Node, Value
from minirt.opdefs.elementwise import Relu

ROOT = Path(__file__).parents[3]


def test_no_driver(monkeypatch):
    monkeypatch.setattr(driver, "LIBRARY", "libcuda-that-is-not-there.so")
    monkeypatch.setattr(gpu, "_driver", driver.Driver)
    assert minirt.devices() == ["cpu"]
    for attempt in (lambda: Tensor([1.0]).to("cuda"), lambda: minirt.load(digits.MODEL, device="cuda")):
        with pytest.raises(DeviceError, match=r"no NVIDIA driver.*install one, or use device='cpu'"):
            attempt()


def test_no_gpu(mock_driver, monkeypatch):
    monkeypatch.setattr(gpu, "_driver", driver.Driver)
    mock_driver.devices = 0
    with pytest.raises(DeviceError, match="sees no GPU; check nvidia-smi"):
        Tensor([1.0], device="cuda")


def test_no_pycuda(mock_driver, monkeypatch):
    monkeypatch.setattr(gpu, "_driver", driver.Driver)
    monkeypatch.setitem(sys.modules, "pycuda.driver", None)
    with pytest.raises(DeviceError, match=r"pip install 'minirt\[cuda\]'"):
        Tensor([1.0], device="cuda")


def test_no_nvcc(mock_driver, monkeypatch, tmp_path):
    for name in ("PATH", "CUDA_HOME"):
        monkeypatch.setenv(name, str(tmp_path))
    with pytest.raises(DeviceError, match="install the CUDA Toolkit, or set CUDA_HOME"):
        compiler.compiled(gpu.gpu_named("cuda:0"), "", tmp_path)


def test_no_such_device(device):
    with pytest.raises(DeviceError, match=r"no device 'cuda:99'; use one of 'cpu', 'cuda:0'"):
        minirt.load(digits.MODEL, device="cuda:99")


def test_out_of_memory_frees_what_is_idle_first(mock_driver):
    megabytes = np.zeros((6, 1 << 20), np.uint8)
    limit, mock_driver.memory_limit = mock_driver.memory_limit, 0
    try:
        with pytest.raises(OutOfMemoryError):  # which empties the pool
            Tensor(np.broadcast_to(megabytes, (200, *megabytes.shape)), device="cuda")
        mock_driver.memory_limit = mock_driver.memory_used + (8 << 20)
        held = Tensor(megabytes, device="cuda")
        with pytest.raises(OutOfMemoryError, match=r"cuda:0 has no room for 4,194,304 bytes.*smaller batch"):
            Tensor(megabytes[:4], device="cuda")
        del held
        assert not Tensor(megabytes[:4], device="cuda").numpy().any()
    finally:
        mock_driver.memory_limit = limit


def test_tensors_on_different_devices(mock_driver):
    x = Tensor(np.zeros((1, 1, 8, 8), np.float32), device="cuda")
    for other in ("cpu", "cuda:1"):
        with pytest.raises(DeviceError, match=rf"b is on {other} but a is on cuda:0; move .*\.to\('cuda:0'\)"):
            ops.mul(x, x.to(other))
        with pytest.raises(DeviceError, match=rf"on cuda:0 but the model is on {other}; move it"):
            minirt.load(digits.MODEL, device=other)(x)


def run_script(script, device):
    emulated = "from tests.backends.cuda import emulator; held = emulator.plugged_in(); held.__enter__()\n"
    script = (emulated if gpu.gpu_named(device).name == "emulator" else "") + textwrap.dedent(script)
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", script]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True)


def test_a_daemon_thread_at_exit(device):
    """It still works for the exit handlers. Then `slow` gives Python the time to end it."""
    script = """
        import atexit, sys, threading, time

        worked = threading.Event()
        atexit.register(lambda: (worked.clear(), print(worked.wait(10))))

        from minirt.backends.cuda.gpu import gpu_named

        def work(gpu):
            while True:
                with gpu:
                    time.sleep(0.02)
                    with gpu:
                        worked.set()

        threading.Thread(target=work, args=[gpu_named("cuda:0")], daemon=True).start()
        sys.slow = eval("type('Slow', (), {'__del__': lambda self: sleep(0.2)})()", {"sleep": time.sleep})
        worked.wait()
    """
    process = run_script(script, device)
    assert (process.returncode, process.stdout, process.stderr) == (0, "True\n", "")


def test_use_after_fork(device):
    """The child also drops what it inherited, and exits in the ordinary way."""
    script = """
        import os, sys, threading
        import minirt

        made = []
        thread = threading.Thread(target=lambda: made.append(minirt.Tensor([1.0], device="cuda")))
        thread.start()
        thread.join()
        if os.fork() == 0:
            for attempt in (made[0].numpy, lambda: made[0] * 2, lambda: minirt.Tensor([1.0]).to("cuda")):
                try:
                    attempt()
                except minirt.MinirtError as error:
                    print(error)
            sys.exit(minirt.devices() != ["cpu"])
        sys.exit(os.wait()[1] or made[0].numpy()[0] != 1 and "the parent lost its tensor" or 0)
    """
    process = run_script(script, device)
    assert (process.returncode, process.stderr) == (0, "")
    assert process.stdout.count("multiprocessing.get_context('spawn')") == 3


def test_a_tensor_beyond_32_bit_indices():
    """Preparing a kernel needs neither a GPU nor the memory."""

    def prepare(shape):
        x, y = (Value(shape, np.dtype(np.int8)) for _ in range(2))
        node, bench = Node(Relu(), (x,), (y,), ""), Workbench()
        bench.views = {value: bench.temporary(shape, value.dtype) for value in (x, y)}
        select_kernel(node, "cuda").prepare(node, bench)
        return bench.steps

    assert prepare((2**15 - 2, 2**16))
    with pytest.raises(UnsupportedError, match=r"32 bits.*split the batch"):
        prepare((2**15, 2**16))


@pytest.mark.parametrize("precision, message", [("float16", "is for the GPU"), ("half", "must be"), (16, "must be")])
def test_a_precision_that_cannot_be_had(precision, message):
    with pytest.raises(minirt.MinirtError, match=message):
        minirt.load(digits.MODEL, precision=precision)
