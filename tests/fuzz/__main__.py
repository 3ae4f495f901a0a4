"""Runs damaged models and awkward calls through to the kernels:  python -m tests.fuzz KIND FIRST_SEED COUNT

Each must run or raise a MinirtError, within caps on memory and time. The cases run in a forked child, so that a crash
or a hang is reported with its seed, and the rest go on.
"""

import contextlib
import faulthandler
import importlib
import math
import multiprocessing
import os
import random
import resource
import signal
import sys
import traceback
import warnings
from pathlib import Path

import numpy as np

import minirt
from minirt.core import limits
from tests.fuzz.mutations import changed_array

MODULES = {"onnx": "onnx_files", "tflite": "tflite_files", "ops": "op_arguments"}
MEMORY_LIMIT = 16 << 20  # what minirt is told; small, so that whatever fits in it is also quick
MEMORY_CAP = 32 * MEMORY_LIMIT  # what the process may grow by
CPU_SECONDS = 20
OUTCOMES = RAN, REFUSED, FAILED = range(3)


def feed_for(rng, spec, given):
    shape = tuple(rng.choice([0, 1, 1, 2, 8]) if size is None else size for size in spec.shape or ())
    if math.prod(filter(None, shape)) > MEMORY_LIMIT // 8:
        raise minirt.MinirtError("too large to feed")
    if given is None or (given.shape, given.dtype) != (shape, spec.dtype):
        given = (np.random.default_rng(0).random(shape) * 3).astype(spec.dtype)
    return changed_array(rng, given) if rng.random() < 0.5 else given


def try_model(rng, data, feeds):
    model = minirt.load(data, limits={"memory_bytes": MEMORY_LIMIT, "model_bytes": MEMORY_LIMIT})
    if rng.random() < 0.1:
        model.explain().to_dict()
    model.run({spec.name: feed_for(rng, spec, feeds.get(spec.name)) for spec in model.inputs})


def outcome(module, seed):
    rng = random.Random(seed)
    subject, arguments = module.draw(rng)
    try:
        subject(**arguments) if callable(subject) else try_model(rng, subject, arguments)
    except Exception as error:
        ran_into_the_cap = isinstance(error, MemoryError) and "the limit" not in str(error)
        if isinstance(error, minirt.MinirtError) and not ran_into_the_cap:
            return REFUSED
        print(f"seed {seed}:", *traceback.format_exception(error, limit=-3), flush=True)
        return FAILED
    return RAN


def work(module, seeds, tally):
    faulthandler.enable()
    faulthandler.register(signal.SIGPROF, chain=True)
    warnings.simplefilter("error")
    if "asan" not in os.environ.get("LD_PRELOAD", ""):  # which reserves terabytes
        with contextlib.suppress(FileNotFoundError):
            used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
            resource.setrlimit(resource.RLIMIT_AS, (used + MEMORY_CAP, used + MEMORY_CAP))
    for seed in seeds:
        signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
        tally[outcome(module, seed)] += 1


def main(kind, first, count):
    limits.machine_memory = lambda: MEMORY_LIMIT
    module, seeds = importlib.import_module(f"tests.fuzz.{MODULES[kind]}"), range(int(first), int(first) + int(count))
    module.draw(random.Random())  # so that no child makes the seed models again
    context = multiprocessing.get_context("fork")
    tally = context.RawArray("q", len(OUTCOMES))
    while (done := sum(tally)) < len(seeds):
        child = context.Process(target=work, args=(module, seeds[done : done + 2000], tally))
        child.start()
        child.join()
        if child.exitcode:
            cause = "took too long" if child.exitcode == -signal.SIGPROF else f"ended with status {child.exitcode}"
            print(f"seed {seeds[sum(tally)]}: {cause}", flush=True)
            tally[FAILED] += 1
    print(f"{kind}: {tally[RAN]} ran, {tally[REFUSED]} refused, {tally[FAILED]} failed")
    return 1 if tally[FAILED] else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
