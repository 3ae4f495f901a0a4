"""Race minirt against PyTorch with cuDNN on a GPU, eager and with CUDA Graphs, at each batch size and precision.

At batch 1 a run goes from a NumPy array to a NumPy array. A larger batch stays on the GPU, or its copies would be all
that is timed. "fast" meets PyTorch with TF32 on, and "float16" meets it in half precision with channels last.

A ratio is PyTorch's time over minirt's, so above 1 minirt is faster. A wrong result is a failure. Under
`minirt emulate` PyTorch runs on the CPU: that tries this program and the results, and the times mean nothing.
"""

import argparse
import itertools
import json
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import torch

import minirt
from benchmarks.models import MODELS, write_model
from benchmarks.rounds import ROUNDS, TURN_SECONDS, paired_ratio
from benchmarks.torch_graphs import as_function
from minirt.core.system import thread_count
from minirt.emulator.rig import is_running as is_emulated

USUAL_MODELS = list(MODELS)[:7]  # the well-known architectures
PEERS = ("eager", "graph")
# By batch and precision, for the geometric mean of the ratios. These are raced first.
GOALS = {(1, "float32"): {"eager": 3.0, "graph": 1.5}, (32, "float16"): {"graph": 1.0}}
# Of the expected output, both as root mean squares: what any engine may be off by, and what none may. Some models
# magnify rounding, so between the two minirt may be twice as far off as PyTorch is.
TOLERANCES = {"float32": (1e-3, 1e-3), "fast": (2e-2, 0.15), "float16": (2e-2, 0.15)}
WARM_UP_RUNS = 3  # cuDNN tries its algorithms in the first

Forward = Callable[[torch.Tensor], torch.Tensor]
Run = Callable[[Any], Any]


def graphed(forward: Forward, example: torch.Tensor) -> Forward:
    """It always reads `example`."""
    if not example.is_cuda:
        return forward
    graph, side_stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(side_stream):
        for _ in range(WARM_UP_RUNS):
            forward(example)
    torch.cuda.synchronize()
    with torch.cuda.graph(graph):
        y = forward(example)
    return lambda x: graph.replay() or y


def torch_engines(path: Path, x: torch.Tensor, precision: str) -> dict[str, Run]:
    """An array goes through pinned memory both ways, as in minirt."""
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = precision == "fast"
    is_half = precision == "float16"
    order = torch.channels_last if is_half and x.ndim == 4 else torch.contiguous_format
    resident = x.to(torch.float16 if is_half else torch.float32, memory_format=order, copy=True)
    forward = as_function(path, resident)
    pinned_x, pinned_y = (torch.empty(shape, pin_memory=x.is_cuda) for shape in (x.shape, forward(resident).shape))

    def run(forward: Forward, x: Any) -> Any:
        if isinstance(x, np.ndarray):
            np.copyto(pinned_x.numpy(), x)
            return pinned_y.copy_(forward(resident.copy_(pinned_x, non_blocking=True))).numpy().copy()
        y = forward(resident.copy_(x)).float()
        if y.is_cuda:
            torch.cuda.synchronize()
        return y

    replay = graphed(forward, resident)
    return {"eager": lambda x: run(forward, x), "graph": lambda x: run(replay, x)}


def minirt_engine(model: minirt.Model) -> Run:
    def run(x: Any) -> Any:
        y = model(x)
        if isinstance(y, minirt.Tensor):
            y._array.wait()  # type: ignore[union-attr]
        return y

    return run


def take_turn(run: Run, x: Any) -> float:
    laps: list[float] = []
    while len(laps) < 2 or sum(laps) < TURN_SECONDS:
        start = time.perf_counter()
        run(x)
        laps.append(time.perf_counter() - start)
    return statistics.median(laps)


