"""Whole models on an emulated CPU, against their results on this one. scripts/emulate.sh calls both halves.

python -m tests._kernels.emulation.models record FOLDER MODEL...
python -m tests._kernels.emulation.models check FOLDER INSTRUCTION_SET
"""

import pickle
import sys
from pathlib import Path

import numpy as np

import minirt
from minirt.backends.cpu import native
from tests.instruction_sets import use

FLOAT_TOLERANCE = 1e-3  # of the largest output
STEP_TOLERANCE = 1  # for a last step in floats, such as a softmax


def random_input(spec, rng):
    shape = [size or 1 for size in spec.shape]
    is_bytes = spec.dtype.itemsize == 1
    return (rng.integers(0, 256, shape) if is_bytes else rng.random(shape)).astype(spec.dtype)


def results_file(folder):
    return Path(folder, "portable.pickle" if native.instruction_set == "portable" else "fused.pickle")


def record(folder, *paths):
    """The portable build has no fused multiply-add, and a byte that it rounds otherwise spreads through a model."""
    for instruction_set in (native.instruction_set, "portable"):
        use(instruction_set)
        cases = []
        for path in map(Path, paths):
            model, rng = minirt.load(path), np.random.default_rng(0)
            feeds = {spec.name: random_input(spec, rng) for spec in model.inputs}
            cases.append((path.resolve(), feeds, model.run(feeds)))
        results_file(folder).write_bytes(pickle.dumps(cases))


def check(folder, instruction_set):
    assert native.instruction_set == instruction_set, f"{native.instruction_set} was chosen, not {instruction_set}"
    for path, feeds, expected in pickle.loads(results_file(folder).read_bytes()):
        results = minirt.load(path, threads=2).run(feeds)
        for name, wanted in expected.items():
            bound = FLOAT_TOLERANCE * np.abs(wanted).max() if wanted.dtype.kind == "f" else STEP_TOLERANCE
            error = np.abs(results[name].astype(np.float64) - wanted).max()
            print(f"{instruction_set}: {path.name} is off by {error:.2g}, of {bound:.2g} allowed", flush=True)
            assert error <= bound


if __name__ == "__main__":
    {"record": record, "check": check}[sys.argv[1]](*sys.argv[2:])
