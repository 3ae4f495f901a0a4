"""One GPU: its primary context, which PyTorch and CuPy share, its stream and its memory."""

import ctypes
import functools
import threading
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from minirt.backends.cuda.driver import Driver
from minirt.backends.cuda.memory import Pool
from minirt.core.errors import DeviceError, OutOfMemoryError

NON_BLOCKING = 1  # a stream that ignores the default stream
CAPTURE_THIS_THREAD = 1


class Gpu:
    """CUDA calls are made inside `with gpu:`, from any thread. That also turns PyCUDA's errors into ours."""

    def __init__(self, driver: Driver, index: int) -> None:
        self.driver, self.cuda, self.device = driver, driver.pycuda, f"cuda:{index}"
        self.is_emulated = hasattr(driver.library, "mock_context_depth")
        try:
            hardware = self.cuda.Device(index)
            self.name: str = hardware.name()
            self.architecture = "sm_{}{}".format(*hardware.compute_capability())
            self.context = hardware.retain_primary_context()
        except self.cuda.Error as error:
            raise DeviceError(f"{self.device} cannot be opened ({error}); check nvidia-smi") from None
        # PyCUDA frees what it wraps in whichever thread or forked child drops it. So nothing here is ever dropped.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))
        self.memory = self._pool(self.device, self.cuda.mem_alloc, lambda memory: memory.free())
        pinned = functools.partial(self.cuda.pagelocked_empty, dtype=np.uint8)
        self.staging = self._pool("pinned memory", pinned, lambda memory: memory.base.free())
        self.modules: dict[Any, Any] = {}  # by their name, if they came from the cache
        self.functions: dict[Any, Any] = {}  # the kernels that are loaded
        self.constants = weakref.WeakValueDictionary[int, Any]()  # by the identity of their bytes on the host
        self._dropped_graphs: deque[ctypes.c_void_p] = deque()
        self._capturing = threading.Lock()
        with self:
            # It takes turns with the default stream, so tensors that other libraries use there need no waiting.
            self.stream = self.cuda.Stream()
            self._capture_stream = self.cuda.Stream(NON_BLOCKING)

    def __enter__(self) -> None:
        self.driver.require_same_process()
        try:
            self.context.push()
        except self.cuda.Error as error:
            raise self._translated(error) from None

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        try:
            self.cuda.Context.pop()
        except self.cuda.Error as other:
            error = error or other
        if isinstance(error, self.cuda.Error):
            raise self._translated(error) from None

    def _translated(self, error: BaseException) -> Exception:
        if isinstance(error, self.cuda.MemoryError):
            return OutOfMemoryError(f"{self.device} is out of memory ({error}); use a smaller batch, or free some")
        return DeviceError(f"{self.device} failed ({error}); after a fault in a kernel, restart the process")

    def _pool(self, name: str, allocate: Callable[[int], Any], free: Callable[[Any], None]) -> Pool:
        def try_allocate(nbytes: int) -> Any:
            try:
                return allocate(nbytes)
            except (self.cuda.MemoryError, OverflowError):
                return None

        def free_when_unused(memory: Any) -> None:
            self.stream.synchronize()
            free(memory)

        return Pool(name, try_allocate, free_when_unused)

    def capture(self, launches: Sequence[Callable[[Any], None]]) -> Callable[[], None]:
        """Record launches, each a function of a stream, as a CUDA Graph. Gives a function that queues them all."""
        call, stream = self.driver.call, ctypes.c_void_p(self._capture_stream.handle)
        recording, graph = ctypes.c_void_p(), ctypes.c_void_p()
        with self._capturing:
            while self._dropped_graphs:
                call("cuGraphExecDestroy", self._dropped_graphs.popleft())
            call("cuStreamBeginCapture_v2", stream, CAPTURE_THIS_THREAD)
            try:
                try:
                    for launch in launches:
                        launch(self._capture_stream)
                finally:
                    call("cuStreamEndCapture", stream, ctypes.byref(recording))
                call("cuGraphInstantiateWithFlags", ctypes.byref(graph), recording, ctypes.c_uint64(0))
            finally:
                if recording:
                    call("cuGraphDestroy", recording)
        replay = functools.partial(call, "cuGraphLaunch", graph, ctypes.c_void_p(self.stream.handle))
        weakref.finalize(replay, self._dropped_graphs.append, graph)
        return replay


_driver = functools.cache(Driver)
_gpus: dict[str, Gpu] = {}
_opening = threading.Lock()


def driver() -> Driver:
    found = _driver()
    found.require_same_process()
    return found


def gpu_count() -> int:
    return int(driver().pycuda.Device.count())


def gpu_named(device: str) -> Gpu:
    """`device` is a canonical name, such as "cuda:0"."""
    found = driver()
    with _opening:
        if device not in _gpus:
            index, count = int(device.partition(":")[2]), gpu_count()
            if index >= count:
                known = ", ".join(["'cpu'", *(f"'cuda:{other}'" for other in range(count))])
                raise DeviceError(f"there is no device {device!r}; use one of {known}")
            _gpus[device] = Gpu(found, index)
        return _gpus[device]
