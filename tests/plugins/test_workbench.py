"""Bugs that are planted in a plugin in C, orders of preference, fused and quantized operands, and `minirt try`."""

import json
import pickle
import runpy
from pathlib import Path

import numpy as np
import pytest

import minirt
from minirt import ops
from minirt.cli import main
from minirt.core.errors import KernelError
from minirt.testing import check, check_kernel
from tests.closeness import assert_close
from tests.onnx_models import Net
from tests.ops.support import noise
from tests.systems import needs_compiler
from tests.tflite_models import RELU6, SAME, Tensor, build, constant, fed, operator

PLUGIN = str(Path(__file__).with_name("depthwise_plugin.py"))
PREFERRED = {"DepthwiseConv": ["mine", "auto"]}
X = noise(1, 9, 9, 10)


@pytest.fixture(autouse=True)
def cache(monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(Path(__file__).parents[2] / "build" / "cache"))


@pytest.fixture
def register():
    return runpy.run_path(PLUGIN)["register"]


def test_the_plugin_is_right(register):
    check_kernel("DepthwiseConv", label="mine", cases=30)


PLANTED = {
    "stops at 512 channels": "never writes",
    "stops at a width of 96": "never writes",
    "has an 8-bit column index": "results are wrong",
    "loads a full vector on the tail": r"reads outside an input: past the end of the input float32\[",
    "has items that overlap": r"items 0 and 1 both write byte \d+ of the output",
    "skips the last column": r"never writes \d+ of \d+ outputs, the first at",
    "reads a row too many": "reads outside an input",
    "adds to its output": "reads the output before it has written it",
    "starts at item 0": "ignores `begin`",
    "trusts its scratch": "reads its scratch before it has written it",
}


@pytest.mark.parametrize("bug", PLANTED)
def test_a_planted_bug_is_found_and_named(bug, register, monkeypatch):
    monkeypatch.setattr(check, "SHRINKING_SECONDS", 1)
    register(1 + list(PLANTED).index(bug))
    with pytest.raises(AssertionError, match=PLANTED[bug]):
        check_kernel("DepthwiseConv", label="mine")


def network(x):
    w = noise(3, 3, 10, 1)
    x = ops.relu(ops.depthwise_conv2d(x, w, padding=1) * 2 + x, clip=6)
    return ops.relu(ops.depthwise_conv2d(x, w, stride=2))


def outline(model):
    return [(node["kernel"], node["fused"]) for node in model.explain().to_dict()["nodes"]]


def test_a_preferred_kernel_takes_what_it_can_and_fuses(register):
    model = minirt.trace(network, X, kernels=PREFERRED)
    for each in (model, pickle.loads(pickle.dumps(model)), minirt.trace(network, X, kernels=["mine", "auto"])):
        assert outline(each) == [("mine", ["Mul", "Add", "Clip"]), ("simd", ["Relu"])]
        assert_close(each(X), network(minirt.Tensor(X)).numpy())
    assert outline(minirt.trace(network, X, kernels={"DepthwiseConv": ["mine", "reference"]}))[1][0] == "reference"


@pytest.mark.parametrize(
    ("labels", "cause"), [(["mine"], "stride 1. End the list with 'auto'"), (["min", "auto"], "'min'"), ([], "a list")]
)
def test_a_list_that_does_not_do_says_why(labels, cause, register):
    with pytest.raises(minirt.MinirtError, match=cause):
        minirt.trace(network, X, kernels={"DepthwiseConv": labels})


def test_a_numpy_kernel_fuses_and_refuses_too():
    @minirt.kernel("MatMul").dtype("float32").label("mine").register
    def matmul(a, b, bias, *, clamp, residual):
        if b.shape[-1] == 3:
            raise NotImplementedError
        y = a @ b + (0 if bias is None else bias) + (0 if residual is None else residual)
        return np.clip(y, *clamp)

    def function(x):
        return ops.relu(x @ noise(10, 10) + x) @ noise(10, 3)

    check_kernel("MatMul", label="mine", cases=30)
    model = minirt.trace(function, X, kernels={"MatMul": ["mine", "auto"]})
    assert outline(model) == [("mine", ["Add", "Relu"]), ("gemm", [])]
    assert_close(model(X), function(minirt.Tensor(X)).numpy())


