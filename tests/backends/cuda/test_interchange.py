"""Tensors on a GPU, and how they share memory with other libraries."""

import gc
import pickle
import weakref

import numpy as np
import pytest

import minirt
from minirt import Tensor, ops
from minirt.core.dlpack import KNOWS_VERSIONS
from minirt.core.dtypes import ALL_TYPES, as_dtype
from tests.model.test_pickling import released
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


@pytest.mark.skipif(not KNOWS_VERSIONS, reason="NumPy 2.0 has only the older DLPack")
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
    x = torch.from_numpy(GRID).to(device)
    y = ops.mul(x + 1, 2)
    assert address_of(Tensor(x)) == x.data_ptr()
    for shared in (torch.from_dlpack(y), torch.as_tensor(y, device=device)):
        assert shared.data_ptr() == address_of(y)
        np.testing.assert_array_equal(shared.cpu(), 2 * (GRID + 1))


def test_a_call_is_done_with_a_borrowed_array_when_it_returns(device, monkeypatch):
    tensor, waits = Tensor(GRID, device=device), []
    borrowed, gpu = Tensor(OnlyDLPack(tensor)), tensor._array.gpu
    ops.mul(tensor, 2)
    stream_type, synchronize = type(gpu.stream), type(gpu.stream).synchronize
    monkeypatch.setattr(stream_type, "synchronize", lambda stream: (waits.append(stream), synchronize(stream)))
    ops.mul(tensor, 2)
    assert not waits
    ops.mul(borrowed, 2)
    assert waits


def test_a_released_pickle_of_a_tensor_opens_on_its_gpu(device):
    x = released("gpu_tensor")
    assert (x.device, x.numpy().tolist()) == ("cuda:0", [1, -2])
