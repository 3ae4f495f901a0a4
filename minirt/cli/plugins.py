"""The registry, from the command line: `--plugin` adds kernels, `--kernel` chooses, and `minirt kernels` lists."""

import importlib.machinery
import importlib.util
import os
import sys
import traceback
from argparse import Namespace
from collections.abc import Sequence

from minirt.core.errors import InputError, KernelError, MinirtError, MissingFileError
from minirt.dispatch.backend import kinds
from minirt.dispatch.registry import Kernel, all_kernels
from minirt.opdefs.base import OPS
from minirt.reports import table_text


def load_plugin(path: str) -> None:
    """Run a file as a module, so that what it guards with `__name__ == "__main__"` stays out."""
    if not os.path.isfile(path):
        raise MissingFileError(f"the plugin {path} does not exist")
    if path.endswith((".pyx", ".c", ".cu", ".so")):
        raise InputError(f"a plugin is a Python file that calls minirt.build and registers the kernels, got {path}")
    name = f"minirt_plugin_{len(sys.modules)}"
    spec = importlib.util.spec_from_file_location(name, path, loader=SourceOnly(name, path))
    assert spec and spec.loader
    sys.modules[name] = importlib.util.module_from_spec(spec)
    sys.path.append(os.path.dirname(path))  # for the modules beside it, and last, so that they hide no others
    try:
        spec.loader.exec_module(sys.modules[name])
    except (Exception, SystemExit) as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == path]
        cause = str(error) if isinstance(error, MinirtError) else f"{type(error).__name__}: {error}"
        raise KernelError(f"the plugin {path} failed{f' at line {lines[-1]}' if lines else ''}: {cause}") from error


class SourceOnly(importlib.machinery.SourceFileLoader):
    """Cached bytecode would litter the user's folder, and miss an edit that is made within a second."""

    def path_stats(self, path: str) -> dict[str, float]:
        raise OSError


def kernel_pairs(choices: Sequence[str]) -> list[tuple[str, str]]:
    pairs = []
    for choice in choices:
        key, _, label = choice.rpartition("=")  # a node's name may hold one too
        if not key or not label:
            raise InputError(f"--kernel takes OP=LABEL, such as Conv=direct, got {choice!r}")
        pairs.append((key, label))
    return pairs


def kernel_choice(choices: Sequence[str]) -> dict[str, str | list[str]] | None:
    """The `kernels` argument of `minirt.load`."""
    labels: dict[str, str] = {}
    for key, label in kernel_pairs(choices):
        if labels.setdefault(key, label) != label:
            raise InputError(f"--kernel gives {key!r} two labels: {labels[key]!r} and {label!r}")
    known = {kernel.label for kernel in every_kernel()} if "," in "".join(choices) else ()
    return {key: x.split(",") if "," in x and x not in known else x for key, x in labels.items()} or None


def every_kernel() -> list[Kernel]:
    return [kernel for device in kinds() for kernel in all_kernels(device)]


def kernels_command(arguments: Namespace) -> None:
    if arguments.op is not None and arguments.op not in OPS:
        raise KernelError(f"there is no op {arguments.op!r}; the ops are {', '.join(sorted(OPS))}")
    rows = [
        {"op": k.op, "device": k.device, "label": k.label, "priority": str(k.priority), "takes": k.signature}
        for k in sorted(every_kernel(), key=lambda kernel: kernel.op)
        if arguments.op in (None, k.op)
    ]
    print(table_text(rows))
