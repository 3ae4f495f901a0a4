"""Compiles the kernels with the real nvcc, and fails on a warning, a register spill or idle tensor cores.

    python -m tests.backends.cuda.nvcc_check

It takes every instance that the property suite and the benchmark models launch, and checks that none is left out.
"""

import functools
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import minirt
from minirt.backends.cuda import sources
from minirt.backends.cuda.backend import FIRST_CAPABILITY, tensor_cores_work
from minirt.backends.cuda.compiler import OPTIONS, find_nvcc, module_source
from minirt.backends.cuda.gpu import gpu_named
from minirt.core.system import thread_count
from tests.backends.cuda import emulator
from tests.backends.cuda.compiling import functions_of, in_modules
from tests.backends.cuda.trials import GROUPS

ARCHITECTURES = ("sm_75", "sm_90")  # the oldest that nvcc 13 knows, and Hopper
REPORT = re.compile(r"Function properties for (\w+)\s+\d+ bytes stack frame, (\d+) bytes spill stores")


@functools.cache
def find_nvdisasm():
    """The toolkit's, or that of NVIDIA's package."""
    folders = [Path(find_nvcc()).resolve().parent, *Path(sysconfig.get_path("purelib")).glob("nvidia/*/bin")]
    return shutil.which("nvdisasm", path=os.pathsep.join(map(str, folders)))


def main_loops(cubin):
    """For each kernel, the SASS of the loop that multiplies the most."""
    assert find_nvdisasm(), "reading the SASS needs nvdisasm; pip install nvidia-cuda-nvdisasm"
    listing, loops = subprocess.check_output([find_nvdisasm(), "-c", cubin], text=True), {}
    for name, code in re.findall(r"\n\.text\.(gemm\w+):(.*?)(?=\n\.text\.|\Z)", listing, re.DOTALL):
        bodies = [code[code.find(f"\n{jump[1]}:") : jump.start()] for jump in re.finditer(r"BRA.*`\((\S+)\)", code)]
        loops[name] = max(bodies, key=lambda body: (len(re.findall(r"HMMA|IDP|[FD]FMA", body)), -len(body)))
    return loops


def problems_of(functions, architecture, options=()):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernels.cu").write_text(module_source(functions))
        command = [find_nvcc(), "--cubin", *OPTIONS, *options, f"-arch={architecture}", f"-I{sources.FOLDER}"]
        command += ["--Werror=all-warnings", "--resource-usage", "kernels.cu"]
        process = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        if process.returncode:
            return [f"{architecture}: {process.stderr}"]
        loops = main_loops(Path(folder, "kernels.cubin"))
    spills, problems = dict(REPORT.findall(process.stdout + process.stderr)), []
    for function in functions:
        instance, loop = function.source.splitlines()[-2].strip(), loops.get(function.name, "")
        # Held to the registers of two blocks, nvcc may put a word aside until the loop is over.
        is_harmless = ", 1) " not in function.source and not re.search("LDL|STL", loop)
        if int(spills[function.name]) and not is_harmless:
            problems.append(f"{architecture} spills {spills[function.name]} bytes in {instance}")
        has_tensor_cores = "WarpTile<float16" in instance or ("WarpTile" in instance and architecture >= "sm_80")
        if has_tensor_cores != ("HMMA" in loop):
            problems.append(f"{architecture} has {'no ' * has_tensor_cores}matrix instructions in {instance}")
    return problems


def functions_of_models():
    from benchmarks.models import MODELS, write_model

    with tempfile.TemporaryDirectory() as folder, emulator.plugged_in():
        assert all(tensor_cores_work(gpu_named("cuda:0"), dtype) for dtype in FIRST_CAPABILITY)
        paths = [write_model(name, Path(folder)) for name in MODELS if name.endswith(".onnx")]
        paths += [write_model(name, Path(folder, "32"), (32, 3, 224, 224)) for name in list(MODELS)[:5]]
        settings = [(path, precision) for path in paths for precision in ("float32", "float16", "fast")]
        return functions_of([lambda s=s: minirt.load(s[0], device="cuda", precision=s[1]) for s in settings])


def main():
    print(f"Using {find_nvcc()}")
    functions = functions_of_models().union(*(variant.functions() for group in GROUPS.values() for variant in group()))
    templates = set(re.findall(r"\nKERNEL void (\w+)\(", "".join(sources.files().values())))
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
