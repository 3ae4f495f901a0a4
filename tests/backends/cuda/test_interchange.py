"""Tensors on a GPU, and how they share memory with other libraries."""

import ctypes
import gc
import pickle
import weakref
from types import SimpleNamespace

import numpy as np
import pytest

import minirt
from minirt import Tensor, ops
from minirt.backends.cuda import gpu as gpus
from minirt.backends.cuda import interchange
from minirt.cli import digits
from minirt.core.dlpack import header_of
from minirt.core.dtypes import ALL_TYPES, Quantization, as_dtype
from minirt.core.limits import UNLIMITED
from minirt.graph.program import TensorSpec
from minirt.model.feeds import dense_feed
from tests.model.releases import released
from tests.test_tensor import OldDLPack, OnlyDLPack

GRID = np.arange(96, dtype=np.float32).reshape(8, 12)


class OnlyInterface:
    def __init__(self, tensor, **changes):
        self.tensor, self.__cuda_array_interface__ = tensor, tensor.__cuda_array_interface__ | changes


def address_of(tensor):
    return tensor.__cuda_array_interface__["data"][0]


@pytest.mark.parametrize("dtype", ALL_TYPES)
def test_every_dtype_goes_there_and_back(device, dtype):
    source = GRID.astype(as_dtype(dtype))
    tensor = Tensor(source).to("cuda")
    assert (tensor.shape, tensor.dtype, tensor.device) == (source.shape, source.dtype, device)
    for copy in (tensor, tensor.to("cpu"), Tensor(OnlyDLPack(tensor)), pickle.loads(pickle.dumps(tensor))):
        np.testing.assert_array_equal(copy.numpy(), source, strict=True)


def test_any_array_arrives_as_it_was_when_it_was_sent(device):
    large = np.arange(1 << 16, dtype=np.float32)
    for source in (GRID.T.copy(order="K"), GRID.copy()[::-1, ::3], GRID.astype(">f4"), GRID[:0], np.array(3.0), large):
        expected, tensor = source.copy(), Tensor(source, device=device)
        source[...] = 0
        np.testing.assert_array_equal(tensor.numpy(), expected)


def test_leaving_the_gpu_is_a_copy(device):
    tensor = Tensor([1.0, 2.0], device=device)
    tensor.numpy()[0] = 5
    assert tensor.to("cuda") is tensor
    assert "[1., 2.]" in repr(tensor)
    np.testing.assert_array_equal(np.from_dlpack(tensor, device="cpu"), np.asarray(tensor))
    with pytest.raises(ValueError, match="without a copy"):
        np.asarray(tensor, copy=False)
    with pytest.raises((BufferError, RuntimeError), match="device"):
        np.from_dlpack(tensor)


@pytest.mark.parametrize("wrap", [OnlyInterface, OnlyDLPack, OldDLPack])
def test_shares_memory_both_ways_and_keeps_it_alive(device, wrap):
    source = Tensor(GRID, device=device)
    address, memory = address_of(source), weakref.ref(source._array)
    tensor = Tensor(wrap(source))
    del source
    gc.collect()
    assert (tensor.device, address_of(tensor), memory() is not None) == (device, address, True)
    np.testing.assert_array_equal(ops.mul(wrap(tensor), 2).numpy(), 2 * GRID)
    del tensor
    gc.collect()
    assert memory() is None


def test_a_borrowed_array_finds_its_gpu(mock_driver):
    source = Tensor(GRID, device="cuda:1")
    assert [Tensor(wrap(source)).device for wrap in (OnlyInterface, OnlyDLPack)] == ["cuda:1"] * 2


@pytest.mark.parametrize("view", [GRID.T, GRID[::-1, 1::2], GRID.reshape(-1)[1:9]], ids=["T", "stepped", "unaligned"])
def test_borrows_views(device, view):
    source = Tensor(GRID, device=device)
    data = (address_of(source) + view.ctypes.data - GRID.ctypes.data, False)
    tensor = Tensor(OnlyInterface(source, data=data, shape=view.shape, strides=view.strides, stream=1))
    np.testing.assert_array_equal((tensor * 2).numpy(), 2 * view)


@pytest.mark.parametrize(
    "changes", [{"mask": object()}, {"typestr": ">f4"}, {"typestr": "<c8"}, {"strides": (48, 2)}, {"shape": None}]
)
def test_refuses_what_it_cannot_borrow(device, changes):
    with pytest.raises(minirt.MinirtError):
        Tensor(OnlyInterface(Tensor(GRID, device=device), **changes))


@pytest.mark.gpu
@pytest.mark.parametrize("device", ["hardware"], indirect=True)
def test_shares_with_pytorch(device):
    torch = pytest.importorskip("torch")
    if gpus.gpu_named(device).is_emulated:
        pytest.skip("PyTorch cannot use the emulator")
    x = torch.from_numpy(GRID).to(device)
    y = ops.mul(x + 1, 2)
    assert address_of(Tensor(x)) == x.data_ptr()
    for shared in (torch.from_dlpack(y), torch.as_tensor(y, device=device)):
        assert shared.data_ptr() == address_of(y)
        np.testing.assert_array_equal(shared.cpu(), 2 * (GRID + 1))


