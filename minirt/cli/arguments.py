"""Every command and flag. Each is promised for good, so there are few, and no abbreviations."""

import argparse
from collections.abc import Sequence
from typing import Any

import minirt
from minirt.cli.presets import PRESETS
from minirt.core.errors import InputError


def repeatable(metavar: str, meaning: str) -> dict[str, object]:
    return {"metavar": metavar, "help": meaning, "action": "append", "default": []}


# An argument means the same in every command that takes it.
ARGUMENTS: dict[str, dict[str, Any]] = {
    "model": {"metavar": "MODEL", "help": "an ONNX or TFLite file"},
    "op": {"metavar": "OP", "nargs": "?", "help": "list only this op's kernels, such as Conv"},
    "-i --input": repeatable(
        "[NAME=]FILE.npy", "an array for an input; those with no name go to the model's other inputs in order"
    ),
    "--shape": repeatable("[NAME=]1x3x224x224", "the shape of an input that has free sizes and no array"),
    "-o --output": {"metavar": "FILE", "help": "write here: the outputs as an .npz file, or the model as an .onnx one"},
    "samples": {"metavar": "SAMPLES", "nargs": "?", "help": "an .npy or .npz file of stacked inputs, or pictures"},
    "others": {"metavar": "[B] SAMPLES", "nargs": "*", "help": "a second model, and samples as for quantize"},
    "--max-error": {"metavar": "E", "type": float, "help": "of an output, over its standard deviation (default: 0.15)"},
    "--weights-only": {"action": "store_true", "help": "make the file smaller, and leave the arithmetic in float"},
    "--device": {"default": "cpu", "help": "where to run the model (default: cpu)"},
    "--threads": {"metavar": "N", "type": int, "help": "CPU threads (default: the cores that this process may use)"},
    "--precision": {"default": "float32", "help": "float32 (the default), fast, or on a GPU float16"},
    "--signature": {"metavar": "NAME", "help": "the entry point of a TFLite file that has several"},
    "--autotune": {"action": "store_true", "help": "choose kernels by timing them, and remember the winners"},
    "--limit": repeatable("NAME=N", "change the limit on model_bytes, rank, nodes or memory_bytes"),
    "--plugin": repeatable("FILE.py", "run this file first, to register its kernels and ops"),
    "--kernel": repeatable(
        "OP=LABEL", "pin a kernel, for an op, a node or a glob; OP=mine,auto is an order of preference"
    ),
    "--cases": {"metavar": "N", "type": int, "help": "random cases for each kernel and dtype"},
    "--seed": {"metavar": "N", "type": int, "default": 0, "help": "the first random case (default: 0)"},
    "program": {"metavar": "-- COMMAND", "nargs": argparse.REMAINDER, "help": "a command and its arguments"},
    "folder": {"metavar": "DIR", "help": "the folder of the course"},
    "exercises": {"metavar": "EXERCISE", "nargs": "*", "help": "only these, by name or by number"},
    "--solutions": {"action": "store_true", "help": "write the solutions in the place of the starters"},
    "--json": {"action": "store_true", "help": "print the same facts as JSON"},
    "--profile": {"action": "store_true", "help": "also time each node"},
    "paths": {"metavar": "PATH", "nargs": "+", "help": "a picture, or a folder to search for pictures"},
    "--labels": {"metavar": "FILE", "help": "the names of the classes, one on each line or as JSON"},
    "--preset": {"choices": list(PRESETS), "help": "how the model wants its pixels, where its file does not say"},
    "--mean": {"metavar": "N", "nargs": "+", "help": "subtract this from pixels of 0 to 255: one number, or R,G,B"},
    "--std": {"metavar": "N", "nargs": "+", "help": "then divide by this: --mean 0 --std 255 gives 0 to 1"},
    "--top": {"metavar": "K", "type": int, "default": 5, "help": "how many classes to give for a picture (default: 5)"},
    "--csv": {"metavar": "FILE.csv", "help": "write the results here instead of printing them"},
}
LEAST_VALUES = {"cases": 1, "seed": 0, "top": 1}

LOADING = ["--signature", "--device", "--threads", "--precision", "--autotune", "--limit", "--plugin", "--kernel"]
REPORTING = ["model", "-i --input", "--shape", "--json", *LOADING]
PIXELS = ["--preset", "--mean", "--std", "--shape"]

COMMANDS = {
    "info": ("show a model's inputs, outputs and kernels", REPORTING),
    "run": ("run a model on arrays from .npy files", ["model", "-i --input", "-o --output", *LOADING]),
    "classify": ("name what pictures show", ["model", "paths", "--labels", *PIXELS, "--top", "--csv", *LOADING]),
    "bench": ("time a model", [*REPORTING, "--profile"]),
    "compare": (
        "run each node's kernel beside its reference, or two models on samples",
        [*REPORTING, "others", "--preset", "--mean", "--std"],
    ),
    "quantize": (
        "write an int8 model that keeps the answers",
        ["model", "samples", "-o --output", "--max-error", "--weights-only", *PIXELS, "--threads", "--json"],
    ),
    "check": ("test kernels against the references", ["--plugin", "--kernel", "--device", "--cases", "--seed"]),
    "try": ("check and time a plugin's kernels on a model's own layers", REPORTING),
    "lessons": ("write out the course on fast kernels", ["folder", "--solutions"]),
    "grade": ("mark the exercises of the course", ["folder", "exercises", "--seed", "--csv", "--json"]),
    "emulate": ("run a command with emulated GPUs", ["program"]),
    "kernels": ("list the registered kernels", ["op", "--plugin"]),
    "demo": ("read handwritten digits with a small CNN that comes with minirt", []),
}


def parse_arguments(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="minirt", description=minirt.__doc__, allow_abbrev=False)
    parser.add_argument("--version", action="version", version=f"minirt {minirt.__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, (summary, arguments) in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        for spellings in arguments:
            command.add_argument(*spellings.split(), **ARGUMENTS[spellings])
    parsed = parser.parse_args(argv)
    for name, least in LEAST_VALUES.items():
        if (value := getattr(parsed, name, None)) is not None and value < least:
            raise InputError(f"--{name} must be at least {least}, got {value}")
    return parsed
