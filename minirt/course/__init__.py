"""The course on fast kernels. `lessons/` holds its one source: notebooks as scripts, and each exercise's solution."""

import re
from pathlib import Path

from minirt.core.errors import UnsupportedError

LESSONS = Path(__file__).with_name("lessons")
DENOISER = Path(__file__).with_name("denoiser.onnx")  # from scripts/train_denoiser.py
SOLUTION = re.compile(r"(?ms)^( *)(#|//) BEGIN SOLUTION\n(.*?)^ *(?:#|//) END SOLUTION\n")


def as_starter(text: str) -> str:
    return SOLUTION.sub(
        lambda found: f"{found[1]}{'pass   ' * (found[2] == '#')}{found[2]} your code goes here\n", text
    )


def as_notebook(text: str) -> str:
    try:
        import jupytext
    except ImportError:
        raise UnsupportedError("the notebooks need more packages: pip install 'minirt[lessons]'") from None
    notebook = jupytext.reads(text, "py:percent")
    notebook.metadata = {"kernelspec": {"name": "python3", "display_name": "Python 3", "language": "python"}}
    for index, cell in enumerate(notebook.cells):
        cell.id = f"cell-{index}"  # or each writing would differ
    return jupytext.writes(notebook, "ipynb")


def primitives() -> str:
    """The public headers describe themselves."""
    page = "# The primitives\n"
    for header in ("simd", "step"):
        text = (LESSONS.parents[1] / "native" / f"{header}.pxd").read_text(encoding="utf-8")
        shown = text.split('"""')[1] if header == "simd" else text
        page += f"\n## minirt.native.{header}\n\n```text\n{shown.strip()}\n```\n"
    return page


def course_files(solutions: bool) -> dict[str, str]:
    """The text of each, by its name."""
    files = {"primitives.md": primitives()}
    for path in sorted(filter(Path.is_file, LESSONS.iterdir())):
        text = path.read_text(encoding="utf-8")
        if path.suffix == ".py" and path.name[0].isdigit():
            files[f"{path.stem}.ipynb"] = as_notebook(text)
        else:
            files[path.name] = SOLUTION.sub(r"\3", text) if solutions else as_starter(text)
    return files
