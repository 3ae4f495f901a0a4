"""A user's own CUDA source. The planted bugs also show what the emulator catches."""

from pathlib import Path

import numpy as np
import pytest

import minirt
from minirt import Tensor, ops
from minirt.dispatch import registry
from minirt.testing import check_kernel
from tests.closeness import assert_close
from tests.onnx_models import Net

SOURCE = Path(__file__).with_name("kernels.cu")
MODULE = minirt.build(SOURCE)
NEG = minirt.kernel("Neg").device("cuda").dtype("float32").label("mine")


@pytest.fixture(autouse=True)
def own_registry(monkeypatch):
    for backend in ("cpu", "cuda"):
        registry.all_kernels(backend)
    monkeypatch.setattr(registry, "_kernels", {key: dict(kernels) for key, kernels in registry._kernels.items()})


def register_neg(launcher):
    NEG.register_native(lambda bench, x: launcher(bench, x, *bench.outputs, x.size, grid=-(-x.size // 64), block=64))


def test_passes_the_kit_and_runs_in_a_model(device):
    @minirt.kernel("LeakyRelu").device("cuda").dtype("float32").label("mine").register_native
    def leaky_relu(bench, x, alpha):
        MODULE.leaky_relu(bench, x, True, alpha, *bench.outputs, None, x.size, grid=(x.size // 64 + 1, 1), block=(64,))

    check_kernel("LeakyRelu", label="mine", device="cuda", cases=20)
    net = Net()
    y = net.op("Neg", net.op("LeakyRelu", net.input(3, 50), alpha=0.25))
    model = minirt.load(net.serialize(y), device=device, kernels={"LeakyRelu": "mine"})
    assert_close(model.run(net.feeds)[y], net.expected(y)[0])
    assert model.explain().to_dict()["nodes"][0]["kernel"] == "mine"


def test_a_barrier_orders_shared_memory(device):
    register_neg(MODULE.with_barrier)
    check_kernel("Neg", label="mine", device="cuda", cases=20)


@pytest.mark.parametrize(
    "name, finding",
    [
        ("without_barrier", "missing barrier"),
        ("past_the_end", r"thread \d+ of block \d+ (reads|writes) outside of its operands"),
        ("unused_read", r"thread \d+ of block 0 reads outside .* x\[\d+\], where x has 1 elements"),
        ("far_read", "thread 0 of block 0 reads outside of its operands"),
        ("divergent", "same barrier"),
        ("misaligned", "misaligned"),
        ("beyond_shared", "beyond its array"),
    ],
)
def test_the_emulator_catches_a_planted_bug(mock_driver, name, finding):
    register_neg(getattr(MODULE, name))
    with pytest.raises(AssertionError, match=finding):
        check_kernel("Neg", label="mine", device="cuda")


def register_shares(launcher, shares):
    @NEG.register_native
    def neg(bench, x):
        MODULE.clear(bench, *bench.outputs, x.size, grid=-(-x.size // 64), block=64)
        launcher(bench, x, *bench.outputs, x.size, grid=(-(-x.size // 64), shares), block=64)


def test_blocks_that_add_to_one_element_are_a_race(mock_driver):
    register_shares(MODULE.plain_shares, 2)
    with pytest.raises(AssertionError, match=r"reads y\[0\], which thread 0 of block \(0, \d\) has written.* race"):
        check_kernel("Neg", label="mine", device="cuda")


def test_atomic_sums_may_round_differently_in_each_run(device):
    register_shares(MODULE.atomic_shares, 3)
    check_kernel("Neg", label="mine", device="cuda", cases=20)


def test_shuffles_and_quick_functions(device):
    register_neg(MODULE.shuffled)
    check_kernel("Neg", label="mine", device="cuda", cases=20)


@pytest.mark.parametrize(("name", "sectors"), [("unused_read", 4), ("strided", 8)])
def test_sectors_are_counted_for_each_warp(mock_driver, name, sectors):
    register_neg(getattr(MODULE, name))
    x = Tensor(np.ones(64, np.float32), device="cuda")
    before = minirt.emulator.traffic()
    ops.neg(x, kernel="mine").numpy()
    counts = {key: count - before[key] for key, count in minirt.emulator.traffic().items()}
    assert counts["stores"] == 64 and counts["sectors"] == sectors * counts["requests"] > 0


@pytest.mark.parametrize(
    "arguments, sizes, message",
    [
        (lambda x, y: (x, y), {}, r"takes 3 arguments \(x, y, count\), got 2"),
        (lambda x, y: (x, y, 1.5), {}, "count of divergent takes an integer"),
        (lambda x, y: (x, y, y), {}, "count of divergent takes an integer"),
        (lambda x, y: (x, y, 2**31), {}, "int32, which cannot hold"),
        (lambda x, y: (np.zeros(1, np.float32), y, 1), {}, "x of divergent takes an operand of float32"),
        (lambda x, y: (x, y, 1), {"grid": 0}, "grid must be"),
        (lambda x, y: (x, y, 1), {"grid": 1.0}, "grid must be"),
        (lambda x, y: (x, y, 1), {"block": (1, 1, 1, 2)}, "block must be"),
        (lambda x, y: (x, y, 1), {"block": (64, 64)}, "1024 threads"),
    ],
)
def test_a_launch_must_fit_the_declaration(mock_driver, arguments, sizes, message):
    sizes = {"grid": 1, "block": 1} | sizes
    NEG.register_native(lambda bench, x: MODULE.divergent(bench, *arguments(x, *bench.outputs), **sizes))
    with pytest.raises(minirt.MinirtError, match=message):
        ops.neg(Tensor([1.0], device="cuda"), kernel="mine")


def test_a_pointer_takes_only_its_dtype(mock_driver):
    NEG.dtype("float64").register_native(lambda bench, x: MODULE.divergent(bench, x, x, 1, grid=1, block=1))
    with pytest.raises(minirt.MinirtError, match="takes an operand of float32"):
        ops.neg(Tensor([1.0], "float64", "cuda"), kernel="mine")


def test_a_compiler_error_gives_the_line(device, tmp_path):
    path = tmp_path / "typo.cu"
    path.write_text("/* two\nlines */\n__global__ void neg(float* x, float* y, int n) {\n    y[0] = unknown;\n}")
    register_neg(minirt.build(path).neg)
    with pytest.raises(minirt.MinirtError, match=r"(?s)typo\.cu\W4.*unknown"):
        ops.neg(Tensor([1.0], device=device), kernel="mine")


@pytest.mark.parametrize("encoding, newline", [("utf-8-sig", "\r\n"), ("cp1252", "\r")])
def test_reads_files_as_editors_save_them(tmp_path, encoding, newline):
    path = tmp_path / SOURCE.name
    path.write_text(SOURCE.read_text().replace("a user", "André"), encoding, newline=newline)
    assert minirt.build(path).leaky_relu.plugin.source == MODULE.leaky_relu.plugin.source
    assert not hasattr(MODULE, "in_a_comment")


@pytest.mark.parametrize(
    "source, message", [("", "has no kernel"), ("__global__ void f(Pair pair) {}", "a pointer or a number")]
)
def test_refuses_a_file_that_it_cannot_launch_from(tmp_path, source, message):
    (tmp_path / "bad.cu").write_text(source)
    with pytest.raises(minirt.MinirtError, match=message):
        minirt.build(tmp_path / "bad.cu")
