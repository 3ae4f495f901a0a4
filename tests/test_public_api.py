"""What the user docs show is public. `public_api.txt` lists it: a line that changes needs a step in CHANGELOG.md.

`python -m tests.test_public_api` rewrites the list, so that a diff shows what a change promises or breaks.
"""

import inspect
import re
import subprocess
import sys
from pathlib import Path

import numpy as np

import minirt
import minirt.testing
from minirt import compat
from minirt.cli import digits
from minirt.cli.arguments import ARGUMENTS, COMMANDS
from minirt.cli.compare import compare
from minirt.compat import litert, onnxruntime
from minirt.dispatch.workbench import Workbench
from minirt.graph.ir import Node, Value
from minirt.opdefs.elementwise import Relu
from minirt.plugins.bench import Bench
from minirt.quantize.driver import quantize

COMPAT = compat, litert, onnxruntime
PROMISES = Path(__file__).with_name("public_api.txt")
USER_PAGES = ("api", "cli", "course", "cuda", "onnx", "plugins", "porting", "service", "teaching", "tflite")
USER_DOCS = "".join((PROMISES.parent.parent / f"docs/{page}.md").read_text(encoding="utf-8") for page in USER_PAGES)


def parameters(function):
    """Names, order and defaults. Annotations are no promise."""
    plain = [p.replace(annotation=p.empty) for p in inspect.signature(function).parameters.values() if p.name != "self"]
    return str(inspect.Signature(plain))


def members(name, kind):
    for member in dir(kind):
        value = getattr(kind, member)
        if member.startswith("_") or hasattr(Exception, member) or hasattr(int, member):
            continue
        yield f"{name}.{member}{parameters(value) if callable(value) else ''}"


def module_lines(module):
    for name in module.__all__:
        value, full_name = getattr(module, name), f"{module.__name__}.{name}"
        if value is minirt.quantize:  # a package that is called. `track` is the command line's
            yield full_name + re.sub(r", track=.*", ")", parameters(quantize))
        elif inspect.ismodule(value):
            yield from module_lines(value)
        elif inspect.isclass(value):
            yield full_name + (parameters(value) if value is minirt.Tensor else "")  # no other is made by callers
            yield from members(full_name, value)
        else:
            yield full_name + (parameters(value) if callable(value) else "")


def command_lines():
    for command, (_, arguments) in COMMANDS.items():
        yield f"minirt {command}"
        for spellings in arguments:
            default = ARGUMENTS[spellings].get("default")
            yield f"minirt {command} {spellings}" + (f" (default {default})" if default else "")


def key_lines(name, facts):
    for key, value in facts.items():
        yield f"{name}[{key!r}]"
        if isinstance(value, list) and value and isinstance(value[0], dict):
            yield from key_lines(f"{name}[{key!r}][i]", value[0])


def report_lines():
    model = minirt.load(digits.MODEL)
    yield from key_lines("explain().to_dict()", model.explain().to_dict())
    yield from key_lines("profile().to_dict()", model.profile().to_dict())
    yield from key_lines("minirt compare --json", compare(model._runner, model._example(None))[0].to_dict())
    yield from members("explain()", type(model.explain()))
    yield from members("model.inputs[i]", model.inputs[0])
    yield from (f"limits[{name!r}]" for name in model.__getstate__()["options"]["limits"])


def plugin_lines():
    x = Value((1,), np.dtype("f4"))
    bench = Bench(Node(Relu(), (x,), (x,), ""), Workbench(), "cpu", "")
    yield from members("bench", bench)
    yield from members("bench.outputs[i]", bench.outputs[0])
    for header in sorted(Path(minirt.__file__).with_name("native").glob("*.pxd")):
        code = re.sub(r'(?s)""".*?"""|#[^\n]*', "", header.read_text(encoding="utf-8"))
        imported = " ".join(re.findall(r"from minirt\S+ cimport (\([^)]*\)|.*)", code))
        defined = re.findall(r"cdef inline \S+ (\w+\([^)]*\))", code)
        for name in (*re.findall(r"\w+", imported), *defined):
            yield f"minirt.native.{header.stem}.{' '.join(name.split())}"


def is_shown(line):
    """Whether the docs have its last name. The stand-ins' pages say that they follow the real packages."""
    name = re.findall(r"[\w-]+", re.sub(r"\(.*\)$", "", line))[-1]
    return line.startswith("minirt.compat.") or re.search(rf"(?<!\w){name}(?!\w)", USER_DOCS) is not None


def public_lines():
    builder = members("minirt.kernel(...)", type(minirt.kernel("Relu")))
    python = {
        *module_lines(minirt),
        *module_lines(minirt.testing),
        *(line for m in COMPAT for line in module_lines(m)),
        *builder,
    }
    return sorted(filter(is_shown, {*python, *command_lines(), *report_lines(), *plugin_lines()}))


def test_the_names_signatures_keys_and_flags_are_those_promised():
    # In a process of its own, where no other test has registered a kernel.
    command = [sys.executable, "-c", "from tests.test_public_api import *; print(*public_lines(), sep='\\n')"]
    listed = subprocess.run(command, cwd=PROMISES.parent.parent, capture_output=True, text=True, check=True).stdout
    assert listed.splitlines() == PROMISES.read_text(encoding="utf-8").splitlines()


def test_every_public_function_and_class_has_a_docstring():
    things = [getattr(module, name) for module in (minirt, minirt.ops, minirt.testing) for name in module.__all__]
    assert [thing for thing in things if not thing.__doc__] == []


if __name__ == "__main__":
    PROMISES.write_text("".join(f"{line}\n" for line in public_lines()))
