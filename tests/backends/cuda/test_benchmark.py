"""The PyTorch side of the GPU benchmark computes what the files say. That needs no GPU."""

import numpy as np
import pytest

import minirt
from benchmarks.models import write_model
from tests.closeness import assert_close


@pytest.mark.parametrize("name", ["efficientnet_b0.onnx", "shufflenet_v2.onnx", "unet.onnx"])
def test_the_torch_function_agrees(name, tmp_path):
    torch = pytest.importorskip("torch")
    from benchmarks.torch_graphs import as_function

    x = np.random.default_rng(0).random((1, 3, 64, 64), np.float32)
    path = write_model(name, tmp_path, x.shape)
    y = as_function(path, torch.zeros(x.shape))(torch.from_numpy(x))
    assert_close(y.numpy(), minirt.load(path)(x), tolerance=1e-4)
