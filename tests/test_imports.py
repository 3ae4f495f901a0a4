"""Which part of the package may import which, and what a plain `import minirt` may cost."""

import ast
import collections
import graphlib
import subprocess
import sys
from pathlib import Path

import pytest

import minirt
from minirt.cli import digits

PACKAGE = Path(minirt.__file__).parent

# Each layer imports only from itself and from those above it.
LAYERS = [
    ["core", "_kernels", "native"],
    ["opdefs"],
    ["graph"],
    ["dispatch"],
    ["formats"],
    ["backends"],
    ["compiler"],
    ["operands", "functions", "eager"],
    ["plugins", "reports", "tensor", "ops", "model", "recording", "tracing"],
    ["__init__"],
    ["testing", "compat", "emulator", "course", "quantize", "cli", "__main__"],
]
DEPTH = {part: depth for depth, parts in enumerate(LAYERS) for part in parts}

# What a part must not know of, although it lies above.
UNKNOWN_TO = {
    "formats": {"dispatch"},
    "backends": {"formats"},
    "compiler": {"formats", "backends"},
    "reports": {"formats", "_kernels", "backends"},
}
PEERS = {"onnx", "onnxruntime", "openvino", "ai_edge_litert", "torch", "tensorflow"}
ON_DEMAND = {"PIL", "google", "pathlib", "rich", "ml_dtypes", "tflite", "flatbuffers", "pycuda", "Cython", "setuptools"}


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
        upstream = top == "minirt" and (DEPTH[target] > DEPTH[part] or target in UNKNOWN_TO.get(part, ()))
        if upstream or (top in PEERS and (part, top) != ("quantize", "onnx")) or not top:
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
        ("compiler", "def f():\n    from minirt import tensor"),
        ("compiler", "from minirt import Tensor"),
        ("formats", "import minirt.dispatch.registry"),
        ("opdefs", "import minirt"),
        ("opdefs", "from ..graph import ir"),
        ("cli", "import onnx.helper"),
    ],
)
def test_a_wrong_import_is_noticed(part, source):
    assert list(forbidden_imports(part, source))


def import_cycle(sources):
    """Among modules, given the source of each by its name. An import of a name is one of the module that has it."""

    def module_of(name):
        return name if name in sources or not name else module_of(name.rpartition(".")[0])

    imports = {name: {*map(module_of, imported_names(source))} - {name} for name, source in sources.items()}
    try:
        graphlib.TopologicalSorter(imports).prepare()
    except graphlib.CycleError as error:
        return error.args[1]
    return None


def test_there_is_no_import_cycle():
    names = {path: ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts) for path in PACKAGE.rglob("*.py")}
    assert import_cycle({name.removesuffix(".__init__"): path.read_bytes() for path, name in names.items()}) is None


def test_a_cycle_is_noticed_even_within_a_function():
    assert import_cycle({"p": "", "p.a": "from p.b import f", "p.b": "def f():\n    from p import a"})


def test_no_two_classes_share_a_name():
    """But for the stand-ins' and the course's, whose names are not ours to choose."""
    own = [path for path in PACKAGE.rglob("*.py") if not {"compat", "stand_in", "lessons"} & {*path.parts}]
    nodes = (node for path in own for node in ast.walk(ast.parse(path.read_bytes())))
    counts = collections.Counter(node.name for node in nodes if isinstance(node, ast.ClassDef))
    assert [name for name, count in counts.items() if count > 1] == []


def test_no_kernel_has_an_include_within_an_include():
    included = list(PACKAGE.rglob("*.pxi"))
    assert included and [path.name for path in included if "\ninclude " in path.read_text(encoding="utf-8")] == []


def test_running_an_onnx_model_imports_only_what_it_needs():
    script = "import sys, minirt; minirt.load(sys.argv[1])([[[[0.0] * 8] * 8]]); print(*sys.modules)"
    command = [sys.executable, "-c", script, digits.MODEL]
    modules = subprocess.run(command, cwd=PACKAGE.parent, capture_output=True, text=True, check=True).stdout.split()
    assert "minirt.formats.onnx" in modules
    assert not {"minirt.ops", "minirt.plugins", "minirt.reports", "minirt.testing"} & set(modules)
    assert not {name.partition(".")[0] for name in modules} & (PEERS | ON_DEMAND)
