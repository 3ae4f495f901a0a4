"""Tensors on the CPU, and how they share memory with other libraries. tests/backends/cuda has those on a GPU."""

import gc
import pickle
import weakref

import numpy as np
import pytest

import minirt
from minirt import Tensor, ops
from minirt.core.dtypes import ALL_TYPES, as_dtype


class OnlyDLPack:
    """Another library's array, as far as minirt can tell."""

    def __init__(self, source):
        self.__dlpack__, self.__dlpack_device__ = source.__dlpack__, source.__dlpack_device__


class OldDLPack(OnlyDLPack):
    def __init__(self, source):
        super().__init__(source)
        self.__dlpack__ = lambda stream=None: source.__dlpack__()


VIEWS = {
    "dense": lambda x: x,
    "transposed": lambda x: x.T,
    "reversed": lambda x: x[::-1, ::2],
    "scalar": lambda x: x[1, 2, ...],
}


def test_keeps_the_dtype_and_takes_python_floats_as_float32():
    assert Tensor(np.zeros(2)).dtype == np.float64
    assert Tensor([1.5]).dtype == np.float32
    assert Tensor([1, 2], "int8").dtype == np.int8
    tensor = Tensor([[1, 2, 3]])
    assert (tensor.shape, tensor.device) == ((1, 3), "cpu")
    assert tensor.to("cpu") is tensor


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
@pytest.mark.parametrize("wrap", [lambda x: x, OnlyDLPack, OldDLPack], ids=["numpy", "dlpack", "old-dlpack"])
@pytest.mark.parametrize("unwrap", [Tensor.numpy, np.asarray, np.from_dlpack])
def test_shares_memory_both_ways(view, wrap, unwrap):
    source = view(np.arange(12, dtype=np.float32).reshape(3, 4))
    result = unwrap(Tensor(wrap(source)))
    assert np.shares_memory(result, source)
    np.testing.assert_array_equal(result, source, strict=True)


@pytest.mark.parametrize("dtype", ALL_TYPES)
def test_dlpack_carries_every_dtype(dtype):
    source = np.arange(6).astype(as_dtype(dtype))
    result = Tensor(OnlyDLPack(Tensor(source))).numpy()
    assert result.dtype == source.dtype
    assert result.ctypes.data == source.ctypes.data


def test_bfloat16_is_not_exported_as_integers():
    with pytest.raises((BufferError, RuntimeError), match="dtype"):
        np.from_dlpack(Tensor([1.0], "bfloat16"))


def test_shared_memory_lives_as_long_as_its_last_user():
    source = np.arange(4.0)
    alive = weakref.ref(source)
    tensor = Tensor(OnlyDLPack(Tensor(source)))
    del source
    gc.collect()
    assert alive() is not None
    del tensor
    gc.collect()
    assert alive() is None


def test_copies_only_when_asked():
    source = np.arange(4.0)
    tensor = Tensor(source)
    assert not np.shares_memory(np.array(tensor), source)
    assert not np.shares_memory(np.from_dlpack(tensor, copy=True), source)
    with pytest.raises(ValueError, match="copy"):
        np.asarray(tensor, np.float32, copy=False)
    with pytest.raises(BufferError, match="cannot be shared"):
        tensor.__dlpack__(dl_device=(2, 0))


def test_read_only_memory_stays_read_only():
    source = np.arange(4.0)
    source.flags.writeable = False
    assert not np.from_dlpack(Tensor(OnlyDLPack(source))).flags.writeable


def test_ops_take_what_speaks_only_dlpack():
    np.testing.assert_array_equal(ops.relu(OnlyDLPack(np.float32([-1, 2]))), [0, 2])


def test_pickles():
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(Tensor([1.0, 2.0]))), np.float32([1, 2]), strict=True)


@pytest.mark.parametrize("device", ["gpu", "CUDA", "cuda:", "cuda:-1", "cuda:x", "cpu:0", 0, None, np.zeros(2)])
def test_refuses_an_unknown_device(device):
    with pytest.raises(minirt.MinirtError, match="unknown device"):
        Tensor([1.0]).to(device)


def test_has_no_cuda_interface_on_the_cpu():
    assert not hasattr(Tensor([1.0]), "__cuda_array_interface__")
    assert minirt.devices()[0] == "cpu"
