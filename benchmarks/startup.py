"""The time and the peak memory from the start of a process to a model's first result, against onnxruntime."""

import argparse
import compileall
import statistics
import tempfile
from pathlib import Path

import minirt
from benchmarks.first_result import RUN_ONCE, first_result
from benchmarks.models import MODELS, write_model

USUAL_MODELS = ["mobilenet_v2.onnx", "mobilenet_v3_small.onnx", "resnet18.onnx"]


def compare(name: str, threads: int, round_count: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        path, shape = write_model(name, Path(folder)), MODELS[name].input_shape
        # One more round, which is dropped: it fills the file cache.
        rounds = [
            {engine: first_result(engine, path, shape, threads) for engine in RUN_ONCE} for _ in range(1 + round_count)
        ][1:]
    for engine in RUN_ONCE:
        seconds = statistics.median(results[engine].seconds for results in rounds)
        megabytes = statistics.median(results[engine].peak_megabytes for results in rounds)
        print(f"{name:26} {engine:12} {1e3 * seconds:7.0f} ms {megabytes:7.1f} MB")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.startup", description=__doc__)
    parser.add_argument("models", nargs="*", metavar="MODEL", default=USUAL_MODELS, help="of the generated ONNX models")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=11)
    arguments = parser.parse_args()
    compileall.compile_dir(Path(minirt.__file__).parent, quiet=2)  # as pip did for the peer
    for name in arguments.models:
        compare(name, arguments.threads, arguments.rounds)


if __name__ == "__main__":
    main()
