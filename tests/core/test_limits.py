"""Each limit lets a model through at its value and refuses it just above, before the memory is allocated."""

import os
import pickle
import struct
import threading
import tracemalloc

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import minirt
from minirt import ops
from minirt.dispatch import workbench
from minirt.formats.tflite.tensors import Level, densify
from minirt.graph.passes.fusion import LONGEST_EPILOGUE
from tests import tflite_models as lite
from tests.onnx_models import Net, floats, ints
from tests.systems import needs_posix

HUGE = 2**20


def peak_bytes(call):
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def onnx_chain(nodes, shape):
    net = Net()
    y = net.input(*shape)
    for _ in range(nodes):
        y = net.op("Neg", y)
    return net.serialize(y)


def tflite_chain(nodes, shape):
    y = lite.fed(np.zeros(shape, np.float32))
    for _ in range(nodes):
        y = lite.operator("NEG", y)
    return lite.build(y)


@pytest.mark.parametrize("chain", [onnx_chain, tflite_chain])
@pytest.mark.parametrize(
    "name, enough, too_little",
    [("nodes", 3, 2), ("rank", 4, 3), ("memory_bytes", 13_000, 3_000), ("model_bytes", 9000, 50)],
)
def test_each_limit(tmp_path, chain, name, enough, too_little):
    (path := tmp_path / "model").write_bytes(chain(3, (1, 10, 10, 10)))
    for source in (path, path.read_bytes()):
        assert minirt.load(source, limits={name: enough})(np.ones((1, 10, 10, 10))).max() == -1
        with pytest.raises(minirt.MinirtError, match=rf"the limit is {too_little:,};.* limits={{'{name}'"):
            minirt.load(source, limits={name: too_little})


def test_a_default_can_be_raised():
    data = onnx_chain(1, (1,) * 20)
    with pytest.raises(minirt.MinirtError, match="20 axes, and the limit is 16"):
        minirt.load(data)
    twin = pickle.loads(pickle.dumps(minirt.load(data, limits={"rank": 20})))
    assert twin(np.ones((1,) * 20)).item() == -1


def test_limits_hold_for_each_shape_and_a_refusal_spoils_nothing():
    net = Net()
    model = minirt.load(net.serialize(net.op("Neg", net.input(1, dims=["n"]))), limits={"memory_bytes": 1000})
    with pytest.raises(MemoryError, match="4,000 bytes"):
        model(np.ones(1000))
    assert model(np.ones(10)).sum() == -10


@pytest.mark.parametrize("joined", [False, True], ids=["outputs", "arena"])
def test_tensors_that_fit_one_by_one_count_together(joined):
    net = Net()
    parts = [net.op("Softmax", net.input(1000)) for _ in range(10)]
    with pytest.raises(MemoryError, match="the plan needs"):
        minirt.load(net.serialize(*[net.op("Sum", *parts)] if joined else parts), limits={"memory_bytes": 20_000})


def test_a_batch_that_runs_in_turns_still_has_to_hold_its_outputs():
    net = Net()
    x = net.input(1, dims=[64, 1 << 18])
    with pytest.raises(MemoryError, match="the limit is"):
        minirt.load(net.serialize(net.op("Neg", x), net.op("Abs", x)), limits={"memory_bytes": 100 << 20})


def test_a_report_makes_no_noise_that_is_past_the_limit():
    net = Net()
    model = minirt.load(net.serialize(net.op("Neg", net.input(1, dims=["batch", HUGE, HUGE]))))
    with pytest.raises(MemoryError, match=r"noise .* the limit is"):
        model.explain()


def test_a_trace_has_limits_too():
    with pytest.raises(minirt.MinirtError, match="2 axes"):
        minirt.trace(ops.relu, np.ones((1, 1)), limits={"rank": 1})


@pytest.mark.parametrize(
    "limits, message",
    [
        (5, "must be a dict"),
        ({"memory": 5}, "no limit named 'memory'.* memory_bytes"),
        ({"nodes": 1e5}, "'nodes' must be an integer"),
        ({"nodes": 0}, "from 1 to"),
        ({"rank": 33}, "from 1 to 32"),
    ],
)
def test_senseless_limits(limits, message):
    with pytest.raises(minirt.MinirtError, match=message):
        minirt.load(onnx_chain(1, (1,)), limits=limits)


def sparse(net):
    parts = (numpy_helper.from_array(array, "sparse") for array in (floats(1), ints(0)))
    return net.op("Constant", sparse_value=helper.make_sparse_tensor(*parts, [HUGE, HUGE]))


def many_constants(net):
    """None is over the limit on its own."""
    ones = net.op("ConstantOfShape", ints(2**17))
    return net.op("Sum", net.input(1), *(net.op("Neg", ones) for _ in range(2000)))


BOMBS = {
    "input": lambda net: net.op("Relu", net.input(1, dims=[HUGE, HUGE])),
    "empty input": lambda net: net.op("Softmax", net.input(1, dims=[0, HUGE, HUGE])),
    "sparse": sparse,
    "range": lambda net: net.op("Range", np.int64(0), np.int64(2**62), np.int64(1)),
    "filled": lambda net: net.op("Exp", net.op("ConstantOfShape", ints(HUGE, HUGE))),
    "many constants": many_constants,
    "tiled": lambda net: net.op("Tile", floats(1, 2), ints(2**40)),
    "padded": lambda net: net.op("Pad", net.input(2), ints(2**40, 0), mode="reflect"),
    "resized": lambda net: net.op("Resize", net.input(1, 2), None, None, ints(1, 2**40)),
    "window": lambda net: net.op("MaxPool", net.input(1, 1, 2, 2), kernel_shape=[HUGE] * 2, auto_pad="SAME_UPPER"),
    "dilated": lambda net: net.op(
        "Conv", net.input(1, 1, 2, 2), net.weights(1, 1, 3, 3), dilations=[HUGE] * 2, pads=[HUGE] * 4
    ),
    "long shape": lambda net: net.op(
        "Reshape", net.input(1), net.op("ConstantOfShape", ints(HUGE), value=numpy_helper.from_array(ints(1)))
    ),
}


