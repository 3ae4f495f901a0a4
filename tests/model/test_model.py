import itertools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import minirt
from minirt import Tensor
from tests import tflite_models as lite
from tests.closeness import assert_close
from tests.odd_bools import check_any_byte_is_true
from tests.onnx_models import Net, ints, run_onnxruntime
from tests.ops.support import noise

X = noise(2, 3, 8, 8)


def two_layers():
    net = Net()
    x = net.feed(X, ["batch", 3, 8, 8])
    first = net.op("Relu", net.op("Conv", x, net.weights(8, 3, 3, 3), name="stem"), name="stem_relu")
    return net, net.op("Conv", first, net.weights(4, 8, 3, 3), name="head")


NET, OUTPUT = two_layers()
FILE = NET.serialize(OUTPUT)


def expected(x):
    return run_onnxruntime(FILE, {"input0": x})[OUTPUT]


def kernels(model):
    return {node["name"]: node["kernel"] for node in model.explain().to_dict()["nodes"] if node["op"] == "Conv"}


@pytest.fixture(scope="module")
def model():
    return minirt.load(FILE)


def test_a_model_loads_from_a_path_or_from_bytes(tmp_path):
    path = tmp_path / "model"
    path.write_bytes(FILE)
    for source in (path, str(path), FILE, bytearray(FILE), memoryview(FILE)):
        assert_close(minirt.load(source)(X), expected(X), 1e-4)


def test_specs_and_repr(model):
    (spec,) = model.inputs
    assert (spec.name, spec.shape, spec.dtype, spec.quantization) == ("input0", (None, 3, 8, 8), np.float32, None)
    assert [spec.name for spec in model.outputs] == [OUTPUT]
    assert "'input0': float32 (?, 3, 8, 8)" in repr(model)


def test_sizes_may_change_between_runs_and_earlier_results_stay(model):
    batches = [noise(size, 3, 8, 8) for size in (1, 3, 0, 1, 3)]
    results = [model(x) for x in batches]
    for x, y in zip(batches, results, strict=True):
        assert_close(y, expected(x), 1e-4)


def test_tensors_in_give_tensors_out(model):
    for x in (X[:1], X[:1], X, X, X[::-1]):  # a new shape and a repeated one take different paths
        y = model(Tensor(x))
        assert type(y) is Tensor
        np.testing.assert_array_equal(y.numpy(), model(x), strict=True)


def unaligned(x):
    return np.frombuffer(bytearray(1) + x.tobytes(), x.dtype, offset=1).reshape(x.shape)


DISGUISES = {
    "transposed": lambda x: np.ascontiguousarray(x.transpose(0, 2, 3, 1)).transpose(0, 3, 1, 2),
    "negative strides": lambda x: np.flip(np.flip(x).copy()),
    "gaps": lambda x: np.repeat(x, 2, axis=-1)[..., ::2],
    "Fortran order": np.asfortranarray,
    "broadcast": lambda x: np.broadcast_to(x[:1], x.shape),
    "unaligned": unaligned,
    "read-only": lambda x: np.frombuffer(x.tobytes(), x.dtype).reshape(x.shape),
    "big-endian": lambda x: x.astype(">f4"),
    "float64": lambda x: x.astype(np.float64),
    "big-endian unaligned float64": lambda x: unaligned(x.astype(">f8")),
    "subclass": lambda x: x.view(np.recarray),
    "nested list": np.ndarray.tolist,
}


@pytest.mark.parametrize("disguise", DISGUISES)
def test_any_array_gives_the_same_answer_and_stays_as_it_was(model, disguise):
    twins = np.stack([X[0], X[0]])
    clean, x = model(twins), DISGUISES[disguise](twins.copy())
    np.testing.assert_array_equal(model(x), clean, strict=True)
    np.testing.assert_array_equal(x, twins)


