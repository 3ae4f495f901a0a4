import math

import numpy as np
import pytest

import minirt
from minirt import ops
from minirt.backends.cpu import native as backend
from minirt.cli import digits
from minirt.core.errors import InputError, KernelError
from minirt.testing import check_kernel

RELU = minirt.kernel("Relu").device("cpu").dtype("float32").label("mine")
X = np.array([-1, 2, -3], np.float32)


def test_cython_kernels_pass_the_kit_and_run_in_a_model(native):
    RELU.register_native(native.relu)
    minirt.kernel("MatMul").dtype("float32").label("mine").register_native(native.matmul)
    check_kernel("Relu", label="mine", cases=30)
    check_kernel("MatMul", label="mine", cases=20)

    images = digits.held_out_samples()[0]
    model = minirt.load(digits.MODEL, kernels="mine")
    np.testing.assert_allclose(model(images), minirt.load(digits.MODEL)(images), atol=1e-5)
    assert {node["op"] for node in model.explain().to_dict()["nodes"] if node["kernel"] == "mine"} == {"Relu", "MatMul"}


def test_a_step_runs_on_the_pool_without_the_gil(native):
    minirt.kernel("Neg").dtype("int64").label("witness").register_native(native.witness)
    x = np.zeros(100_000, np.int64)
    threads = minirt.trace(lambda x: ops.neg(x, kernel="witness"), x, threads=2)
    seen = set()
    for _ in range(200):
        seen |= set(np.unique(threads(x)))
        if len(seen) > 1:
            break
    assert len(seen) > 1
    assert 0 not in seen


def test_steps_pass_on_results_in_a_temporary(native):
    @RELU.register_native
    def twice(bench, x):
        between = bench.temporary(x.shape, x.dtype)
        native.relu(bench, x, y=between)
        native.relu(bench, between)

    assert ops.relu(X, kernel="mine").numpy().tolist() == [0, 2, 0]


def test_the_primitives(native):
    assert native.primitives(4, 3) == {"lanes": backend.lanes(), "minimum": 3, "clamp": 3, "sqrt": 2, "select": 12}
    assert native.primitives(1, 3)["select"] == 4
    assert all(math.isnan(native.primitives(math.nan, 3)[name]) for name in ("minimum", "clamp"))


def test_a_module_for_another_instruction_set_is_refused(native, monkeypatch):
    RELU.register_native(native.relu)
    built_for = backend.instruction_set
    monkeypatch.setattr(backend, "instruction_set", "other")
    with pytest.raises(KernelError, match=rf"built for .* on {built_for}, but this is .* on other; run minirt.build"):
        ops.relu(X, kernel="mine")


def test_a_module_for_another_version_is_refused(native, monkeypatch):
    RELU.register_native(native.relu)
    monkeypatch.setattr("minirt.core.VERSION", "99.0")
    with pytest.raises(KernelError, match=r"Relu node .*built for minirt .* but this is minirt 99\.0"):
        minirt.load(digits.MODEL, kernels={"Relu": "mine"})(digits.held_out_samples()[0])


def test_a_failing_step_names_its_node(native):
    RELU.register_native(lambda bench, x: native.relu(bench, x, bug=native.Bug.FAILURE))
    with pytest.raises(InputError, match=r"Relu node .*kernel 'mine' reported a failure"):
        minirt.load(digits.MODEL, kernels={"Relu": "mine"})(digits.held_out_samples()[0])


def refuse(bench, x):
    raise NotImplementedError("needs a square")


@pytest.mark.parametrize(
    ("prepare", "message"),
    [
        (lambda bench, x: None, "added no step"),
        (refuse, "refuses it: needs a square"),
        (lambda bench, x: bench.temporary((-1,), "float32"), "must not be negative"),
        (lambda bench, x: bench.constant(["a"]), "is not supported"),
        (lambda bench, x: bench.constant([1.0]).constant.fill(0), "read-only"),
    ],
)
def test_mistakes_while_preparing(prepare, message):
    RELU.register_native(prepare)
    with pytest.raises(KernelError, match=message):
        ops.relu(X, kernel="mine")
