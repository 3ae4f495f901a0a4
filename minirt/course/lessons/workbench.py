"""What the notebooks share: marking an exercise, timing it, and drawing."""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.colors import ListedColormap

import minirt
from minirt.backends.cpu import native
from minirt.core.system import usable_cores
from minirt.course import marking
from minirt.course.exercises import EXERCISES
from minirt.testing.given import case_of

HERE = Path(__file__).parent
# A cell of `grids` holds an index into these: unused, three kinds of use, and a mistake.
COLOURS = ("#f0f0f0", "#9ecae1", "#3182bd", "#fdae6b", "#de2d26")
RUNGS = {1: "loops", 3: "register tile", 4: "packing", 5: "implicit GEMM", 7: "Winograd"}
ABOVE_THE_PEAK = (
    "A share can pass 100%. The peak is the speed of one of minirt's own kernels a moment earlier, on a machine that "
    "may have been busier. And FLOPs are counted as the direct way needs them, which Winograd undercuts."
)

LANES = native.lanes()
REGISTERS = 32 if native.instruction_set.startswith(("avx512", "neon")) else 16
CACHES = {"L1": native.CACHES.l1, "L2": native.CACHES.l2}
CORES = usable_cores()


def record_of(exercise: int) -> Path:
    return HERE / ".marks" / f"{exercise}.json"


def latest_mark(exercise: int) -> dict[str, Any] | None:
    """If the exercise was right, and its file has not changed since."""
    try:
        result = json.loads(record_of(exercise).read_bytes())
    except (OSError, ValueError):
        return None
    return result if result["right"] and result["source"] == source_of(exercise) else None


def source_of(exercise: int) -> str:
    return (HERE / EXERCISES[exercise].file).read_text(encoding="utf-8", errors="replace")


def mark(exercise: int) -> None:
    """By `minirt grade`, in a process of its own, so that a kernel that crashes leaves the notebook alive."""
    command = [sys.executable, "-m", "minirt", "grade", "--json", str(HERE), str(exercise)]
    process = subprocess.run(command, capture_output=True, text=True)
    if not process.stdout:
        raise RuntimeError(process.stderr)
    (result,) = json.loads(process.stdout)["exercises"]
    record_of(exercise).parent.mkdir(exist_ok=True)
    record_of(exercise).write_text(json.dumps(result | {"source": source_of(exercise)}))
    print(*verdict_lines(result) if result["right"] else [f"Not yet: {result['finding']}"], sep="\n")
    for picture in result.get("pictures", []):
        panels = picture["panels"]
        labels = {title: np.array(panel["labels"]) for title, panel in panels.items() if "labels" in panel}
        if panels:
            grids({title: np.array(panel["cells"]) for title, panel in panels.items()}, labels, picture["caption"])


def verdict_lines(result: dict[str, Any]) -> list[str]:
    shares = result["share"], result["built_in_share"]
    lines = [f"Right. Yours reaches {shares[0]:.1%} of the {result['measure']}, and minirt's own {shares[1]:.1%}."]
    lines += [f"{round(count, 3):10g}  {meaning}" for meaning, count in result.get("counts", {}).items()]
    if "seconds_to_beat" in result:
        outcome = "You beat it!" if result["seconds"] < result["seconds_to_beat"] else "Keep going."
        yours, rival = 1e3 * result["seconds"], 1e3 * result["seconds_to_beat"]
        lines.append(f"Yours takes {yours:.2f} ms, and the time to beat is {rival:.2f} ms. {outcome}")
    return lines + [ABOVE_THE_PEAK] * (max(shares) > 1 and result["measure"].startswith("peak"))


def ladder() -> None:
    """Your kernels on one layer, as they were last marked. All are set against the highest peak of those markings."""
    results = {f"{number}. {name}": latest_mark(number) for number, name in RUNGS.items()}
    least = min((result["seconds"] * result["share"] for result in results.values() if result), default=0)
    shares = {name: 100 * least / result["seconds"] if result else 0 for name, result in results.items()}
    labels = [f"{share:.{int(share < 10)}f}%" if share else "not marked right so far" for share in shares.values()]
    bars(shares, "Your kernels on one layer of a ResNet, as a share of the peak", labels)


def gflops(exercise: int, variants: Mapping[str, Mapping[str, int]]) -> dict[str, float]:
    """Times a copy of your file for each variant: other values for its constants, or for `threads`. They take turns."""
    if not latest_mark(exercise):
        print("This needs the exercise to be marked right first.")
        return {}
    chosen = EXERCISES[exercise]
    cases = [case_of(layer()) for layer in chosen.layers]
    timers = []
    for index, settings in enumerate(variants.values()):
        text = source_of(exercise)
        for name, value in settings.items():
            text = re.sub(rf"(?m)^(\s+{name} = )\d+", rf"\g<1>{value}", text)
        with tempfile.TemporaryDirectory() as folder:
            for shared in HERE.glob("*.pxi"):
                shutil.copy(shared, folder)
            (copy := Path(folder, chosen.file)).write_text(text, encoding="utf-8")
            module = minirt.build(HERE / chosen.file if text == source_of(exercise) else copy)
        marking.register(chosen, module, f"variant{index}")
        timers.append(marking.all_layers(cases, f"variant{index}", "cpu", settings.get("threads", 1)))
    flops = sum(case.node.op.flops(case.node.inputs, case.node.y) for case in cases)
    return {name: flops / seconds / 1e9 for name, seconds in zip(variants, marking.least_seconds(timers), strict=True)}


