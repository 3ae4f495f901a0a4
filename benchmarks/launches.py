"""Count the launches of one run on a GPU at batch 1, where they set the pace. Without a card, use `minirt emulate`."""

import argparse
import sys
import tempfile
from collections import Counter
from pathlib import Path

import minirt
from benchmarks.models import MODELS, write_model

GOALS = {"mobilenet_v2.onnx": 56, "shufflenet_v2.onnx": 65, "efficientnet_b0.onnx": 100}  # at most


def launches(path: Path, precision: str) -> Counter[str]:
    """By the kernel's template."""
    model = minirt.load(path, device="cuda", precision=precision)
    walk = model._runner.walk(model._example(None))
    steps = (step for owner, section, inputs in walk for step in owner.plan(section, inputs).steps)
    return Counter(getattr(step.function, "name", "python_").rpartition("_")[0] for step in steps)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(GOALS), help="generated models by name, or files")
    parser.add_argument("--precision", default="float32")
    arguments, missed = parser.parse_args(), False
    with tempfile.TemporaryDirectory() as folder:
        for name in arguments.models:
            counts = launches(write_model(name, Path(folder)) if name in MODELS else Path(name), arguments.precision)
            kinds = ", ".join(f"{count} {kind}" for kind, count in counts.most_common())
            print(f"{name:28}{counts.total():4} (goal {GOALS.get(name, 'none')}): {kinds}", flush=True)
            missed |= counts.total() > GOALS.get(name, counts.total())
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
