"""Race minirt against onnxruntime, OpenVINO and LiteRT on the same files, from NumPy arrays to NumPy arrays.

A ratio is the fastest peer's time over minirt's, so above 1 minirt is faster. A wrong result is a failure.
"""

import argparse
import contextlib
import importlib.metadata
import json
import platform
import statistics
import sys
import tempfile
from pathlib import Path
from typing import Any

import minirt
from benchmarks.engines import ENGINES, PEERS
from benchmarks.rounds import ROUNDS, Contestant, EngineError, interleave, paired_ratio


def race(model: str, peers: list[str], threads: int, rounds: int, fast: bool) -> dict[str, Any]:
    """`model` is a generated model's name, or a path with an optional @SHAPE."""
    # Each child imports this file anew, and must not get the peers that these bring in.
    from benchmarks.cases import make_case
    from benchmarks.models import MODELS, write_model

    file, _, sizes = model.partition("@")
    with contextlib.ExitStack() as stack:
        path = Path(file)
        if file in MODELS and not path.exists():
            path = write_model(file, Path(stack.enter_context(tempfile.TemporaryDirectory())))
        case = make_case(path, tuple(map(int, sizes.split("x"))) if sizes else None)
        contestants, failures = {}, {}
        for engine in (name for name in ("minirt", *peers) if path.suffix in ENGINES[name].suffixes):
            try:
                contestant = stack.enter_context(Contestant(engine, path, threads, case.feeds, fast))
                if engine == "minirt" and (fault := case.disagreement(contestant.results, fast)):
                    raise EngineError(fault)
                contestants[engine] = contestant
            except EngineError as error:
                failures[engine] = str(error)
        times = dict(zip(contestants, interleave(list(contestants.values()), rounds), strict=True))

    ratios = {peer: paired_ratio(times[peer], times["minirt"]) for peer in peers if {peer, "minirt"} <= times.keys()}
    return {
        "model": Path(model).name,
        "seconds": {engine: statistics.median(laps) for engine, laps in times.items()},
        "best_peer": min(ratios, key=ratios.__getitem__, default=None),
        "ratio": min(ratios.values(), default=None),
        "failures": failures,
    }


def print_row(result: dict[str, Any], engines: list[str]) -> None:
    seconds = result["seconds"]
    cells = "".join(f"{1e3 * seconds[name]:13.3f}" if name in seconds else f"{'-':>13}" for name in engines)
    print(f"{result['model']:40}{cells}" + (f"{result['ratio']:8.2f}" if result["ratio"] else ""), flush=True)
    for engine, failure in result["failures"].items():
        print(f"  {engine} fails: {failure[:200]}", flush=True)


def processor_name() -> str:
    with contextlib.suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()


def versions(peers: list[str]) -> dict[str, str]:
    return {"minirt": minirt.__version__} | {peer: importlib.metadata.version(ENGINES[peer].module) for peer in peers}


def main() -> int:
    from benchmarks.models import MODELS

    parser = argparse.ArgumentParser(prog="python -m benchmarks.race", description=__doc__)
    parser.add_argument(
        "models",
        nargs="*",
        metavar="MODEL",
        default=list(MODELS),
        help="a file, FILE@1x3x640x640 if it has free sizes, or a generated model's name (default: all of those)",
    )
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=ROUNDS)
    parser.add_argument("--peer", action="append", choices=PEERS, help="race only this peer; may be repeated")
    parser.add_argument("--fast", action="store_true", help="let minirt and OpenVINO give up some precision")
    parser.add_argument("--json", type=Path, help="also write the results to this file")
    arguments = parser.parse_args()
    peers = arguments.peer or PEERS
    if missing := [peer for peer in peers if not ENGINES[peer].installed]:
        parser.error(f"not installed: {', '.join(missing)}; `make bench` installs the peers, and --peer picks some")
    for model in arguments.models:
        if model not in MODELS and not Path(model.partition("@")[0]).is_file():
            parser.error(f"{model} is neither a file nor one of {', '.join(MODELS)}")

    engines, results = ["minirt", *peers], []
    print(f"{'ms per run':40}{''.join(f'{name:>13}' for name in engines)}{'ratio':>8}", flush=True)
    for model in arguments.models:
        results.append(race(model, peers, arguments.threads, arguments.rounds, arguments.fast))
        print_row(results[-1], engines)

    ratios = [result["ratio"] for result in results if result["ratio"]]
    if not ratios:
        return 1
    mean, worst = statistics.geometric_mean(ratios), min(ratios)
    counted = f"{len(ratios)} of {len(results)} models at {arguments.threads} thread(s)"
    print(f"{counted}: geometric mean {mean:.2f}, worst {worst:.2f}")
    if arguments.json:
        setting = {"processor": processor_name(), "threads": arguments.threads, "versions": versions(peers)}
        report = setting | {"fast": arguments.fast, "geometric_mean": mean, "worst": worst, "models": results}
        arguments.json.write_text(json.dumps(report, indent=2) + "\n")
    return int(len(ratios) < len(results))


if __name__ == "__main__":
    sys.exit(main())
