"""Compiles the kernels with the real nvcc, and fails on a warning or a register spill.

    python -m tests.backends.cuda.nvcc_check

It takes every instance that the property suite and the benchmark models launch, and checks that none is left out.
"""

import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import minirt
from minirt.backends.cuda import sources
from minirt.backends.cuda.compiler import OPTIONS, find_nvcc, module_source
from minirt.runtime.threads import thread_count
from tests.backends.cuda import emulator
from tests.backends.cuda.compiling import functions_of, in_modules
from tests.backends.cuda.trials import GROUPS

ARCHITECTURES = ("sm_75", "sm_90")  # the oldest that nvcc 13 knows, and Hopper
REPORT = re.compile(r"Function properties for (\w+)\s+\d+ bytes stack frame, (\d+) bytes spill stores")


def problems_of(functions, architecture, options=()):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernels.cu").write_text(module_source(functions))
        command = [find_nvcc(), "--cubin", *OPTIONS, *options, f"-arch={architecture}", f"-I{sources.FOLDER}"]
        command += ["--Werror=all-warnings", "--resource-usage", "kernels.cu"]
        process = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if process.returncode:
        return [f"{architecture}: {process.stderr}"]
    spills = dict(REPORT.findall(process.stdout + process.stderr))
    spilling = [function for function in functions if int(spills[function.name])]
    return [f"{architecture} spills {spills[f.name]} bytes in {f.source.splitlines()[-2].strip()}" for f in spilling]


def functions_of_models():
    from benchmarks.models import MODELS, write_model

    with tempfile.TemporaryDirectory() as folder, emulator.plugged_in():
        paths = [write_model(name, Path(folder)) for name in MODELS if name.endswith(".onnx")]
        settings = [(path, precision) for path in paths for precision in ("float32", "float16")]
        return functions_of([lambda s=s: minirt.load(s[0], device="cuda", precision=s[1]) for s in settings])


def main():
    print(f"Using {find_nvcc()}")
    functions = functions_of_models().union(*(variant.functions() for group in GROUPS.values() for variant in group()))
    templates = set(re.findall(r"\nDEVICE void (\w+)\(const \w+& p\)", "".join(sources.files().values())))
    unused = templates - {function.name.rpartition("_")[0] for function in functions}
    problems = [f"nothing launches {template}" for template in sorted(unused)]
    jobs = [(module, architecture) for module in in_modules(functions) for architecture in ARCHITECTURES]
    with ThreadPoolExecutor(thread_count(None)) as pool:
        problems += [problem for found in pool.map(lambda job: problems_of(*job), jobs) for problem in found]
    summary = f"{len(functions)} instances of {len(templates)} kernels for {' and '.join(ARCHITECTURES)}"
    print(*problems, f"{summary}: {len(problems)} problem(s)", sep="\n")
    return int(bool(problems))


if __name__ == "__main__":
    sys.exit(main())
