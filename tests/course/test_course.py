"""Each lesson asserts its own claims, so running it tests them. `make check-course` runs them as notebooks."""

import csv
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from minirt.cli import main
from minirt.course import LESSONS
from minirt.course.exercises import EXERCISES
from tests.effort import scaled
from tests.systems import HAS_COMPILER, needs_posix

ROOT = Path(__file__).parents[2]
each_exercise = pytest.mark.parametrize("exercise", EXERCISES, ids=lambda exercise: exercise.name)


def exercises(*sample):
    """Each takes several compilations, so only a long run has them all."""
    chosen = EXERCISES if scaled(1) > 1 else [EXERCISES[number] for number in sample]
    return pytest.mark.parametrize("exercise", chosen, ids=lambda exercise: exercise.name)


@pytest.fixture(autouse=True)
def cache(monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(ROOT / "build" / "cache"))


def written(folder, *flags):
    pytest.importorskip("jupytext", exc_type=ImportError)  # Wine cannot load one of its libraries
    assert main(["lessons", str(folder), *flags]) == 0
    return folder


@pytest.fixture(scope="module")
def starters(tmp_path_factory):
    return written(tmp_path_factory.mktemp("starters"))


@pytest.fixture(scope="module")
def solutions(tmp_path_factory):
    return written(tmp_path_factory.mktemp("solutions"), "--solutions")


def skip_without_a_compiler(exercise):
    if not HAS_COMPILER:
        pytest.skip("there is no C compiler")
    if exercise.device == "cuda" and (sys.platform != "linux" or not shutil.which("g++")):
        pytest.skip("the emulator needs Linux and g++")


def test_each_exercise_has_a_notebook_and_no_starter_shows_its_solution(starters):
    assert sorted(path.stem for path in starters.glob("*.ipynb")) == [exercise.name for exercise in EXERCISES]
    for exercise in EXERCISES:
        cells = json.loads((starters / f"{exercise.name}.ipynb").read_bytes())["cells"]
        assert {cell["cell_type"] for cell in cells} == {"markdown", "code"}
        starter = (starters / exercise.file).read_text(encoding="utf-8")
        assert "your code goes here" in starter and "SOLUTION" not in starter


@needs_posix
def test_work_is_never_overwritten(tmp_path):
    (tmp_path / "01_loops.pyx").write_text("mine")
    (tmp_path / "02_vectors.ipynb").symlink_to("elsewhere")
    written(written(tmp_path), "--solutions")
    assert (tmp_path / "01_loops.pyx").read_text(encoding="utf-8") == "mine" and not (tmp_path / "elsewhere").exists()
    assert "your code goes here" in (tmp_path / "02_vectors.pyx").read_text(encoding="utf-8")


@each_exercise
def test_a_lesson_explains(exercise):
    text = (LESSONS / f"{exercise.name}.py").read_text(encoding="utf-8")
    prose = " ".join(line[2:] for line in text.splitlines() if line.startswith("# ") and "%%" not in line)
    assert 500 <= len(re.findall(r"\S*\w\S*", prose)) <= 800
    assert re.search(r"## Predict.*## Measure.*## Explain.*## Read next.*https://", prose)
    assert exercise.device == "cuda" or "(primitives.md)" in prose


def graded(folder, exercise, capsys, *flags):
    skip_without_a_compiler(exercise)
    capsys.readouterr()
    status = main(["grade", str(folder), exercise.name, "--json", *flags])
    (mark,) = json.loads(capsys.readouterr().out)["exercises"]
    assert status == (not mark["right"])
    return mark


@exercises(0, 15)
def test_the_starter_compiles_and_fails(exercise, starters, capsys):
    mark = graded(starters, exercise, capsys)
    assert not mark["right"] and "The smallest such case" in mark["finding"] and "expected [" in mark["finding"]