@pytest.mark.parametrize("name", BOMBS)
def test_a_small_file_that_asks_for_much_is_refused_before_it_gets_it(name):
    net, limit = Net(), 16 << 20
    data = net.serialize(BOMBS[name](net))

    def load():
        with pytest.raises(minirt.MinirtError, match=r"the limit is|takes up to"):
            minirt.load(data, limits={"memory_bytes": limit})

    assert peak_bytes(load) < 2 * limit


def test_external_data_counts_towards_the_size(tmp_path):
    net = Net()
    model = net.model(net.op("Add", net.input(1), np.ones(1000, np.float32)))
    onnx.save(model, tmp_path / "model.onnx", save_as_external_data=True)
    with pytest.raises(minirt.MinirtError, match="with its external data"):
        minirt.load(tmp_path / "model.onnx", limits={"model_bytes": 4000})


def test_tables_that_share_a_name_each_pay_for_it():
    data = bytearray(lite.build(lite.operator("NEG", lite.fed(np.ones(1, "f4"), name="n" * 10_000))))
    minirt.load(data, limits={"model_bytes": 25_000})
    graph = lite.schema.Model.GetRootAs(data).Subgraphs(0)
    second_entry = graph._tab.Vector(graph._tab.Offset(4)) + 4
    struct.pack_into("<I", data, second_entry, graph.Tensors(0)._tab.Pos - second_entry)
    with pytest.raises(minirt.MinirtError, match="unpacked, the model needs"):
        minirt.load(data, limits={"model_bytes": 25_000})


@needs_posix
def test_a_pipe_is_read_up_to_the_limit(tmp_path):
    data = onnx_chain(1, (1,))
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_bytes, args=[data], daemon=True).start()
    assert minirt.load(pipe)([1.0]) == -1
    threading.Thread(target=pipe.write_bytes, args=[data], daemon=True).start()
    with pytest.raises(minirt.MinirtError, match="has at least"):
        minirt.load(pipe, limits={"model_bytes": 10})


def test_a_long_chain_of_constants_needs_no_recursion_and_is_worked_out_once():
    net = Net()
    y = net.op("DequantizeLinear", np.int8([2]), np.float32(1))
    for _ in range(1200):
        y = net.op("Max", y, y)
    (result,) = net.run(net.op("Expand", net.input(1), net.op("Cast", y, to=TensorProto.INT64)))
    assert result.shape == (2,)


def test_a_node_may_not_take_endless_steps(monkeypatch):
    monkeypatch.setattr(workbench, "MOST_STEPS", 100)
    net = Net()
    with pytest.raises(minirt.MinirtError, match="more than 100 steps"):
        net.run(net.op("Transpose", net.input(*[2] * 16)))


def test_folding_factors_into_weights_stops_at_the_limit():
    net, limit = Net(), 8 << 20
    y = net.op("MatMul", net.input(1, 512), net.weights(512, 512))
    for _ in range(100):
        y = net.op("Mul", y, np.float32(1.01))
    data = net.serialize(y)
    assert peak_bytes(lambda: minirt.load(data, limits={"memory_bytes": limit})) < 3 * limit


def test_dense_levels_cannot_outgrow_what_a_sparse_tensor_stores():
    def expand():
        with pytest.raises(minirt.MinirtError, match="does not fit"):
            densify(np.int8([1]), (32,) * 4, [Level(32)] * 4, range(4), [])

    assert peak_bytes(expand) < 2 * 32**4


def test_a_long_chain_of_clamps_is_not_all_fused():
    net = Net()
    y = net.op("MatMul", net.input(1, 4), net.weights(4, 4))
    for _ in range(100):
        y = net.op("Relu", y)
    assert len(minirt.load(net.serialize(y)).explain().to_dict()["nodes"]) == 101 - LONGEST_EPILOGUE


def test_a_gather_with_a_large_batch_takes_few_nodes():
    x, indices = np.arange(6000, dtype=np.float32).reshape(2000, 3), np.arange(2000, dtype=np.int32)[:, None] % 3
    model = minirt.load(lite.build(lite.operator("GATHER", lite.fed(x), lite.fed(indices), axis=1, batchDims=1)))
    np.testing.assert_array_equal(model(x, indices), np.take_along_axis(x, indices, 1))
    assert len(model.explain().to_dict()["nodes"]) < 10


@pytest.mark.parametrize("outputs", [None, True])
@pytest.mark.parametrize("side", [200, 1000])  # whose plan is over the limit, and whose input alone is
@pytest.mark.parametrize("dtype", ["<f4", ">f4", "<f8"])
def test_an_input_is_refused_before_it_is_copied(dtype, side, outputs):
    net = Net()
    y = net.op("Conv", net.input(1, 3, 1, 1, dims=[1, 3, "h", "w"]), net.weights(32, 3, 1, 1))
    model = minirt.load(net.serialize(y), limits={"memory_bytes": 1 << 20})
    model(np.zeros((1, 3, 2, 2), "f"))
    x = np.zeros((1, side, side, 3), dtype).transpose(0, 3, 1, 2)
    tracemalloc.start()
    try:
        with pytest.raises(MemoryError, match="memory_bytes"):
            model.run({"input0": x}, outputs=outputs and [y])
        assert tracemalloc.get_traced_memory()[1] < x.size * 2
    finally:
        tracemalloc.stop()
