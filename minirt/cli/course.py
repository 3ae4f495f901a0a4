"""The course: `minirt lessons` writes it out, `grade` marks it, and `emulate` stands in for the GPU that it needs."""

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
from minirt.core.errors import FileError, InputError, KernelError, MinirtError, MissingFileError, printable
from minirt.course import course_files
from minirt.course.exercises import EXERCISES, Exercise
from minirt.emulator.rig import environment
from minirt.reports import Row, json_text, table_text

MOST_SECONDS = 300  # for one exercise


def lessons_command(arguments: Namespace) -> None:
    folder = Path(arguments.folder)
    files = course_files(arguments.solutions)
    kept = []
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name, text in files.items():
            try:
                with open(folder / name, "x", encoding="utf-8") as file:
                    file.write(text)
            except FileExistsError:
                kept.append(name)
    except OSError as error:
        raise FileError(f"cannot write the course into {folder}: {error.strerror}") from None
    print(printable(f"Wrote {len(files) - len(kept)} file(s) into {folder}. Start with `jupyter lab` there."))
    if kept:
        print(f"Left alone the {len(kept)} that were there already. Delete one to get it afresh.")


def emulate_command(arguments: Namespace) -> None:
    command = arguments.program[arguments.program[:1] == ["--"] :]
    if not command:
        raise InputError("give the command to run, as in `minirt emulate -- python script.py`")
    try:
        os.execvpe(command[0], command, environment())
    except OSError as error:
        raise FileError(f"cannot run {command[0]}: {error.strerror}") from None


def chosen(words: list[str]) -> list[Exercise]:
    def is_meant(exercise: Exercise, word: str) -> bool:
        return word in (exercise.file, exercise.name) or word.zfill(2) == exercise.name[:2]

    for word in words:
        if not any(is_meant(each, word) for each in EXERCISES):
            raise InputError(f"there is no exercise {word!r}; they are {', '.join(each.name for each in EXERCISES)}")
    return [each for each in EXERCISES if not words or any(is_meant(each, word) for word in words)]


def marked(exercise: Exercise, folder: str) -> dict[str, Any]:
    home = Path(minirt.__file__).parents[1]  # which `python -m` finds the same minirt in
    with tempfile.TemporaryDirectory() as work:
        report = Path(work, "report.json")
        command = [sys.executable, "-m", "minirt.course.marking", os.path.abspath(folder), exercise.name, str(report)]
        try:
            settings = environment() if exercise.launch and len(minirt.devices()) == 1 else None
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


def cells(mark: dict[str, Any]) -> Row:
    return {
        "exercise": mark["exercise"],
        "mark": "right" if mark["right"] else "not yet",
        "ms": f"{1e3 * mark['seconds']:.3f}" if "seconds" in mark else "",
        "share": f"{mark['share']:.1%}" if "share" in mark else "",
        "built-in": f"{mark['built_in_share']:.1%}" if "built_in_share" in mark else "",
        "of": mark.get("measure", ""),
    }


def grade_command(arguments: Namespace) -> None:
    exercises = chosen(arguments.exercises)
    if not any(Path(arguments.folder, each.file).exists() for each in EXERCISES):
        raise MissingFileError(f"there are no exercises in {arguments.folder}; `minirt lessons DIR` writes them")
    marks = [{"exercise": each.name, **marked(each, arguments.folder)} for each in exercises]
    wrong = [mark for mark in marks if not mark["right"]]
    if arguments.json:
        print(json_text({"exercises": marks}))
    else:
        print(table_text([*map(cells, marks)]))
        for mark in wrong:
            print("", *map(printable, f"{mark['exercise']}: {mark['finding']}".split("\n")), sep="\n")
    if wrong:
        raise KernelError(f"{len(wrong)} of {len(marks)} exercise(s) are not right yet")