def test_outputs_share_memory_with_nothing():
    net = Net()
    x, constant = net.input(2, 3), net.constant(np.float32([1, 2]))
    relu = net.op("Relu", x)
    names = x, constant, net.op("Flatten", x), relu, net.op("Identity", relu), net.op("Shape", x)
    for extra in ([], [net.op("NonZero", x)]):
        model = minirt.load(net.serialize(*names, *extra))
        first, second = model.run(net.feeds), model.run(net.feeds)
        arrays = [*net.feeds.values(), *first.values(), *second.values()]
        assert not any(np.shares_memory(a, b) for a, b in itertools.combinations(arrays, 2))
        assert all(y.flags.writeable for y in first.values())


@pytest.mark.parametrize("batch", [1, "batch"])
@pytest.mark.parametrize("shape", [(1, 12), (1, -1)])
def test_a_batch_of_one_that_is_baked_in(batch, shape):
    net = Net()
    rows = net.op("Reshape", net.input(1, 3, 2, 2, dims=[batch, 3, 2, 2]), ints(*shape))
    model = minirt.load(net.serialize(net.op("Gemm", rows, net.weights(12, 2))))
    with pytest.raises(minirt.MinirtError, match=r"batch of 1.* one input at a time"):
        model(noise(4, 3, 2, 2))


def test_another_fault_is_not_blamed_on_the_batch():
    net = Net()
    model = minirt.load(net.serialize(net.op("Reshape", net.input(1, 3, dims=["batch", "width"]), ints(-1, 7))))
    with pytest.raises(minirt.MinirtError, match=r"to shape \(-1, 7\)$"):
        model(noise(4, 3))


def test_floats_are_quantized_for_an_input_with_a_scale():
    x = lite.fed(np.zeros(3, np.int8), scale=0.5, zero_point=-1)
    model = minirt.load(lite.build(lite.operator("DEQUANTIZE", x, output=lite.Tensor("float32"))))
    assert (model.inputs[0].quantization.scale, model.inputs[0].quantization.zero_point) == (0.5, -1)
    assert model(np.float32([0.7, -2, 1000])).tolist() == [0.5, -2, 64]
    with pytest.raises(minirt.MinirtError, match=r"expects dtype int8, got uint8\. .* quantized: pass floats"):
        model(np.uint8([1, 2, 3]))


def test_a_cast_that_could_change_the_values_is_advised_with_their_range():
    net = Net()
    model = minirt.load(net.serialize(net.op("Cast", net.feed(np.uint8([1])), to=1)))
    with pytest.raises(minirt.MinirtError, match=r"x\.numpy\(\)\.astype\('uint8'\), once .* from 0 to 255"):
        model(minirt.Tensor([0.5]))


def test_channels_last_is_noticed_where_the_channels_are_free():
    net = Net()
    model = minirt.load(net.serialize(net.op("Conv", net.input(1, 3, 8, 8, dims="nchw"), net.weights(2, 3, 1, 1))))
    with pytest.raises(minirt.MinirtError, match="check the layout"):
        model(noise(1, 8, 8, 3))


def test_any_byte_but_0_is_true():
    check_any_byte_is_true("cpu")


def test_the_callers_error_state_does_not_count():
    with np.errstate(all="raise"):
        model = minirt.trace(lambda x: x * 1e-60 + 1, noise(2))
        assert model(np.float64([1e-60, 1])).tolist() == model([1e-60, 1]).tolist() == [1, 1]


def test_threads_may_feed_more_shapes_than_there_are_plans():
    net = Net()
    model = minirt.load(net.serialize(net.op("Neg", net.input(1, dims=["size"]))))
    inputs = [noise(size % 40 + 1) for size in range(200)]
    with ThreadPoolExecutor(8) as callers:
        assert all(np.array_equal(y, -x) for x, y in zip(inputs, callers.map(model, inputs), strict=True))


def test_inner_tensors_come_in_the_files_layout_even_if_they_would_be_fused_away(model):
    names = ["conv0", "relu1", OUTPUT]
    results = model.run(NET.feeds, outputs=names)
    assert list(results) == names
    for got, wanted in zip(results.values(), NET.expected(*names), strict=True):
        assert_close(got, wanted, 1e-4)


