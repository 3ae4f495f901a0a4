"""Compiles the kernels of many plans at once. A module for each small plan would take far longer."""

import contextlib
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

from minirt.backends.cuda import link
from minirt.backends.cuda.compiler import load_functions
from minirt.backends.cuda.gpu import gpu_named
from minirt.core.system import thread_count

FUNCTIONS_PER_MODULE = range(8, 100)


class Collected(BaseException):
    pass


def in_modules(functions):
    ordered = sorted(functions, key=lambda function: function.name)
    least, most = (1 + len(ordered) // size for size in (FUNCTIONS_PER_MODULE.stop, FUNCTIONS_PER_MODULE.start))
    count = max(least, min(most, thread_count(None)))
    return [ordered[index::count] for index in range(count)]


def compile_ahead(device, functions):
    gpu = gpu_named(device)
    with ThreadPoolExecutor(thread_count(None)) as pool:
        list(pool.map(lambda module: load_functions(gpu, module), in_modules(functions)))


def functions_of(calls):
    """Each call is stopped when it first links a plan."""
    found = set()

    def collect(gpu, functions):
        found.update(functions)
        raise Collected

    with mock.patch.object(link, "load_functions", collect):
        for call in calls:
            with contextlib.suppress(Collected):
                call()
    return found


def compiled_together(device, calls):
    """The calls' results."""
    compile_ahead(device, functions_of(calls))
    return [call() for call in calls]
