"""Draw the results of `benchmarks.race --json` as an SVG bar chart: a bar for each model in float32, fast and int8."""

import argparse
import json
import math
import statistics
from collections import defaultdict
from html import escape
from pathlib import Path
from typing import Any

# The background is transparent, and an image cannot know the theme of its page. These mid tones suit white and black.
TEXT = "#737d88"
COLOURS = {"float32": "#2f81f7", "fast": "#c9701c", "int8": "#2da44e"}

WIDTH, TOP, BAR, GAP = 720, 84, 11, 8
PLOT_LEFT, PLOT_WIDTH = 170, 480


def text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" {style}>{escape(words)}</text>'


def ratios_by_model(reports: list[dict[str, Any]]) -> dict[str, dict[str, float]]:
    models: dict[str, dict[str, float]] = defaultdict(dict)
    for report in reports:
        for model in (model for model in report["models"] if model["ratio"]):
            name = model["model"].removesuffix(".onnx")
            kind = "int8" if name.endswith("_int8") else "fast" if report["fast"] else "float32"
            models[name.removesuffix("_int8")].setdefault(kind, model["ratio"])
    return dict(sorted(models.items(), key=lambda pair: -pair[1].get("float32", 0)))


def draw(reports: list[dict[str, Any]]) -> str:
    models = ratios_by_model(reports)
    unit = PLOT_WIDTH / max(1, math.ceil(2 * max(max(bars.values()) for bars in models.values())) / 2)
    title = "Speed of minirt as a multiple of the fastest peer's"
    setting = f"{reports[0]['threads']} thread(s) on {reports[0]['processor']}"
    parts = [
        f"<title>{escape(title)}</title>",
        text(0, 18, title, 'font-size="16" font-weight="bold"'),
        text(0, 40, f"{setting}. For float32 the peers are forced to float32; for int8 they get the same file."),
    ]
    for place, (kind, colour) in enumerate(COLOURS.items()):
        if ratios := [bars[kind] for bars in models.values() if kind in bars]:
            legend = f"{kind}: {statistics.geometric_mean(ratios):.2f}x in the mean"
            parts.append(text(place * WIDTH / len(COLOURS), 62, legend, f'fill="{colour}" font-weight="bold"'))
    top = TOP
    for name, bars in models.items():
        parts.append(text(PLOT_LEFT - 8, top + BAR * len(bars) / 2 + 4, name, 'text-anchor="end"'))
        for kind in filter(bars.__contains__, COLOURS):
            size = f'width="{bars[kind] * unit:.1f}" height="{BAR - 1}"'
            parts.append(f'<rect x="{PLOT_LEFT}" y="{top}" {size} fill="{COLOURS[kind]}"/>')
            parts.append(text(PLOT_LEFT + bars[kind] * unit + 4, top + BAR - 2, f"{bars[kind]:.2f}", 'font-size="10"'))
            top += BAR
        top += GAP
    parity = PLOT_LEFT + unit
    parts.append(f'<path d="M{parity:.1f} {TOP - 6}V{top}" stroke="{TEXT}" stroke-width="1.5" stroke-dasharray="4"/>')
    parts.append(text(parity, top + 16, "the fastest peer", 'text-anchor="middle"'))

    size = f'width="{WIDTH}" height="{top + 24}" viewBox="0 0 {WIDTH} {top + 24}"'
    font = f'font-family="Helvetica, Arial, sans-serif" font-size="13" fill="{TEXT}"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" role="img" {size} {font}>', *parts, "</svg>\n"])


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.chart", description=__doc__)
    parser.add_argument(
        "results", type=Path, nargs="+", help="the JSON files to read, of races with and without --fast"
    )
    parser.add_argument("chart", type=Path, help="the SVG file to write")
    arguments = parser.parse_args()
    arguments.chart.write_text(draw([json.loads(path.read_bytes()) for path in arguments.results]), encoding="utf-8")


if __name__ == "__main__":
    main()
