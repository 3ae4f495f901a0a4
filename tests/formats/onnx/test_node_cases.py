"""ONNX's own node tests, for every op that the importer has."""

import contextlib
import importlib
import pkgutil
import re
import warnings
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx.backend.test.case import node as node_cases

from minirt.core.errors import UnsupportedError
from minirt.formats.onnx import parse
from minirt.formats.onnx.converters import CONVERTERS
from minirt.formats.onnx.tensors import ELEMENT_TYPES
from minirt.graph.builder import Builder
from minirt.graph.ir import Value
from minirt.opdefs.base import OPS
from tests.onnx_models import run_minirt

OP_TYPES = {op_type for op_type in CONVERTERS if "." not in op_type} | {"Constant"}
# MaxPool's cases take seconds to generate, and tests/opdefs/test_pool.py covers more.
MODULES = {op_type.lower() for op_type in OP_TYPES} - {"maxpool"} | {"rangeop"}
REFUSED = {"test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"}
# These meet their oracles in tests/opdefs or, where only TFLite has them, in tests/formats/tflite.
# Those that only a pass makes are held against the ops that they replace.
CHECKED_ELSEWHERE = {
    "Atan2",
    "AvgPoolGrad",
    "Block",
    "ClippedLSTM",
    "DepthwiseConv",
    "DetectionPostProcess",
    "FusedConv",
    "LookUp",
    "MaxPool",
    "Standardize",
    "MaxPoolGrad",
    "MaxPoolIndices",
    "Resampler",
    "ResizeToFloat",
    "SquaredDifference",
    "SuppressBoxes",
}


def is_rare_attention(node):
    has_window = any("window" in attribute.name for attribute in node.attribute)
    return node.op_type == "Attention" and (has_window or any(node.input[6:]) or any(node.output[3:]))


def in_scope(case):
    graph = case.model.graph
    return (
        all(node.op_type in OP_TYPES and not node.domain for node in graph.node)
        and all(value.type.tensor_type.elem_type in ELEMENT_TYPES for value in (*graph.input, *graph.output))
        and not any(word in case.name for word in ("training", "_expanded"))
        and not any(node.op_type == "SequenceAt" or is_rare_attention(node) for node in graph.node)
    )


def collect():
    """Importing a module generates its cases. The public `collect_testcases` spends ten seconds on them all."""
    with warnings.catch_warnings(action="ignore"):
        for module in pkgutil.iter_modules(node_cases.__path__):
            if module.name.replace("_", "") in MODULES:
                importlib.import_module(f"{node_cases.__name__}.{module.name}")
    return list(filter(in_scope, node_cases._NodeTestCases))


CASES = collect()


def named_arrays(infos, values):
    arrays = (onnx.numpy_helper.to_array(v) if isinstance(v, onnx.TensorProto) else np.asarray(v) for v in values)
    return dict(zip((info.name for info in infos), arrays, strict=True))


def examples(case):
    graph = case.model.graph
    return [
        (named_arrays(graph.input, inputs), named_arrays(graph.output, outputs)) for inputs, outputs in case.data_sets
    ]


def serialized(case, is_free):
    model = onnx.ModelProto.FromString(case.model.SerializeToString())
    for port in model.graph.input if is_free else ():
        for size in port.type.tensor_type.shape.dim:
            size.dim_param = "free"
    return model.SerializeToString()


@pytest.mark.parametrize("is_free", [False, True], ids=["fixed", "free"])
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name.removeprefix("test_"))
def test_node_case(case, is_free):
    with pytest.raises(UnsupportedError) if case.name in REFUSED else contextlib.nullcontext():
        for feeds, expected in examples(case):
            got = run_minirt(serialized(case, is_free), feeds)
            for name, want in expected.items():
                assert (got[name].shape, got[name].dtype) == (want.shape, want.dtype)
                rtol, atol = (1e-2, 1e-3) if want.dtype.name.endswith("float16") else (case.rtol, max(case.atol, 1e-6))
                np.testing.assert_allclose(got[name].astype(np.float64), want.astype(np.float64), rtol, atol)


def expand_without_data(case):
    """Expand as a runtime does: with the contents of no input but those that an instruction declares it needs."""
    program, builder = parse(case.model.SerializeToString()), Builder()
    feeds, expected = examples(case)[0]
    needed = set()
    for step in reversed(program.instructions):
        if step.data_dependent or (needed.intersection(step.outputs) and not step.reads_only_shapes):
            needed.update(step.inputs)
        needed.update(step.inputs[position] for position in step.needs_data)
    values = {name: Value.of(x) if name in needed else Value(x.shape, x.dtype) for name, x in feeds.items()}
    program.expand(builder, program.instructions, values)
    for name, want in expected.items():
        result = program.look_up(name, values)
        assert (result.shape, result.dtype) == (want.shape, want.dtype), case.name
    return {node.op.name for node in builder.nodes}


def test_declared_data_suffices_and_every_op_meets_an_oracle():
    reached = set().union(*(expand_without_data(case) for case in CASES if case.name not in REFUSED))
    never_nodes = {name for name, op in OPS.items() if op.data_dependent}
    assert set(OPS) - reached - never_nodes <= CHECKED_ELSEWHERE


def test_every_converter_has_a_case():
    tested = {node.op_type for case in CASES for node in case.model.graph.node}
    assert OP_TYPES - tested <= {"MaxPool", "SequenceAt", *(name for name in OP_TYPES if name.startswith("Random"))}


def test_the_manual_lists_every_op():
    manual = (Path(__file__).parents[3] / "docs" / "onnx.md").read_text(encoding="utf-8")
    listed = set(re.findall(r"\w+", manual.split("## ")[1]))
    assert {op_type.removeprefix("com.microsoft.") for op_type in CONVERTERS} <= listed