def race(path: Path, model: minirt.Model, precision: str, rounds: int) -> dict[str, Any]:
    x = np.random.default_rng(0).random([size or 1 for size in model.inputs[0].shape or ()], np.float32)
    place = "cpu" if is_emulated() else "cuda"

    def feed(engine: str, x: np.ndarray) -> Any:
        if len(x) == 1:
            return x
        return minirt.Tensor(x, device="cuda") if engine == "minirt" else torch.from_numpy(x).to(place)

    expected = as_function(path, torch.from_numpy(x))(torch.from_numpy(x)).numpy()  # on the CPU
    engines = {"minirt": minirt_engine(model), **torch_engines(path, torch.from_numpy(x).to(place), precision)}
    feeds, errors = {name: feed(name, x) for name in engines}, {}
    for name, run in engines.items():
        run(feed(name, np.flip(x).copy()))  # so that a result left over from an earlier run is a wrong one
        y = run(feeds[name])
        y = np.asarray(y.cpu() if isinstance(y, torch.Tensor) else y)
        errors[name] = float(np.linalg.norm(y - expected) / np.linalg.norm(expected))
    turns = [{name: take_turn(run, feeds[name]) for name, run in engines.items()} for _ in range(rounds)]
    times = {name: [turn[name] for turn in turns] for name in engines}
    least, most = TOLERANCES[precision]
    allowed = min(most, max(least, 2 * errors["eager"]))
    return {
        "model": path.name,
        "batch": len(x),
        "precision": precision,
        "seconds": {name: statistics.median(laps) for name, laps in times.items()},
        "ratios": {name: paired_ratio(times[name], times["minirt"]) for name in PEERS},
        "errors": errors,
        "wrong": [name for name, error in errors.items() if not error <= allowed],  # NaN too
    }


def file_of(model: str, batch: int, size: int | None, folder: Path) -> Path:
    if model not in MODELS:
        return Path(model)
    _, channels, *extent = MODELS[model].input_shape
    return write_model(model, folder / str(batch), (batch, channels, *(size or length for length in extent)))


def meets_goals(results: list[dict[str, Any]], goals: dict[str, float]) -> bool:
    means = {peer: statistics.geometric_mean(result["ratios"][peer] for result in results) for peer in PEERS}
    for peer, mean in means.items():
        print(
            f"geometric mean against {peer}: {mean:.2f}"
            + (f", where the goal is {goals[peer]}" if peer in goals else "")
        )
    return all(means[peer] >= goal for peer, goal in goals.items())


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=USUAL_MODELS, help="generated models by name, or .onnx files")
    parser.add_argument("--batches", type=int, nargs="+", default=[1, 32], help="a file runs in its own shape")
    parser.add_argument("--precisions", nargs="+", choices=list(TOLERANCES), default=list(TOLERANCES))
    parser.add_argument("--size", type=int, help="another height and width for the generated models")
    parser.add_argument("--rounds", type=int, default=ROUNDS)
    parser.add_argument("--json", type=Path, help="also write the results here, as they come")
    arguments = parser.parse_args()
    if not is_emulated() and not torch.cuda.is_available():
        parser.error("PyTorch sees no GPU")
    return arguments


def main() -> int:
    arguments, results, passed = parse_arguments(), list[dict[str, Any]](), True
    torch.backends.cudnn.benchmark = True
    card = (
        "the emulator" if is_emulated() else f"{torch.cuda.get_device_name()}, cuDNN {torch.backends.cudnn.version()}"
    )
    print(setting := f"{card}, PyTorch {torch.__version__}", flush=True)
    settings = sorted(itertools.product(arguments.batches, arguments.precisions), key=lambda each: each not in GOALS)
    with tempfile.TemporaryDirectory() as folder, torch.inference_mode():
        paths = {
            n: [file_of(model, n, arguments.size, Path(folder)) for model in arguments.models]
            for n in arguments.batches
        }
        for batch, precision in settings:
            with ThreadPoolExecutor(thread_count(None)) as pool:  # nvcc is slow, and done before anything is timed
                loads = [pool.submit(minirt.load, path, device="cuda", precision=precision) for path in paths[batch]]
            print(f"\n{f'ms at batch {batch}, {precision}':32}{'minirt':>9}{'eager':>9}{'graph':>9}   ratios")
            for path, load in zip(paths[batch], loads, strict=True):
                results.append(result := race(path, load.result(), precision, arguments.rounds))
                cells = [1e3 * seconds for seconds in result["seconds"].values()] + [*result["ratios"].values()]
                findings = "".join(f"  {name} is WRONG by {result['errors'][name]:.3g}" for name in result["wrong"])
                print(f"{path.name:32}" + "".join(f"{cell:9.3f}" for cell in cells) + findings, flush=True)
                if arguments.json:
                    arguments.json.write_text(json.dumps({"setting": setting, "results": results}, indent=1))
            passed &= meets_goals(results[-len(loads) :], GOALS.get((batch, precision), {})) or is_emulated()
    return int(not passed or any(result["wrong"] for result in results))


if __name__ == "__main__":
    sys.exit(main())
