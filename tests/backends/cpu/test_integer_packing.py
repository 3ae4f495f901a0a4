"""The property suite's integer layers reach every packing of the depth that the instruction set has."""

import pytest

from minirt.backends.cpu import native
from minirt.backends.cpu.integer_gemm import IntegerLayer
from minirt.dispatch.registry import all_kernels
from minirt.testing.suite import subjects_of, usual_count
from tests.checking import check_trial, trials


@pytest.mark.parametrize("op", ["Conv", "ConvTranspose", "MatMul"])
def test_both_packings_are_reached_with_both_input_types(op, instruction_set, monkeypatch):
    reached, emit = set(), IntegerLayer.emit

    def recording_emit(layer, gemm):
        reached.add((layer.node.x.dtype.name, layer.kind == 4))
        emit(layer, gemm)

    monkeypatch.setattr(IntegerLayer, "emit", recording_emit)
    (kernel,) = (kernel for kernel in all_kernels("cpu") if kernel.op == op and kernel.label == "integer")
    wanted = {
        (dtype, in_bytes)
        for dtype in ("int8", "uint8")
        for in_bytes in (False, bool(native.family("integer_gemm").TAKES_BYTES))
    }
    for subject in subjects_of(kernel):
        for trial in trials(subject, usual_count(subject)):
            check_trial(trial)
            if reached == wanted:
                return
    pytest.fail(f"reached only {sorted(reached)}")
