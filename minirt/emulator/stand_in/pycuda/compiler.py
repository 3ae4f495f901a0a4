import subprocess
import tempfile
from pathlib import Path

from pycuda.driver import CompileError


def compile(source, nvcc, options, no_extern_c, arch, target, cache_dir, include_dirs):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernel.cu").write_text(source)
        command = [nvcc, f"--{target}", *options, "-arch", arch, *(f"-I{path}" for path in include_dirs), "kernel.cu"]
        process = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        if process.returncode:
            raise CompileError(process.stderr)
        return Path(folder, f"kernel.{target}").read_bytes()
