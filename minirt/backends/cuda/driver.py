"""Loads NVIDIA's driver and PyCUDA, or says what is missing. The few calls that PyCUDA lacks go through ctypes."""

import atexit
import ctypes
import importlib
import os
import threading
import time
from typing import Any

from minirt.core.errors import DeviceError

LIBRARY = "libcuda.so.1"
NO_DEVICE = 100
PATIENCE_SECONDS = 30  # at exit, for the threads that are still inside CUDA
OR_CPU = "or use device='cpu'"


class Driver:
    def __init__(self) -> None:
        try:
            self.library = ctypes.CDLL(LIBRARY)
        except OSError:
            raise DeviceError(
                f"there is no NVIDIA driver ({LIBRARY} cannot be loaded); install one, {OR_CPU}"
            ) from None
        # PyCUDA's own init() crashes on a driver that cannot start, so this asks first.
        status = self.library.cuInit(0)
        if status == NO_DEVICE:
            raise DeviceError(f"the NVIDIA driver sees no GPU; check nvidia-smi and CUDA_VISIBLE_DEVICES, {OR_CPU}")
        if status:
            raise DeviceError(
                f"the NVIDIA driver cannot start ({self.describe(status)}). Check nvidia-smi; in a process that was "
                f"forked after using CUDA, start workers with 'spawn' instead; {OR_CPU}"
            )
        self.process = os.getpid()
        try:
            self.pycuda = importlib.import_module("pycuda.driver")
        except ImportError as error:
            raise DeviceError(f"the GPU needs PyCUDA ({error}); run pip install 'minirt[cuda]', {OR_CPU}") from None

    def describe(self, status: int) -> str:
        text = ctypes.c_char_p()
        self.library.cuGetErrorString(status, ctypes.byref(text))
        return text.value.decode() if text.value else f"error {status}"

    def call(self, name: str, *arguments: object) -> None:
        if status := getattr(self.library, name)(*arguments):
            raise DeviceError(f"{name} failed: {self.describe(status)}")

    def query(self, name: str, *arguments: object, kind: Any = ctypes.c_int) -> Any:
        """For the calls that answer through their first argument."""
        answer = kind()
        self.call(name, ctypes.byref(answer), *arguments)
        return answer.value

    @property
    def release(self) -> tuple[int, int]:
        """The latest CUDA that it supports."""
        return divmod(self.query("cuDriverGetVersion") // 10, 100)

    def require_same_process(self) -> None:
        if os.getpid() != self.process:
            raise DeviceError(
                "CUDA does not survive fork, and this process was forked after its parent had used it; "
                "start workers with multiprocessing.get_context('spawn')"
            )


class Gate:
    """Keeps daemon threads out of CUDA while the interpreter ends.

    Python stops such a thread wherever it is, and PyCUDA aborts the process if that is inside a context.
    """

    def __init__(self) -> None:
        self._inside: list[int] = []  # a thread for each entry. Appending and removing need no lock
        self._last_thread: int | None = None
        os.register_at_fork(after_in_child=self._inside.clear)
        atexit.register(id, Closer(self))

    def enter(self) -> None:
        thread = threading.get_ident()
        self._inside.append(thread)
        if self._last_thread not in (None, thread) and self._inside.count(thread) == 1:
            self.leave()
            raise SystemExit  # which ends a thread quietly

    def leave(self) -> None:
        self._inside.remove(threading.get_ident())

    def close(self) -> None:
        self._last_thread, deadline = threading.get_ident(), time.monotonic() + PATIENCE_SECONDS
        while set(self._inside) - {self._last_thread} and time.monotonic() < deadline:
            time.sleep(0.001)


class Closer:
    """atexit drops its arguments only after the last handler, so the user's handlers can still use their workers."""

    def __init__(self, gate: Gate) -> None:
        self.gate = gate

    def __del__(self) -> None:
        self.gate.close()