@exercises(0, 1, 8, *range(11, 18))
def test_the_lesson_holds_and_its_solution_passes(exercise, solutions):
    skip_without_a_compiler(exercise)
    settings = {"PYTHONPATH": f"{ROOT}{os.pathsep}{solutions}", "MPLBACKEND": "agg", "CUDA_VISIBLE_DEVICES": ""}
    script = (LESSONS / f"{exercise.name}.py").read_text(encoding="utf-8")
    command = [sys.executable, "-c", f"{script}\nimport matplotlib.pyplot as plt; assert plt.get_fignums()"]
    process = subprocess.run(command, cwd=solutions, env=os.environ | settings, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    assert "Right. Yours" in process.stdout, process.stdout


def handed_in(folder, exercise, original, *changes):
    text = (LESSONS / EXERCISES[original].file).read_text(encoding="utf-8")
    for pattern, replacement in changes:
        text, count = re.subn(pattern, replacement, text, flags=re.DOTALL)
        assert count, pattern
    for shared in LESSONS.glob("*.pxi"):
        shutil.copy(shared, folder)
    (folder / EXERCISES[exercise].file).write_text(text)
    return folder


TAIL = r"    i = whole \* LANES\n.*?# END SOLUTION\n"
REFUSAL = r"\1    if x.size % LANES:\n        raise NotImplementedError('a tail')\n"
ONE_ITEM = (r"    one_block\(<const Product\*>params, frame, item\)", "    every_block(<const Product*>params, frame)")
EVERY_BLOCK = """cdef void every_block(const Product* p, const Frame* frame) noexcept nogil:
    cdef Py_ssize_t item
    for item in range(count_blocks(p)):
        one_block(p, frame, item)


cdef int run("""
FROM_GLOBAL_MEMORY = """for (int step = start; step < min(start + TILE, k) && row < m && column < n; step++) {
    total += a[row * k + step] * b[step * n + column];
}"""
BY_COLUMN = "int column = index % y_width, out = index / y_width % outs;"
CHEATS = {
    "a refused tail": (2, 2, [(TAIL, ""), (r"(def kernel\(bench, x\):\n)", REFUSAL)], "refuses a case"),
    "no packing": (4, 3, [], "B in panels"),
    "one work item": (4, 4, [ONE_ITEM, (r"cdef int run\(", EVERY_BLOCK), (r"count_blocks\(&p\)", "1")], "largest work"),
    "a GEMM as Winograd": (7, 5, [("bias, stride, padding", "bias, padding, stride=(1, 1)")], "at most 0.6"),
    "idle lanes": (10, 9, [("bias, stride, padding", "bias, padding, stride=(1, 1)")], "at most 1.15"),
    "uncoalesced": (12, 12, [(r"int out = index.*?;", BY_COLUMN)], "neighbouring addresses"),
    "no shared memory": (13, 13, [(r"// BEGIN SOLUTION.*// END SOLUTION", FROM_GLOBAL_MEMORY)], "into shared memory"),
}


@pytest.mark.parametrize("cheat", CHEATS)
def test_right_results_are_not_enough(cheat, tmp_path, capsys):
    exercise, original, changes, finding = CHEATS[cheat]
    mark = graded(handed_in(tmp_path, exercise, original, *changes), EXERCISES[exercise], capsys)
    assert not mark["right"] and finding in mark["finding"], mark


def test_a_failure_shows_its_numbers_and_what_the_kernel_printed(tmp_path, capsys):
    wrong = r"    for i in range\(count\):\n        y\[i\] = x\[i\] \* x\[i\]"
    folder = handed_in(tmp_path, 0, 0, (wrong, '    for i in range(count):\n        y[i] = x[i] + printf("hello")'))
    mark = graded(folder, EXERCISES[0], capsys)
    assert re.search(r"(?s)\nx \[.*expected \[.*\[\[1.\]\].*yours \[.*\[\[6.\]\].*\nhello$", mark["finding"]), mark
    assert mark["pictures"][0]["panels"]["yours"] == {"cells": [[4]], "labels": [["6"]]}


def test_the_picture_is_of_the_students_own_accesses(tmp_path, capsys):
    backwards = (r"int i = (.*?);\n    if \(i < count\)", r"int i = count - 1 - (\1);\n    if (i >= 0)")
    mark = graded(handed_in(tmp_path, 11, 11, backwards), EXERCISES[11], capsys, "--seed", "7")
    cells = [cell for row in mark["pictures"][0]["panels"]["y, written"]["cells"] for cell in row]
    assert mark["right"] and cells.index(3) == len(cells) - 1 - 37 and cells.count(2) == 31


@needs_posix
def test_a_class_goes_into_one_table(tmp_path, capsys):
    skip_without_a_compiler(EXERCISES[11])
    students = {"=Zoë": "x[i]", "far": "x[i + 100000000]", "typo": "x[i"}
    for name, load in students.items():
        (tmp_path / name).mkdir()
        handed_in(tmp_path / name, 11, 11, (r"x\[i\]", load))
    (tmp_path / "absent").mkdir()
    assert main(["grade", str(tmp_path), "11", "12", "--csv", str(tmp_path / "marks.csv")]) == 0
    assert list(csv.reader((tmp_path / "marks.csv").read_text(encoding="utf-8").splitlines())) == [
        ["student", "11_cuda_map", "12_cuda_convolution", "right"],
        ["'=Zoë", "1", "0", "1"],
        *([name, "0", "0", "0"] for name in ("absent", "far", "typo")),
    ]
    for name, finding in (("far", "thread 0 of block 0 reads outside"), ("typo", "11_cuda_map.cu:9")):
        assert main(["grade", str(tmp_path / name), "11", "12"]) == 1
        text = capsys.readouterr().out
        assert finding in text and "12_cuda_convolution.cu does not exist" in text
    assert main(["grade", str(tmp_path), "99"]) == main(["grade", str(tmp_path / "lost")]) == 1