def test_threads_share_a_model(model):
    batches = [noise(1 + index % 3, 3, 8, 8, seed=index) for index in range(60)]
    with ThreadPoolExecutor(8) as pool:
        np.testing.assert_equal(list(pool.map(model, batches)), list(map(model, batches)))


@pytest.mark.parametrize(
    "choice, wanted",
    [
        ("reference", {"stem": "reference", "head": "reference"}),
        ({"Conv": "direct"}, {"stem": "direct", "head": "direct"}),
        ({"Conv": "direct", "head": "reference"}, {"stem": "direct", "head": "reference"}),
        ({"*": "reference", "head": "direct"}, {"stem": "reference", "head": "direct"}),
    ],
)
def test_kernels_are_chosen_by_op_by_node_and_by_glob(choice, wanted):
    model = minirt.load(FILE, kernels=choice)
    assert kernels(model) == wanted
    assert_close(model(X), expected(X), 1e-4)


@pytest.mark.parametrize(
    "built_in, call, message",
    [
        (ValueError, lambda m: m(X[:, :2]), r"'input0' expects shape \(\?, 3, 8, 8\), got \(2, 2, 8, 8\)"),
        (ValueError, lambda m: m(X.transpose(0, 2, 3, 1)), r"channels last: pass x.transpose\(0, 3, 1, 2\)"),
        (ValueError, lambda m: m(X[0]), r"batch axis is missing: pass x\[None\]"),
        (TypeError, lambda m: m(X.astype(np.uint8)), "expects dtype float32, got uint8.* 1 / 255"),
        (TypeError, lambda m: m(None), "'input0'"),
        (ValueError, lambda m: m(X, X), r"takes 1 input\(s\) \('input0'\), got 2"),
        (ValueError, lambda m: m.run({"image": X}), "no input named 'image'; the model's inputs are 'input0'"),
        (ValueError, lambda m: m.run({}), "input 'input0' is missing"),
        (TypeError, lambda m: m.run(X), "feeds must be a dict"),
        (ValueError, lambda m: m.run(NET.feeds, outputs=["logits"]), "no tensor named 'logits'"),
        (TypeError, lambda m: m.run(NET.feeds, outputs="relu1"), "outputs must be a list"),
        (TypeError, lambda m: minirt.load(3), "from a path, .* got int"),
        (ValueError, lambda m: minirt.load(FILE, threads=0), "threads must be at least 1, got 0"),
        (ValueError, lambda m: m.run({"input0": Tensor(X), "extra": X}), "no input named 'extra'"),
        (TypeError, lambda m: minirt.load(FILE, autotune="no"), "autotune must be True or False, got 'no'"),
        (RuntimeError, lambda m: minirt.load(FILE, device="abacus"), "unknown device 'abacus'"),
        (RuntimeError, lambda m: minirt.load(FILE, kernels={"Cnov": "direct"})(X), "'Cnov' matches no op"),
        (RuntimeError, lambda m: minirt.load(FILE, kernels={"Conv": "best"})(X), "(?s)labelled 'best'.*reference"),
    ],
)
def test_mistakes_are_named_and_spoil_no_later_run(model, built_in, call, message):
    before = model(X)
    with pytest.raises(built_in, match=message) as caught:
        call(model)
    assert isinstance(caught.value, minirt.MinirtError)
    np.testing.assert_array_equal(model(X), before)


@pytest.mark.parametrize("suffix", [".onnx", ".tflite"])
def test_a_missing_empty_or_truncated_file(tmp_path, suffix):
    whole = FILE if suffix == ".onnx" else lite.build(lite.operator("RELU", lite.fed(X)))
    path = tmp_path / f"model{suffix}"
    with pytest.raises(FileNotFoundError, match=f"model{suffix} does not exist"):
        minirt.load(path)
    for contents, cause in ((b"", "empty"), (whole[: len(whole) // 2], "truncated")):
        path.write_bytes(contents)
        with pytest.raises(minirt.MinirtError, match=f"model{suffix}: .*{cause}"):
            minirt.load(path)
