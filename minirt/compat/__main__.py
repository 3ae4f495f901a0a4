"""Runs a Python program with minirt in the place of onnxruntime and LiteRT."""

import importlib.util
import os
import runpy
import sys

from minirt.compat import install

USAGE = "usage: python -m minirt.compat SCRIPT.py [ARGUMENT...]\n       python -m minirt.compat -m MODULE [ARGUMENT...]"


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
    if not (importlib.util.find_spec(target.partition(".")[0]) if is_module else os.path.exists(target)):
        sys.exit(f"minirt.compat: there is no {'module' if is_module else 'script'} {target}")
    if is_module:
        runpy.run_module(target, run_name="__main__", alter_sys=True)
    else:
        sys.path[: not sys.flags.safe_path] = [os.path.dirname(os.path.realpath(target))]
        runpy.run_path(target, run_name="__main__")


if __name__ == "__main__":
    main(sys.argv[1:])