def quantized_model():
    x = fed((noise(1, 5, 5, 4) * 40).astype(np.int8), 0.05, 3)
    w, bias = (
        constant((noise(1, 1, 1, 4) * 40).astype(np.int8), [0.01, 0.02, 0.03, 0.04], axis=3),
        np.int32([9, 0, 5, 99]),
    )
    options = {"strideH": 1, "strideW": 1, "padding": SAME, "depthMultiplier": 1, "fusedActivationFunction": RELU6}
    bias = constant(bias, 0.05 * np.array(w.scale))
    return build(
        operator("DEPTHWISE_CONV_2D", x, w, bias, output=Tensor("int8", scale=0.04, zero_point=-9), **options)
    ), x.feed


def test_a_kernel_can_take_quantized_operands():
    @minirt.kernel("DepthwiseConv").dtype("int8").label("mine").register
    def pointwise(x, w, bias, *, clamp, quantization):
        (of_x, of_w), of_y = quantization.inputs[:2], quantization.output
        y = of_x.scale * np.array(of_w.scale) * (x.astype(int) - of_x.zero_point) * w + bias
        return np.clip(np.rint(np.clip(y, *clamp) / of_y.scale) + of_y.zero_point, -128, 127).astype(np.int8)

    data, x = quantized_model()
    for choice in ({"DepthwiseConv": "mine"}, PREFERRED):
        model = minirt.load(data, kernels=choice)
        assert outline(model) == [("mine", ["Clip"])]
        assert_close(model(x), minirt.load(data)(x), steps=1)


def test_a_float_kernel_in_a_quantized_model_warns_or_stands_back(register):
    data, _ = quantized_model()
    with pytest.warns(UserWarning, match="adds conversions"):
        assert len(outline(minirt.load(data, kernels={"DepthwiseConv": "mine"}))) > 1
    assert outline(minirt.load(data, kernels=PREFERRED)) == [("integer", ["Clip"])]


