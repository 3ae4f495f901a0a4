"""`minirt bench` times a model. `minirt demo` times a small CNN, as it reads digits that it was not trained on."""

import statistics
import time
from argparse import Namespace
from collections.abc import Callable

import numpy as np

import minirt
from minirt.cli import digits
from minirt.cli.loading import example_feeds, load_model
from minirt.reports import json_text
from minirt.reports.nodes import setting

SECONDS = 1.0
DEMO_SECONDS = 0.1
FEWEST_LAPS = 3  # for a median to mean something
SHADES = " ░▒▓█"
ASCII_SHADES = " .+*#"


def laps(call: Callable[[], object], seconds: float) -> list[float]:
    """Repeat a call for about this long, and return how long each one took."""
    times: list[float] = []
    end = time.perf_counter() + seconds
    while len(times) < FEWEST_LAPS or time.perf_counter() < end:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return times


def duration(seconds: float) -> str:
    return f"{1e6 * seconds:.1f} us" if seconds < 1e-3 else f"{1e3 * seconds:,.2f} ms"


def bench_command(arguments: Namespace) -> None:
    start = time.perf_counter()
    model = load_model(arguments)
    loading = time.perf_counter() - start
    # Any cast or copy that the arrays need happens here, once, and is not timed.
    feeds = model._dense(example_feeds(model, arguments.input, arguments.shape))
    start = time.perf_counter()
    model.run(feeds)
    first_run = time.perf_counter() - start
    times = laps(lambda: model.run(feeds), SECONDS)

    figures = {"load": loading, "first run": first_run, "median": statistics.median(times), "fastest": min(times)}
    profile = model.profile(feeds) if arguments.profile else None
    if arguments.json:
        facts = {f"{label.replace(' ', '_')}_seconds": seconds for label, seconds in figures.items()}
        print(json_text({"runs": len(times), **facts, "profile": profile and profile.to_dict()}))
        return
    print(f"{len(times):,} runs {setting(model._settings, feeds)}")
    for label, seconds in figures.items():
        print(f"{label:10}{duration(seconds):>12}")
    if profile:
        print(f"\n{profile}")


def demo_command(arguments: Namespace) -> None:
    from rich.columns import Columns
    from rich.console import Console

    model = minirt.load(digits.MODEL)
    images, labels = digits.held_out_samples()
    probabilities = model(images)
    right = int((probabilities.argmax(axis=1) == labels).sum())
    for_all = statistics.median(laps(lambda: model(images), DEMO_SECONDS))
    for_one = statistics.median(laps(lambda: model(images[:1]), DEMO_SECONDS))

    console = Console(highlight=False)
    shades = ASCII_SHADES if console.options.ascii_only else SHADES
    _, first_of_each = np.unique(labels, return_index=True)
    cards = [card(images[i, 0], probabilities[i], labels[i], shades) for i in first_of_each]
    with console.capture() as drawing:  # rich has its own way with a closed pipe, so `print` does the writing
        console.print(Columns(cards, padding=0))
    print(drawing.get(), end="")
    print(f"Accuracy: {right} of {len(labels)} held-out digits ({right / len(labels):.1%})")
    print(f"Time: {duration(for_one)} for one digit, {duration(for_all)} for all {len(labels)}")
    print("Data: Optical Recognition of Handwritten Digits, by E. Alpaydin and C. Kaynak (CC BY 4.0)")
    print(f"Next: minirt info {digits.MODEL}")


def card(image: np.ndarray, probabilities: np.ndarray, label: int, shades: str) -> str:
    """A digit over the model's reading of it. A pixel is two characters wide, which makes it about square."""
    levels = np.rint(image * (len(shades) - 1)).astype(int)
    picture = "".join("".join(2 * shades[level] for level in row) + "\n" for row in levels)
    reading = probabilities.argmax()
    caption = f"{reading} ({probabilities[reading]:.0%})" if reading == label else f"{reading}, but is {label}"
    colour = "green" if reading == label else "red"
    return f"{picture}[{colour}]{caption.center(2 * image.shape[1])}[/]\n"
