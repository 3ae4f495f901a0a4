import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import minirt
from minirt.cli import digits
from minirt.cli.arguments import ARGUMENTS, COMMANDS
from tests.systems import HAS_COMPILER

ROOT = Path(__file__).parent.parent
README = ROOT / "README.md"
PAGES = [README, *sorted(ROOT.glob("docs/*.md"))]
NEEDS_GPU = re.compile(r'"cuda|--device cuda')


def blocks(page):
    return re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)


def test_the_ops_page_is_current():
    # In a process of its own, where no other test has registered a kernel.
    check = "from scripts.ops_page import PAGE, page; assert PAGE.read_text(encoding='utf-8') == page()"
    process = subprocess.run([sys.executable, "-c", check], cwd=ROOT, capture_output=True, text=True)
    assert process.returncode == 0, f"docs/ops.md is out of date: run `make docs`\n{process.stderr}"


@pytest.fixture
def folder(tmp_path):
    """What snippets may take for granted: the demo's model, here and as in a clone, and inputs for it."""
    (tmp_path / "minirt/cli/digits").mkdir(parents=True)
    for name in ("model.onnx", "samples.npz"):
        shutil.copy(digits.MODEL.with_name(name), tmp_path / "minirt/cli/digits")
    shutil.copy(digits.MODEL, tmp_path / "model.onnx")
    images, _ = digits.held_out_samples()
    np.save(tmp_path / "x.npy", images)
    (tmp_path / "labels.txt").write_text("\n".join("0123456789"))
    (tmp_path / "photos").mkdir()
    Image.fromarray(np.uint8(255 * images[0, 0])).save(tmp_path / "photos/digit.png")
    return tmp_path


def has_gpu():
    try:
        minirt.Tensor([0.0], device="cuda")
    except minirt.MinirtError:
        return False
    return True


def snippet_runs():
    for page in PAGES:
        kinds = {bool(NEEDS_GPU.search(text)) for language, text in blocks(page) if language in ("python", "sh")}
        yield from (pytest.param(page, gpu, id=page.name + "-gpu" * gpu) for gpu in sorted(kinds))


@pytest.mark.parametrize("page, gpu", list(snippet_runs()))
def test_snippets_run(page, gpu, folder):
    """A page is one script, in a process of its own: its Python blocks, and the `minirt` lines of its shell blocks.

    A block in any language whose first line is a comment with only a file's name is saved as that file instead.
    """
    if gpu and not has_gpu():
        pytest.skip("needs a GPU")
    if not HAS_COMPILER and any(language in ("c", "cython") for language, _ in blocks(page)):
        pytest.skip("there is no C compiler")
    script = ["import minirt.cli.bench", "minirt.cli.bench.SECONDS = 0", "del minirt"]
    for language, text in blocks(page):
        if name := re.match(r"(?:#|//) ([\w-]+\.\w+)\n", text):
            (folder / name[1]).write_text(text, encoding="utf-8")
        elif language == "python" and (gpu or not NEEDS_GPU.search(text)):
            script.append(text)
        elif language == "sh":
            lines = [line for line in text.splitlines() if line.startswith("minirt ")]
            commands = [shlex.split(line, comments=True)[1:] for line in lines if gpu or not NEEDS_GPU.search(line)]
            script += [f"assert __import__('minirt.cli').cli.main({command}) == 0" for command in commands]
    (folder / "page.py").write_text("\n".join(script), encoding="utf-8")
    environment = os.environ | {"PYTHONPATH": str(ROOT), "XDG_CACHE_HOME": str(folder / "cache")}
    process = subprocess.run([sys.executable, "page.py"], cwd=folder, env=environment, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr


def test_the_api_page_has_every_eager_op():
    page = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
    assert [name for name in minirt.ops.__all__ if f"`{name}`" not in page] == []


def test_the_cli_page_has_every_command_and_flag():
    page = (ROOT / "docs" / "cli.md").read_text(encoding="utf-8")
    flags = {flag for spellings in ARGUMENTS for flag in spellings.split() if flag.startswith("--")}
    assert set(re.findall(r"(?<!-)--[a-z][a-z-]*", page)) == flags | {"--version", "--help"}
    assert set(re.findall(r"^\| `minirt ([a-z]+)", page, re.MULTILINE)) == set(COMMANDS)


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_readme_lists_every_page():
    readme = README.read_text(encoding="utf-8")
    assert [page.name for page in ROOT.glob("docs/*.md") if f"(docs/{page.name})" not in readme] == []
