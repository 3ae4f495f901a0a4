"""Weights that come as bytes stay bytes where each is used once, and give what their floats give."""

import numpy as np
import pytest

import minirt
from tests.closeness import assert_close
from tests.onnx_models import MICROSOFT, Net, floats, run_references


def weight_bytes(net, *outputs):
    data = net.serialize(*outputs)
    model = minirt.load(data, threads=2)
    for name, expected in run_references(data, net.feeds).items():
        assert_close(model.run(net.feeds)[name], expected)
    return model.explain().to_dict()["weight_bytes"]


@pytest.mark.parametrize(("depth", "columns"), [(257, 512), (1000, 129), (128, 257)])
@pytest.mark.parametrize(("dtype", "zero_point"), [(np.int8, 0), (np.uint8, 128)])
def test_a_single_row(depth, columns, dtype, zero_point, instruction_set):
    net = Net()
    scales = np.abs(net.random(columns)) / 1000 * (np.arange(columns) != 3)
    grid = scales.astype(np.float32), np.full(columns, zero_point, dtype)
    w = net.op("DequantizeLinear", net.random(columns, depth, dtype=dtype), *grid, axis=0)
    y = net.op("Gemm", net.input(1, depth), w, net.random(columns), transB=1)
    assert weight_bytes(net, net.op("Relu", net.op("Add", y, net.input(1, columns)))) < 2.1 * depth * columns


@pytest.mark.parametrize(("rows", "zero_point", "axis"), [(3, 0, 1), (1, 9, 1), (1, 0, 0)])
def test_other_cases_take_floats(rows, zero_point, axis):
    net = Net()
    grid = np.abs(net.random(256)) / 1000, np.full(256, zero_point, np.int8)
    w = net.op("DequantizeLinear", net.random(256, 256, dtype=np.int8), *grid, axis=axis)
    assert weight_bytes(net, net.op("MatMul", net.input(rows, 256), w)) >= 4 * 256 * 256


def test_a_recurrent_layer(instruction_set):
    net = Net()
    w, r = net.random(2, 2, 4 * 96, dtype=np.int8), net.random(2, 96, 4 * 96, dtype=np.int8)
    grid = floats(0.001, 0.002), np.int8([0, 0])
    inputs = net.input(5, 1, 2), w, r, net.random(2, 8 * 96), *[None] * 4, *grid, *grid
    y = net.op("DynamicQuantizeLSTM", *inputs, hidden_size=96, direction="bidirectional", domain=MICROSOFT)
    assert weight_bytes(net, y) < 1.5 * r.size
