"""Runs a Python program with minirt in the place of onnxruntime and LiteRT."""

import ast
import contextlib
import importlib.util
import os
import runpy
import shutil
import sys
import zipfile

from minirt.compat import install

USAGE = "usage: python -m minirt.compat (SCRIPT.py | COMMAND | -m MODULE) [ARGUMENT...]"


def is_python(command: str) -> bool:
    """As pip's commands are. On Windows they are archives behind a launcher."""
    with open(command, "rb") as file, contextlib.suppress(SyntaxError, ValueError):
        return zipfile.is_zipfile(command) or bool(ast.parse(file.read()))
    return False


def main(arguments: list[str]) -> None:
    is_module = arguments[:1] == ["-m"]
    sys.argv = arguments[is_module:]
    if arguments[:1] in (["-h"], ["--help"]):
        print(USAGE)
        return
    if not sys.argv:
        sys.exit(USAGE)
    install()
    target = sys.argv[0]
    if is_module:
        if not importlib.util.find_spec(target.partition(".")[0]):
            sys.exit(f"minirt.compat: there is no module {target}")
        runpy.run_module(target, run_name="__main__", alter_sys=True)
        return
    script = target if os.path.isfile(target) else shutil.which(target) or target
    if not os.path.exists(script):
        sys.exit(f"minirt.compat: there is no script {target}, here or on the PATH")
    if script != target and not is_python(script):
        sys.exit(f"minirt.compat: {script} is no Python script; name the one that it starts, or its module with -m")
    sys.path[: not sys.flags.safe_path] = [os.path.dirname(os.path.realpath(script))]
    runpy.run_path(script, run_name="__main__")


if __name__ == "__main__":
    main(sys.argv[1:])
