"""One GPU: its primary context, which PyTorch and CuPy share, its stream and its memory."""

import ctypes
import functools
import threading
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np

from minirt.backends.cuda.driver import Driver, Gate
from minirt.backends.cuda.memory import MemoryPool
from minirt.core.errors import DeviceError, OutOfMemoryError

OLDEST_CAPABILITY = 75  # Turing
NON_BLOCKING = 1  # a stream that ignores the default stream
CAPTURE_THIS_THREAD = 1
MULTIPROCESSOR_COUNT = 16  # an attribute of cuDeviceGetAttribute
CONTEXT_OF_POINTER = 1  # an attribute of cuPointerGetAttribute
AS_GRAPH_NODE = 1  # without this flag a captured event only orders work, and takes no time stamp
MOST_HELD = 256  # sources of uploads, before a wait lets them go


class Queue(Protocol):
    """A stream of PyCUDA's."""

    handle: int


class Gpu:
    """CUDA calls are made inside `with gpu:`, from any thread. That also turns PyCUDA's errors into ours."""

    def __init__(self, driver: Driver, index: int) -> None:
        self.driver, self.cuda, self.device = driver, driver.pycuda, f"cuda:{index}"
        self.is_emulated = hasattr(driver.library, "mock_context_depth")
        try:
            hardware = self.cuda.Device(index)
            self.name: str = hardware.name()
            self.capability = int("{}{}".format(*hardware.compute_capability()))  # 90 for sm_90
            if self.capability < OLDEST_CAPABILITY:
                found = f"{self.device} is a {self.name} (sm_{self.capability})"
                raise DeviceError(f"{found}, but minirt needs sm_{OLDEST_CAPABILITY} or later; use device='cpu'")
            self.context = hardware.retain_primary_context()
        except self.cuda.Error as error:
            raise DeviceError(f"{self.device} cannot be opened ({error}); check nvidia-smi") from None
        handle = driver.query("cuDeviceGet", index)
        self.multiprocessors: int = driver.query("cuDeviceGetAttribute", MULTIPROCESSOR_COUNT, handle)
        # PyCUDA frees what it wraps in whichever thread or forked child drops it. So nothing here is ever dropped.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))
        self.memory = self._pool(self.device, self.cuda.mem_alloc, lambda memory: memory.free())
        pinned = functools.partial(self.cuda.pagelocked_empty, dtype=np.uint8)
        self.staging = self._pool("pinned memory", pinned, lambda memory: memory.base.free())
        self.modules: dict[object, Any] = {}  # by their name, if they came from the cache
        self.functions: dict[object, Any] = {}  # the kernels that are loaded
        self.constants = weakref.WeakValueDictionary[int, Any]()  # by the identity of their bytes on the host
        self._dropped: deque[tuple[str, ctypes.c_void_p]] = deque()  # handles, with the calls that destroy them
        self._held: list[np.ndarray] = []
        self._capturing, self._gate = threading.Lock(), Gate()
        with self:
            # It takes turns with the default stream, so tensors that other libraries use there need no waiting.
            self.stream = self.cuda.Stream()
            self._capture_stream = self.cuda.Stream(NON_BLOCKING)

    def __enter__(self) -> None:
        self.driver.require_same_process()
        self._gate.enter()
        try:
            self.context.push()
        except self.cuda.Error as error:
            self._gate.leave()
            raise self._translated(error) from None

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        try:
            self.cuda.Context.pop()
        except self.cuda.Error as other:
            error = error or other
        finally:
            self._gate.leave()
        if isinstance(error, self.cuda.Error):
            raise self._translated(error) from None

    def _translated(self, error: BaseException) -> Exception:
        if isinstance(error, self.cuda.MemoryError):
            return OutOfMemoryError(f"{self.device} is out of memory ({error}); use a smaller batch, or free some")
        if self.is_emulated:
            return DeviceError(f"{self.device} failed: {str(error).rpartition('failed: ')[2]}")
        return DeviceError(f"{self.device} failed ({error}); after a fault in a kernel, restart the process")

    def _pool(self, name: str, allocate: Callable[[int], object], free: Callable[[Any], None]) -> MemoryPool:
        def try_allocate(nbytes: int) -> object:
            try:
                return allocate(nbytes)
            except (self.cuda.MemoryError, OverflowError):
                return None

        def free_when_unused(memory: object) -> None:
            self.stream.synchronize()
            free(memory)

        return MemoryPool(name, try_allocate, free_when_unused)

    def wait(self) -> None:
        """For all that minirt has queued."""
        held, self._held = self._held, []
        self.stream.synchronize()
        held.clear()

    def hold(self, source: np.ndarray) -> None:
        """Keep the source of a queued upload alive until that is surely done."""
        self._held.append(source)
        if len(self._held) > MOST_HELD:
            self.wait()

    def wait_for_foreign(self, pointer: ctypes.c_uint64, stream: int | None) -> None:
        """For another library's stream, or else for all of the context that its memory belongs to."""
        call = self.driver.call
        with self, self._capturing:  # waiting for a whole context would spoil a capture
            # Memory from a stream's pool has no context of its own.
            context = self.driver.query("cuPointerGetAttribute", CONTEXT_OF_POINTER, pointer, kind=ctypes.c_void_p)
            call("cuCtxPushCurrent_v2", ctypes.c_void_p(context or self.context.handle))
            try:
                if stream:
                    call("cuStreamSynchronize", ctypes.c_void_p(stream))
                else:
                    call("cuCtxSynchronize")
            finally:
                self.driver.query("cuCtxPopCurrent_v2", kind=ctypes.c_void_p)

    def destroy_with(self, owner: object, call: str, handle: ctypes.c_void_p) -> None:
        """The next capture does it, since the thread that drops the owner may have no context."""
        weakref.finalize(owner, self._dropped.append, (call, handle))

    def capture(self, launches: Sequence[Callable[[Queue], None]]) -> Callable[[], None]:
        """Record launches, each a function of a stream, as a CUDA Graph. Gives a function that queues them all."""
        call, stream = self.driver.call, ctypes.c_void_p(self._capture_stream.handle)
        recording, graph = ctypes.c_void_p(), ctypes.c_void_p()
        with self._capturing:
            while self._dropped:
                call(*self._dropped.popleft())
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
        self.destroy_with(replay, "cuGraphExecDestroy", graph)
        return replay


class Event:
    """A time stamp that the GPU takes. PyCUDA's own cannot be part of a graph."""

    def __init__(self, gpu: Gpu) -> None:
        self.gpu, self.handle = gpu, ctypes.c_void_p(gpu.driver.query("cuEventCreate", 0, kind=ctypes.c_void_p))
        gpu.destroy_with(self, "cuEventDestroy_v2", self.handle)

    def record(self, stream: Queue) -> None:
        flags = 0 if stream is self.gpu.stream else AS_GRAPH_NODE
        self.gpu.driver.call("cuEventRecordWithFlags", self.handle, ctypes.c_void_p(stream.handle), flags)

    def seconds_until(self, later: "Event") -> float:
        return self.gpu.driver.query("cuEventElapsedTime", self.handle, later.handle, kind=ctypes.c_float) / 1e3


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
