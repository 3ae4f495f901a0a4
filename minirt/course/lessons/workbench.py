"""What the notebooks share: marking an exercise, and drawing."""

import json
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.colors import ListedColormap

HERE = Path(__file__).parent
# A cell of `grids` holds an index into these: unused, three kinds of use, and a mistake.
COLOURS = ("#f0f0f0", "#9ecae1", "#3182bd", "#fdae6b", "#de2d26")


def marks(*exercises: int) -> list[dict[str, Any]]:
    """From `minirt grade`, in a process of its own, so that a kernel that crashes leaves the notebook alive."""
    command = [sys.executable, "-m", "minirt", "grade", "--json", str(HERE), *map(str, exercises)]
    process = subprocess.run(command, capture_output=True, text=True)
    if not process.stdout:
        raise RuntimeError(process.stderr)
    return json.loads(process.stdout)["exercises"]


def mark(exercise: int) -> None:
    (result,) = marks(exercise)
    if not result["right"]:
        print(f"Not yet: {result['finding']}")
        return
    shares = {"yours": 100 * result["share"], "minirt's": 100 * result["built_in_share"]}
    bars(shares, f"Right. Percent of the {result['measure']}")


def bars(values: Mapping[str, float], title: str) -> None:
    _, axes = plt.subplots(figsize=(7, 0.8 + 0.45 * len(values)), layout="constrained")
    drawn = axes.barh(list(values), list(values.values()), color=COLOURS[2])
    axes.bar_label(drawn, [f"{value:,.0f}" if value >= 100 else f"{value:.3g}" for value in values.values()], padding=3)
    axes.set(title=title, xticks=[])
    axes.invert_yaxis()
    axes.margins(x=0.15)
    axes.spines[["top", "right", "bottom"]].set_visible(False)
    plt.show()


def grids(panels: Mapping[str, np.ndarray], labels: Mapping[str, np.ndarray] | None = None) -> None:
    """Matrices side by side, by their titles. `labels` has a text for each cell of some of them."""
    widths = [max(cells.shape[1], len(title) // 3) for title, cells in panels.items()]
    unit = min(0.4, 10 / sum(widths))
    size = unit * sum(widths) + 0.4 * len(panels), unit * max(len(cells) for cells in panels.values()) + 0.7
    _, row = plt.subplots(1, len(panels), figsize=size, width_ratios=widths, squeeze=False, layout="constrained")
    for axes, width, (title, cells) in zip(row[0], widths, panels.items(), strict=True):
        axes.pcolormesh(cells, cmap=ListedColormap(COLOURS), vmin=0, vmax=4, edgecolors="white", linewidth=1)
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


def arena(nodes: Sequence[str], tensors: Mapping[str, tuple[int, int, int, int]]) -> None:
    """Each tensor has its offset and its size in bytes, and the nodes that write it and last read it."""
    _, axes = plt.subplots(figsize=(8, 3.5), layout="constrained")
    for name, (offset, size, first, last) in tensors.items():
        axes.bar(first - 0.45, size / 1e3, last - first + 0.9, offset / 1e3, align="edge", color=COLOURS[1], ec="white")
        axes.text((first + last) / 2, (offset + size / 2) / 1e3, name, ha="center", va="center")
    axes.set_xticks(range(len(nodes)), nodes)
    axes.set(ylabel="place in the arena, kB", title="The arena over time")
    plt.show()
