"""What loading and planning cost: new shapes, many plans, many threads, many models and many nodes.

Each scenario runs in a process of its own. Linux only, since it reads the process's memory from /proc.
"""

import argparse
import itertools
import multiprocessing
import statistics
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

import minirt
from benchmarks.engines import ENGINES
from benchmarks.models import write_model
from benchmarks.service import conv_model, resident_megabytes

NEW_SHAPES = 40
FREE_MODELS = ("mobilenet_v3_small.onnx", "mobilenet_v2.onnx", "squeezenet.onnx", "resnet18.onnx", "unet.onnx")


def with_free_axes(name: str, folder: Path, *axes: int) -> Path:
    model = onnx.load(write_model(name, folder))
    for axis in axes:
        model.graph.input[0].type.tensor_type.shape.dim[axis].dim_param = f"size{axis}"
    model.graph.output[0].type.tensor_type.ClearField("shape")
    del model.graph.value_info[:]
    onnx.save(model, folder / name)
    return folder / name


def seconds(work: Callable[..., object], *arguments: Any) -> float:
    start = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - start


def meter() -> Callable[[], str]:
    """Gives a function that says how much time and memory have gone since now."""
    start, before = time.perf_counter(), resident_megabytes()
    return lambda: f"{time.perf_counter() - start:.2f} s, {resident_megabytes() - before:.0f} MB"


def image(height: int, width: int, batch: int = 1) -> dict[str, np.ndarray]:
    return {"input": np.ones((batch, 3, height, width), np.float32)}


def shapes(folder: Path) -> Iterator[str]:
    sizes = np.random.default_rng(0).permutation(list(itertools.product(range(96, 481, 32), repeat=2)))
    for name in FREE_MODELS:
        path = with_free_axes(name, folder, 2, 3)
        ours, peers = (ENGINES[engine].open(path, 1, image(96, 96)) for engine in ("minirt", "onnxruntime"))
        # For each shape: our first run, our second, and the peer's first.
        laps = np.array(
            [
                [seconds(run, feeds) for run in (ours, ours, peers)]
                for feeds in itertools.starmap(image, sizes[: 1 + NEW_SHAPES])
            ]
        )[1:]
        first, _, peer = 1e3 * laps.mean(axis=0)
        extra = 1e6 * np.median(laps[:, 0] - laps[:, 1]) / len(onnx.load(path).graph.node)
        yield f"{name}: {first:.1f} ms, {first / peer:.2f} of onnxruntime's, {extra:.0f} us a node over a warm run"


def detections(folder: Path) -> Iterator[str]:
    nodes = [
        ("NonZero", "x"),
        ("Squeeze", "t0", "axes"),
        ("Gather", "x", "t1"),
        *((("Sigmoid", "Softmax")[i % 2], f"t{i}") for i in range(2, 52)),  # no two of which fuse
    ]
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [None]) for name in ("x", f"t{len(nodes) - 1}"))
    made = [helper.make_node(op, inputs, [f"t{index}"]) for index, (op, *inputs) in enumerate(nodes)]
    graph = helper.make_graph(made, "detections", [x], [y], [numpy_helper.from_array(np.array([0]), "axes")])
    model = minirt.load(helper.make_model(graph).SerializeToString())
    inputs = [(np.arange(100) < count).astype(np.float32) for count in range(10, 60)]
    extra = statistics.median(seconds(model, x) - seconds(model, x) for x in inputs)
    yield f"a new count of detections: {1e6 * extra / len(nodes):.0f} us a node over a warm run"


def cycle(folder: Path) -> Iterator[str]:
    model = minirt.load(with_free_axes("mobilenet_v3_small.onnx", folder, 3), threads=1)
    for count in (16, 17, 100):
        feeds = [image(224, 32 + index % count) for index in range(3 * count)]
        laps = [seconds(model.run, each) - seconds(model.run, each) for each in feeds][count:]
        yield f"cycling through {count} widths: {1e3 * statistics.median(laps):.2f} ms over a repeated one"


def plans(folder: Path) -> Iterator[str]:
    model, spent = minirt.load(with_free_axes("unet.onnx", folder, 2, 3)), meter()
    for index in range(16):
        model.explain({"input": np.zeros((1, 3, 2000, 2000 + 16 * index), np.float32)})
    yield f"16 plans of U-Net near 2000x2000: {spent()}"


def refusal(folder: Path) -> Iterator[str]:
    model, spent = minirt.load(with_free_axes("unet.onnx", folder, 2, 3)), meter()
    try:
        model.explain({"input": np.zeros((1, 3, 8000, 8000), np.float32)})
    except MemoryError:
        yield f"refusing U-Net at 8000x8000: {spent()}"
    else:
        yield "U-Net at 8000x8000 is within the limit"


def cold_threads(count: int, folder: Path) -> Iterator[str]:
    model, together = minirt.load(with_free_axes("resnet18.onnx", folder, 0)), threading.Barrier(count)
    feeds, spent = image(224, 224), meter()
    with ThreadPoolExecutor(count) as pool:
        list(pool.map(lambda _: (together.wait(), model.run(feeds)), range(count)))
    yield f"{count} thread(s) on a cold ResNet-18: {spent()}"


def fifty(engine: str, folder: Path) -> Iterator[str]:
    path, runs, feeds = write_model("mobilenet_v2.onnx", folder), [], image(224, 224)
    ENGINES[engine].open(path, 1, feeds)
    spent = meter()
    for _ in range(50):
        runs.append(ENGINES[engine].open(path, 1, feeds))
        runs[-1](feeds)
    yield f"50 MobileNetV2 in {engine}, each run once: {spent()}"


def nodes(folder: Path) -> Iterator[str]:
    yield f"loading a chain of 10,000 convolutions: {seconds(minirt.load, conv_model(10_000, size=4)):.1f} s"


SCENARIOS: dict[str, list[tuple[Any, ...]]] = {
    **{each.__name__: [(each,)] for each in (shapes, detections, cycle, plans, refusal, nodes)},
    "threads": [(cold_threads, 1), (cold_threads, 32)],
    "fifty": [(fifty, "minirt"), (fifty, "onnxruntime")],
}


def report(scenario: Callable[..., Iterator[str]], *arguments: Any) -> None:
    with tempfile.TemporaryDirectory() as folder:
        for line in scenario(*arguments, Path(folder)):
            print(line, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.planning", description=__doc__)
    parser.add_argument("scenarios", nargs="*", metavar="SCENARIO", default=list(SCENARIOS), help=", ".join(SCENARIOS))
    names = parser.parse_args().scenarios
    if unknown := set(names) - set(SCENARIOS):
        parser.error(f"there is no scenario {min(unknown)}")
    for name in names:
        for call in SCENARIOS[name]:
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                pool.submit(report, *call).result()


if __name__ == "__main__":
    main()