def test_an_array_whose_dlpack_refuses_is_borrowed_through_its_interface(device):
    class OnAnotherGpu(OnlyInterface):
        def __dlpack_device__(self):
            return self.tensor.__dlpack_device__()

        def __dlpack__(self, **options):
            raise BufferError("Can't export tensors on a different CUDA device index")

    source = Tensor(GRID, device=device)
    foreign = OnAnotherGpu(source)
    assert address_of(Tensor(foreign)) == address_of(source)
    del foreign.__cuda_array_interface__
    with pytest.raises(minirt.MinirtError, match="different CUDA device"):
        Tensor(foreign)


@pytest.mark.parametrize("names_its_stream", [False, True])
def test_waits_for_an_array_of_another_context(device, names_its_stream):
    """Such as pycuda.autoinit makes."""
    driver, pointer = gpus.driver(), ctypes.c_void_p
    driver.query("cuCtxCreate_v2", 0, 0, kind=pointer)
    address = driver.query("cuMemAlloc_v2", ctypes.c_size_t(GRID.nbytes), kind=pointer)
    stream = driver.query("cuStreamCreate", gpus.NON_BLOCKING, kind=pointer)
    driver.call("cuMemcpyHtoDAsync_v2", pointer(address), GRID.ctypes, ctypes.c_size_t(GRID.nbytes), pointer(stream))
    driver.query("cuCtxPopCurrent_v2", kind=pointer)
    interface = {"version": 3, "data": (address, False), "shape": GRID.shape, "typestr": "<f4"}
    foreign = SimpleNamespace(__cuda_array_interface__=interface | {"stream": stream if names_its_stream else None})
    np.testing.assert_array_equal(ops.mul(foreign, 2).numpy(), 2 * GRID)


def test_a_call_borrows_each_array_once(device, monkeypatch):
    x, borrow, borrowed = Tensor(np.ones((1, 1, 8, 8)), device=device), interchange.borrow, []
    model = minirt.load(digits.MODEL, device=device)
    monkeypatch.setattr(interchange, "borrow", lambda data: borrowed.append(data) or borrow(data))
    for call in (model, ops.relu, x.__truediv__, x.__lt__, lambda foreign: Tensor(foreign, "float32")):
        borrowed.clear()
        call(OnlyInterface(x))
        assert len(borrowed) == 1, call


def test_many_small_uploads_each_arrive(device):
    tensors = [Tensor(GRID + index, device=device) for index in range(gpus.MOST_HELD + 40)]
    assert len(tensors[0]._array.gpu._held) <= gpus.MOST_HELD
    assert [tensor.numpy()[0, 0] for tensor in tensors] == list(range(len(tensors)))


@pytest.mark.usefixtures("unchecked_replays")
def test_casts_and_copies_stay_off_the_host(mock_driver):
    x, model = Tensor(digits.held_out_samples()[0][:2], "float64", "cuda"), minirt.load(digits.MODEL, device="cuda")
    downloads = mock_driver.downloads
    copies = [Tensor(x, "float16"), x.to("cuda:1"), Tensor(x, "float16", "cuda:1"), Tensor(OnlyDLPack(x))]
    y, exported = model(x), x.__dlpack__(copy=True)
    assert mock_driver.downloads == downloads
    assert header_of(exported).data != address_of(x)
    np.testing.assert_array_equal(y.numpy(), model(x.numpy()))
    for copy in copies:
        np.testing.assert_array_equal(copy.numpy(), x.numpy().astype(copy.dtype))


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_a_float_feed_is_quantized_on_the_gpu_as_on_the_host(device, dtype, monkeypatch):
    spec = TensorSpec("x", GRID.shape, np.dtype(np.int8), Quantization(0.3, -100))
    x = Tensor(GRID, dtype, device)
    expected = dense_feed(spec, x.numpy(), UNLIMITED)
    with monkeypatch.context() as patch:
        patch.delattr(type(x._array), "numpy")
        fed = dense_feed(spec, x._array, UNLIMITED)
    np.testing.assert_array_equal(fed.numpy(), expected, strict=True)


def test_a_call_is_done_with_a_borrowed_array_when_it_returns(device, monkeypatch):
    tensor, waits = Tensor(GRID, device=device), []
    borrowed, gpu = Tensor(OnlyDLPack(tensor)), tensor._array.gpu
    ops.mul(tensor, 2).numpy()
    stream_type, synchronize = type(gpu.stream), type(gpu.stream).synchronize
    monkeypatch.setattr(stream_type, "synchronize", lambda stream: (waits.append(stream), synchronize(stream)))
    ops.mul(tensor, 2)
    assert not waits
    ops.mul(borrowed, 2)
    assert waits


def test_a_released_pickle_of_a_tensor_opens_on_its_gpu(device):
    x = released("gpu_tensor")
    assert (x.device, x.numpy().tolist()) == ("cuda:0", [1, -2])