@needs_compiler
def test_try_checks_and_times_a_models_own_layers(tmp_path, capsys):
    net = Net()
    y = net.op("Relu", net.op("Conv", net.input(1, 600, 5, 5), net.weights(600, 1, 3, 3), group=600, name="wide"))
    (path := tmp_path / "model.onnx").write_bytes(
        net.serialize(net.op("Conv", y, net.weights(600, 1, 3, 3), group=600, strides=[2, 2], name="strided"))
    )
    assert main(["try", str(path), "--plugin", PLUGIN, "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert [layer["name"] for layer in report["layers"]] == ["wide"] and report["nodes"] == report["built_in_nodes"]
    assert "'strided' stays built in" in report["refused"][0]
    assert main(["info", str(path), "--kernel", "DepthwiseConv=mine,auto"]) == 0
    (wrong := tmp_path / "wrong.py").write_text(f"import runpy; runpy.run_path({PLUGIN!r})['register'](1)")
    assert main(["try", str(path), "--plugin", str(wrong)]) == 1
    assert "'wide': kernel 'mine' of DepthwiseConv fails: it never writes" in capsys.readouterr().out


def test_check_takes_a_seed(tmp_path, capsys):
    (path := tmp_path / "plugin.py").write_text(
        "import minirt\nminirt.kernel('Neg').dtype('float32').label('mine').register(lambda x: print(x.shape) or -x)"
    )
    assert main(["check", "--plugin", str(path), "--cases", "2", "--seed", "7"]) == 0
    assert main(["check", "--plugin", str(path), "--seed", "-1"]) == 1


STEP = "MINIRT_STEP f(ptrdiff_t begin, ptrdiff_t end, float* y) {\n"
LOOP = "from minirt.native.simd cimport LANES\ncdef void f(int n) noexcept nogil:\n    cdef int i\n"


@pytest.mark.parametrize(
    ("name", "source", "cause"),
    [
        ("a.c", f"/* one\n two */\n{STEP}  y[0] = lost;\n  return 0;\n}}", r"a\.c:4:\d+: error.*lost"),
        ("a.c", f"{STEP}}}", "return"),
        ("a.c", "MINIRT_STEP f(float* y) { return 0; }", "must start with"),
        ("a.c", "int f(void) { return 0; }", "has no step"),
        ("a.pyx", f"{LOOP}    for i in range(0, n, LANES):\n        pass\n", r"(?s)a\.pyx:4.*ceil_div\(count, LANES\)"),
        ("a.pyx", "cdef extern from *:\n    int lost\n\ndef f():\n    return lost\n", r"a\.pyx:5"),
        ("a.cu", "__global__ void f(float* y) {\n  y[0] = 1\n}\n", r"a\.cu:2:\d+: error: expected"),
    ],
)
@needs_compiler
def test_a_compile_error_points_at_the_users_line(name, source, cause, tmp_path):
    (tmp_path / name).write_text(source)
    with pytest.raises(KernelError, match=cause):
        minirt.build(tmp_path / name)


def test_a_c_step_gets_numbers_of_every_width_and_null_pointers(tmp_path):
    (tmp_path / "a.c").write_text(
        """MINIRT_STEP f(ptrdiff_t, ptrdiff_t, int8_t, double, short, float*, float, void*, int, float*);
        MINIRT_STEP f(ptrdiff_t begin, ptrdiff_t end, int8_t a, double b, short c, float* none, float d, void* scratch,
                      int e, float* y) {
            float all[] = {a, b, c, !none, d, !scratch, e, '"' + sizeof("//")};
            memcpy(y, all, sizeof(all));
            return 0;
        }""",
        encoding="utf-8-sig",
        newline="\r\n",
    )
    step = minirt.build(tmp_path / "a.c").f
    minirt.kernel("Neg").label("mine").register_native(
        lambda bench, x: step(bench, -1, 2.5, 3, None, 4.5, 5, *bench.outputs, items=1, scratch_bytes=8)
    )
    assert ops.neg(noise(8), kernel="mine").numpy().tolist() == [-1, 2.5, 3, 1, 4.5, 0, 5, 37]


@pytest.mark.parametrize("name, source", [("a.c", STEP + "return 0; }"), ("a.cu", "__global__ void f(float* y) {}")])
def test_a_source_in_utf_16_is_refused_for_that(name, source, tmp_path):
    (tmp_path / name).write_text(source, "utf-16")
    with pytest.raises(KernelError, match="expected UTF-8 text"):
        minirt.build(tmp_path / name)


def test_cuda_that_only_nvcc_knows_is_not_refused(tmp_path):
    body = "__constant__ float c[4];\n__global__ void f(float* y) { y[0] = __shfl_xor_sync(~0, c[0], 1); }"
    (tmp_path / "a.cu").write_text(body)
    assert minirt.build(tmp_path / "a.cu").f


def test_quantized_operands_also_come_with_free_sizes():
    @minirt.kernel("Add").dtype("int8").label("mine").register
    def add(a, b, *, quantization):
        return quantization.output.quantize(2 * quantization.inputs[0].dequantize(a), a.dtype)

    net, grid = Net(), (np.float32(0.5), np.int8(0))
    x = net.op("DequantizeLinear", net.op("QuantizeLinear", net.input(1, dims=["n"]), *grid), *grid)
    model = minirt.load(net.serialize(net.op("QuantizeLinear", net.op("Add", x, x), *grid)), kernels={"Add": "mine"})
    for size in (2, 3):
        assert model(np.ones(size, "f")).tolist() == [4] * size
