"""Each lesson asserts its own claims, so running it tests them. `make check-course` runs them as notebooks."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from minirt.cli import main
from minirt.course import LESSONS
from minirt.course.exercises import EXERCISES

ROOT = Path(__file__).parents[2]
each_exercise = pytest.mark.parametrize("exercise", EXERCISES, ids=lambda exercise: exercise.name)


@pytest.fixture(autouse=True)
def cache(monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(ROOT / "build" / "cache"))


def written(folder, *flags):
    assert main(["lessons", str(folder), *flags]) == 0
    return folder


@pytest.fixture(scope="module")
def starters(tmp_path_factory):
    return written(tmp_path_factory.mktemp("starters"))


@pytest.fixture(scope="module")
def solutions(tmp_path_factory):
    return written(tmp_path_factory.mktemp("solutions"), "--solutions")


def skip_without_a_compiler(exercise):
    if exercise.launch and (sys.platform != "linux" or not shutil.which("g++")):
        pytest.skip("the emulator needs Linux and g++")


def test_each_exercise_has_a_notebook_and_no_starter_shows_its_solution(starters):
    assert sorted(path.stem for path in starters.glob("*.ipynb")) == [exercise.name for exercise in EXERCISES]
    for exercise in EXERCISES:
        cells = json.loads((starters / f"{exercise.name}.ipynb").read_bytes())["cells"]
        assert {cell["cell_type"] for cell in cells} == {"markdown", "code"}
        starter = (starters / exercise.file).read_text()
        assert "your code goes here" in starter and "SOLUTION" not in starter


def test_work_is_never_overwritten(tmp_path):
    (tmp_path / "01_loops.pyx").write_text("mine")
    (tmp_path / "02_vectors.ipynb").symlink_to("elsewhere")
    written(written(tmp_path), "--solutions")
    assert (tmp_path / "01_loops.pyx").read_text() == "mine" and not (tmp_path / "elsewhere").exists()
    assert "your code goes here" in (tmp_path / "02_vectors.pyx").read_text()


@each_exercise
def test_the_starter_compiles_and_fails(exercise, starters, capsys):
    skip_without_a_compiler(exercise)
    capsys.readouterr()
    assert main(["grade", str(starters), exercise.name, "--json"]) == 1
    (mark,) = json.loads(capsys.readouterr().out)["exercises"]
    assert not mark["right"] and "The smallest such case" in mark["finding"]


@each_exercise
def test_the_lesson_holds_and_its_solution_passes(exercise, solutions):
    skip_without_a_compiler(exercise)
    settings = {"PYTHONPATH": f"{ROOT}{os.pathsep}{solutions}", "MPLBACKEND": "agg", "CUDA_VISIBLE_DEVICES": ""}
    script = (
        LESSONS / f"{exercise.name}.py"
    ).read_text() + "\nimport matplotlib.pyplot as plt; print(plt.get_fignums())"
    command = [sys.executable, "-c", script]
    process = subprocess.run(command, cwd=solutions, env=os.environ | settings, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    assert " yet" not in process.stdout and "[1, 2" in process.stdout, process.stdout


def test_the_table_and_the_exit_status(solutions, tmp_path, capsys):
    skip_without_a_compiler(EXERCISES[11])
    assert main(["grade", str(solutions), "12"]) == 0
    assert "100.0%" in capsys.readouterr().out
    source = (solutions / "12_cuda_map.cu").read_text()
    for wrong, finding in (("x[i + 100000000]", "ended the process with SIGSEGV"), ("x[i", "12_cuda_map.cu:8")):
        (tmp_path / "12_cuda_map.cu").write_text(source.replace("x[i]", wrong))
        assert main(["grade", str(tmp_path), "12", "13"]) == 1
        text = capsys.readouterr().out
        assert finding in text and "13_cuda_convolution.cu does not exist" in text
    assert main(["grade", str(tmp_path), "99"]) == main(["grade", str(tmp_path / "lost")]) == 1
