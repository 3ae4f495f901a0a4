"""Which part of the package may import which, and what a plain `import minirt` may cost."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

import minirt
from minirt.cli import digits

PACKAGE = Path(minirt.__file__).parent

# Each layer imports only from itself and from those above it.
LAYERS = [
    [
        "version",
        "errors",
        "records",
        "cache_folder",
        "compiler_flags",
        "dtypes",
        "limits",
        "strides",
        "blocks",
        "device",
        "dlpack",
    ],
    ["opdefs"],
    ["graph"],
    ["allocation", "weight_cache", "steps"],
    ["registry"],
    ["_kernels"],
    ["formats"],
    ["backends"],
    ["runtime"],
    ["user_functions", "native", "custom_ops"],
    ["python_kernels", "reports", "tensor", "feeds", "sources", "ops", "model", "tracing"],
    ["__init__"],
    ["testing", "cli", "__main__"],
]
DEPTH = {part: depth for depth, parts in enumerate(LAYERS) for part in parts}

# What a part must not know of, although it lies above.
STRANGERS = {
    "formats": {"steps", "registry", "_kernels"},
    "backends": {"formats"},
    "runtime": {"formats", "_kernels"},
}
PEERS = {"onnx", "onnxruntime", "openvino", "ai_edge_litert", "torch", "tensorflow"}
ON_DEMAND = {"PIL", "rich", "ml_dtypes", "tflite", "flatbuffers", "pycuda", "Cython", "setuptools"}


def imported_names(source):
    """In full, and wherever the statement stands: an import inside a function is one too."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{'.' * node.level}{node.module or ''}.{alias.name}" for alias in node.names)


def forbidden_imports(part, source):
    for name in imported_names(source):
        top, second, *_ = *name.split("."), ""
        target = second if second in DEPTH else "__init__"
        upstream = top == "minirt" and (DEPTH[target] > DEPTH[part] or target in STRANGERS.get(part, ()))
        if upstream or top in PEERS or not top:
            yield name


def part_of(path):
    return path.relative_to(PACKAGE).parts[0].removesuffix(".py")


def test_imports_go_one_way():
    paths = sorted(PACKAGE.rglob("*.py"))
    assert set(map(part_of, paths)) == set(DEPTH), "give each part of the package a layer"
    found = {str(path): list(forbidden_imports(part_of(path), path.read_bytes())) for path in paths}
    assert {path: names for path, names in found.items() if names} == {}


@pytest.mark.parametrize(
    "part, source",
    [
        ("graph", "from minirt.backends.cpu import gemm"),
        ("runtime", "def f():\n    from minirt import tensor"),
        ("runtime", "from minirt import Tensor"),
        ("formats", "import minirt.dispatch.registry"),
        ("opdefs", "import minirt"),
        ("opdefs", "from ..graph import ir"),
        ("cli", "import onnx.helper"),
    ],
)
def test_a_wrong_import_is_noticed(part, source):
    assert list(forbidden_imports(part, source))


def test_running_an_onnx_model_imports_only_what_it_needs():
    script = "import sys, minirt; minirt.load(sys.argv[1])([[[[0.0] * 8] * 8]]); print(*sys.modules)"
    command = [sys.executable, "-c", script, digits.MODEL]
    modules = subprocess.run(command, cwd=PACKAGE.parent, capture_output=True, text=True, check=True).stdout.split()
    assert "minirt.formats.onnx" in modules
    assert not {"minirt.ops", "minirt.native", "minirt.reports", "minirt.testing"} & set(modules)
    assert not {name.partition(".")[0] for name in modules} & (PEERS | ON_DEMAND)
