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
from minirt.cli.files import as_text, check_destination, write_table
from minirt.cli.progress import with_progress
from minirt.core.dtypes import CUDA
from minirt.core.errors import DeviceError, FileError, InputError, KernelError, MissingFileError, printable
from minirt.course import course_files
from minirt.course.exercises import EXERCISES, Exercise
from minirt.emulator.rig import environment, is_running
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


def marked_apart(exercise: Exercise, folder: Path, seed: int, settings: dict[str, str] | None) -> dict[str, Any]:
    home = Path(minirt.__file__).parents[1]  # which `python -m` finds the same minirt in
    with tempfile.TemporaryDirectory() as work:
        report = Path(work, "report.json")
        command = [sys.executable, "-u", "-m", "minirt.course.marking"]
        command += [os.path.abspath(folder), exercise.name, str(seed), str(report)]
        try:
            process = subprocess.run(command, cwd=home, env=settings, stdout=subprocess.DEVNULL, timeout=MOST_SECONDS)
        except subprocess.TimeoutExpired:
            return {"right": False, "finding": f"it did not finish within {MOST_SECONDS} seconds"}
        if report.exists():
            return json.loads(report.read_bytes())
    code = process.returncode
    cause = f"{signal.Signals(-code).name}, as an index out of range does" if code < 0 else f"status {code}"
    return {"right": False, "finding": f"it ended the process with {cause}"}


def marked(exercise: Exercise, folder: Path, seed: int) -> dict[str, Any]:
    """Only the emulator can count what a CUDA kernel does. A real GPU then checks it again, and times it."""
    if not (folder / exercise.file).exists():
        return {"exercise": exercise.name, "right": False, "finding": f"{folder / exercise.file} does not exist"}
    mark = marked_apart(exercise, folder, seed, environment() if exercise.device == CUDA else None)
    if mark["right"] and exercise.device == CUDA and len(minirt.devices()) > 1 and not is_running():
        mark |= marked_apart(exercise, folder, seed, None)
    return {"exercise": exercise.name, **mark}


def marked_or_why_not(exercise: Exercise, folder: Path, seed: int) -> dict[str, Any]:
    """A machine without the emulator can still mark the rest. For a class, that would pass for their failure."""
    try:
        return marked(exercise, folder, seed)
    except DeviceError as error:
        return {"exercise": exercise.name, "right": False, "finding": str(error)}


def cells(mark: dict[str, Any]) -> Row:
    return {
        "exercise": mark["exercise"],
        "mark": "right" if mark["right"] else "not yet",
        "ms": f"{1e3 * mark['seconds']:.3f}" if "seconds" in mark else "",
        "share": f"{mark['share']:.1%}" if "share" in mark else "",
        "built-in": f"{mark['built_in_share']:.1%}" if "built_in_share" in mark else "",
        "of": mark.get("measure", ""),
    }


def has_exercises(folder: Path) -> bool:
    return any((folder / each.file).exists() for each in EXERCISES)


def grade_class(folder: Path, exercises: list[Exercise], seed: int, path: str) -> None:
    """A row for each folder within, even one that holds no work."""
    check_destination(path, ".csv", [])
    students = [folder] if has_exercises(folder) else sorted(each for each in folder.glob("[!.]*") if each.is_dir())
    if not any(map(has_exercises, students)):
        raise MissingFileError(f"there are no exercises in {folder}, or in the folders directly within it")
    rows = []
    for student in with_progress(students, "Marking"):
        if not has_exercises(student):
            print(printable(f"minirt: there are no exercises directly in {student}"), file=sys.stderr)
        marks = [int(marked(each, student, seed)["right"]) for each in exercises]
        rows.append([as_text(student.absolute().name), *marks, sum(marks)])
    write_table(path, [["student", *(each.name for each in exercises), "right"], *rows])
    print(printable(f"Wrote {path}: {len(students)} student(s)"))


def grade_command(arguments: Namespace) -> None:
    folder = Path(arguments.folder)
    exercises = chosen(arguments.exercises)
    if arguments.csv is not None:
        grade_class(folder, exercises, arguments.seed, arguments.csv)
        return
    if not has_exercises(folder):
        raise MissingFileError(f"there are no exercises in {folder}; `minirt lessons DIR` writes them")
    marks = [marked_or_why_not(each, folder, arguments.seed) for each in exercises]
    if arguments.json:
        print(json_text({"exercises": marks}))
    else:
        print(table_text([*map(cells, marks)]))
        for mark in (mark for mark in marks if not mark["right"]):
            print("", *map(printable, f"{mark['exercise']}: {mark['finding']}".split("\n")), sep="\n")
    due = [mark for mark, each in zip(marks, exercises, strict=True) if arguments.exercises or not each.is_optional]
    if wrong := sum(not mark["right"] for mark in due):
        raise KernelError(f"{wrong} of {len(due)} exercise(s) are not right yet")