def run_apart(code: str) -> None:
    """In another Python, which may crash. Prints the end of what that one printed."""
    command = [sys.executable, "-u", "-X", "faulthandler", "-c", code]
    settings = os.environ | {"PYTHONPATH": str(Path(minirt.__file__).parents[1])}
    process = subprocess.run(command, cwd=HERE, env=settings, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    lines = [line for line in process.stdout.decode().splitlines() if line and not line.startswith("Extension")]
    print(*lines[-8:], sep="\n")


def bars(values: Mapping[str, float], title: str, labels: Sequence[str] = ()) -> None:
    if not values:
        return
    _, axes = plt.subplots(figsize=(7, 0.8 + 0.4 * len(values)), layout="constrained")
    drawn = axes.barh(list(values), list(values.values()), color=COLOURS[2])
    numbers = [f"{value:,.0f}" if value >= 100 else f"{value:.3g}" for value in values.values()]
    axes.bar_label(drawn, labels or numbers, padding=3)
    axes.set_xlim(0, 1.15 * max(values.values()) or 1)
    axes.set(title=title, xticks=[])
    axes.invert_yaxis()
    axes.spines[["top", "right", "bottom"]].set_visible(False)
    plt.show()


def grids(panels: Mapping[str, np.ndarray], labels: Mapping[str, np.ndarray] | None = None, caption: str = "") -> None:
    """Matrices side by side, by their titles. `labels` has a text for each cell of some of them."""
    widths = [max(cells.shape[1], len(title) / 3) for title, cells in panels.items()]
    height = max(len(cells) for cells in panels.values())
    unit = min(0.45, 10 / sum(widths), 5 / height)
    size = max(unit * sum(widths) + 0.4 * len(panels), len(caption) / 13), unit * height + 0.65 + 0.3 * bool(caption)
    figure, row = plt.subplots(1, len(panels), figsize=size, width_ratios=widths, squeeze=False, layout="constrained")
    edges = "white" if unit > 0.1 else "none"
    if caption:
        figure.supxlabel(caption, fontsize=10)
    for axes, width, (title, cells) in zip(row[0], widths, panels.items(), strict=True):
        axes.pcolormesh(cells, cmap=ListedColormap(COLOURS), vmin=0, vmax=4, edgecolors=edges, linewidth=3 * unit)
        spare = (width - cells.shape[1]) / 2
        axes.set(aspect="equal", xlim=(-spare, width - spare), ylim=(len(cells), 0))
        axes.set_title(title, fontsize=10)
        axes.axis("off")
        for (i, j), text in np.ndenumerate((labels or {}).get(title, np.zeros((0, 0)))):
            colour = "white" if cells[i, j] in (2, 4) else "black"
            axes.text(j + 0.5, i + 0.5, text, ha="center", va="center", fontsize=8, color=colour)
    plt.show()


def marked(shape: tuple[int, ...], *regions: Any) -> np.ndarray:
    """A matrix for `grids`, in which each region has the next colour."""
    cells = np.zeros(shape, int)
    for colour, region in enumerate(regions, 1):
        cells[region] = colour
    return cells


def roofline(peak: float, bandwidth: float, intensities: Mapping[str, float]) -> None:
    """`peak` is in FLOP/s, `bandwidth` in bytes/s, and an intensity in FLOPs for each byte."""
    _, axes = plt.subplots(figsize=(7, 4), layout="constrained")
    x = np.geomspace(0.05, 400, 200)
    axes.loglog(x, np.minimum(peak, bandwidth * x) / 1e9, color=COLOURS[2])
    for name, intensity in intensities.items():
        place = intensity, min(peak, bandwidth * intensity) / 1e9
        axes.plot(*place, "o", color=COLOURS[4])
        axes.annotate(name, place, xytext=(4, -14), textcoords="offset points")
    axes.set(xlabel="FLOPs for each byte moved", ylabel="GFLOP/s, at best", title="This core's roofline, from memory")
    plt.show()


def photos(pictures: Mapping[str, np.ndarray]) -> None:
    """Grey ones, with pixels from -0.5 to 0.5."""
    _, row = plt.subplots(1, len(pictures), figsize=(3.3 * len(pictures), 3.7), layout="constrained")
    for axes, (title, picture) in zip(row, pictures.items(), strict=True):
        axes.imshow(picture, cmap="gray", vmin=-0.5, vmax=0.5)
        axes.set_title(title, fontsize=10)
        axes.axis("off")
    plt.show()
