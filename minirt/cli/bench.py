"""`minirt bench`: how long a model takes to load and to run."""

import statistics
import time
from argparse import Namespace

from minirt.cli.inputs import example_feeds
from minirt.cli.loading import load_model
from minirt.cli.printing import print_json
from minirt.cli.timing import duration, laps
from minirt.reports.nodes import setting

SECONDS = 1.0


def main(arguments: Namespace) -> None:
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
        print_json({"runs": len(times), **facts, "profile": profile and profile.to_dict()})
        return
    print(f"{len(times):,} runs {setting(model._settings, feeds)}")
    for label, seconds in figures.items():
        print(f"{label:10}{duration(seconds):>12}")
    if profile:
        print(f"\n{profile}")
