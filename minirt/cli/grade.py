"""`minirt grade`: marks the exercises of the course."""

import json
import os
import signal
import subprocess
import sys
import tempfile
from argparse import Namespace
from pathlib import Path
from typing import Any

import minirt
from minirt.cli.printing import print_json
from minirt.core.errors import InputError, KernelError, MinirtError, MissingFileError, printable
from minirt.course.exercises import EXERCISES, Exercise
from minirt.emulator.rig import environment
from minirt.reports import table_text

MOST_SECONDS = 300  # for one exercise


def chosen(words: list[str]) -> list[Exercise]:
    def is_meant(exercise: Exercise, word: str) -> bool:
        return word in (exercise.file, exercise.name) or word.zfill(2) == exercise.name[:2]

    for word in words:
        if not any(is_meant(each, word) for each in EXERCISES):
            raise InputError(f"there is no exercise {word!r}; they are {', '.join(each.name for each in EXERCISES)}")
    return [each for each in EXERCISES if not words or any(is_meant(each, word) for word in words)]


def marked(exercise: Exercise, folder: str) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as work:
        report = Path(work, "report.json")
        try:
            settings = environment() if exercise.launch and len(minirt.devices()) == 1 else dict(os.environ)
            home = str(Path(minirt.__file__).parents[1])  # which `python -m` finds the same minirt in
            command = [
                sys.executable,
                "-m",
                "minirt.course.marking",
                os.path.abspath(folder),
                exercise.name,
                str(report),
            ]
            process = subprocess.run(command, cwd=home, env=settings, stdout=subprocess.DEVNULL, timeout=MOST_SECONDS)
        except subprocess.TimeoutExpired:
            return {"right": False, "finding": f"it did not finish within {MOST_SECONDS} seconds"}
        except MinirtError as error:
            return {"right": False, "finding": str(error)}
        if report.exists():
            return json.loads(report.read_bytes())
    code = process.returncode
    cause = f"{signal.Signals(-code).name}, as an index out of range does" if code < 0 else f"status {code}"
    return {"right": False, "finding": f"it ended the process with {cause}"}


def cells(mark: dict[str, Any]) -> dict[str, str]:
    shares = (f"{mark[key]:.1%}" if key in mark else "" for key in ("share", "built_in_share"))
    ms = f"{1e3 * mark['seconds']:.3f}" if "seconds" in mark else ""
    first = {"exercise": mark["exercise"], "mark": "right" if mark["right"] else "not yet", "ms": ms}
    return first | dict(zip(("share", "built-in"), shares, strict=True)) | {"of": mark.get("measure", "")}


def main(arguments: Namespace) -> None:
    exercises = chosen(arguments.exercises)
    if not any(Path(arguments.folder, each.file).exists() for each in EXERCISES):
        raise MissingFileError(f"there are no exercises in {arguments.folder}; `minirt lessons DIR` writes them")
    marks = [{"exercise": each.name, **marked(each, arguments.folder)} for each in exercises]
    wrong = [mark for mark in marks if not mark["right"]]
    if arguments.json:
        print_json({"exercises": marks})
    else:
        print(table_text([*map(cells, marks)]))
        for mark in wrong:
            print("", *map(printable, f"{mark['exercise']}: {mark['finding']}".split("\n")), sep="\n")
    if wrong:
        raise KernelError(f"{len(wrong)} of {len(marks)} exercise(s) are not right yet")
