"""Compiles a user's Cython or C file as minirt's own kernels are compiled, and keeps the result.

cache: <recipe>.inputs lists the files that a build read, and <recipe>-<digest of those files>.so is its result
"""

import functools
import importlib.util
import os
import re
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Sequence
from importlib.machinery import ExtensionFileLoader
from pathlib import Path
from types import ModuleType, SimpleNamespace

import numpy as np

from minirt._kernels import compiler_flags
from minirt.backends.cpu import native
from minirt.core.disk_cache import cache_folder, fingerprint
from minirt.core.errors import DTypeError, FileError, KernelError, MissingFileError
from minirt.core.files import replacing
from minirt.core.system import linking_flags
from minirt.plugins import c_parser, c_source
from minirt.plugins.bench import PACKAGE, current_stamp

C_CHECKS = ("-Werror=return-type", "-Werror=implicit-function-declaration", "-Werror=incompatible-pointer-types")
AFTER_FIRST_ERROR = re.compile(r"(?s)(:\d+:\d+: [^\n]*).*")
RANGE_HINT = (
    "Cython makes a C loop of range() only if its step is a literal number, which LANES is not. Count vectors instead: "
    "`for i in range(ceil_div(count, LANES))`, and start at `i * LANES`."
)


def build(path: str | os.PathLike[str]) -> ModuleType | SimpleNamespace:
    """Compile a `.pyx`, `.c` or `.cu` file of kernels, and return it as a module.

    Cython and C are compiled with minirt's own flags, for the instruction set in use. The result is kept in
    `~/.cache/minirt`, and built again when the file, anything that it includes, or minirt changes.
    """
    if not isinstance(path, str | os.PathLike):
        raise DTypeError(f"build takes the path of a .pyx, .c or .cu file, got {type(path).__name__}")
    source = Path(os.path.abspath(os.fsdecode(path)))
    if source.suffix not in (".pyx", ".c", ".cu"):
        raise KernelError(f"build takes the path of a .pyx, .c or .cu file, got {source.name!r}")
    if not os.path.isfile(source):
        raise MissingFileError(f"the source file {source} does not exist")
    if source.suffix == ".cu":
        from minirt.plugins import cuda_source

        return cuda_source.build(source)
    return native_module(source)


def native_module(source: Path, *extra_flags: str) -> ModuleType | SimpleNamespace:
    try:
        recipe = Recipe(source, extra_flags)
        library = recipe.cached_library() or recipe.make_library()
        return c_source.module(source, library) if source.suffix == ".c" else imported(source, recipe.name, library)
    except OSError as error:
        cache = cache_folder("native")
        raise FileError(f"cannot build {source} into {cache} (set by XDG_CACHE_HOME): {error}") from error


@functools.cache  # an extension can be initialised only once
def imported(source: Path, name: str, library: Path) -> ModuleType:
    spec = importlib.util.spec_from_file_location(name, library, loader=ExtensionFileLoader(name, str(library)))
    assert spec and spec.loader
    try:
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
    except Exception as error:
        raise KernelError(f"{source} compiled, but importing it raised {error!r}") from error
    return module


class Recipe:
    """The commands that turn a source into a library."""

    def __init__(self, source: Path, extra_flags: Sequence[str] = ()) -> None:
        import Cython

        self.source = source
        # Bound functions have signatures, which say what attributes a kernel takes. The other two keep `x.shape[-1]`
        # as safe as in Python, and cost a pointer nothing.
        directives = compiler_flags.CYTHON_DIRECTIVES | {"binding": True, "wraparound": True, "boundscheck": True}
        self.translate = ["-P", "-m", "cython", f"-I{source.parent}", f"-I{PACKAGE.parent}", "--line-directives"]
        self.translate += ["-X", ",".join(f"{name}={value}" for name, value in directives.items())]
        headers = (PACKAGE / "_kernels/simd", PACKAGE / "native")
        folders = (*headers, source.parent, sysconfig.get_path("include"), np.get_include())
        self.compile = [
            *compiler_flags.words_of(compiler_flags.compiler()),
            *compiler_flags.kernel_flags(native.instruction_set),
            *("-shared", "-fPIC", "-DNDEBUG", f'-DMINIRT_BUILD_STAMP="{current_stamp()}"'),
            *extra_flags,
            *(C_CHECKS if source.suffix == ".c" else ()),
            *(f"-I{folder}" for folder in folders),
        ]
        settings = (*self.translate, *self.compile, str(source), Cython.__version__, sys.version)
        self.name = f"minirt_plugin_{fingerprint(settings, source.read_bytes())}"
        self.listing = cache_folder("native") / f"{self.name}.inputs"

    def library_for(self, inputs: Sequence[bytes]) -> Path:
        contents = (Path(os.fsdecode(name)).read_bytes() for name in inputs)
        return self.listing.with_name(f"{self.name}-{fingerprint(*contents)}.so")

    def cached_library(self) -> Path | None:
        try:
            library = self.library_for(self.listing.read_bytes().split(b"\0"))
        except OSError:  # never built, or a file that it included is gone
            return None
        return library if library.exists() else None

    def make_library(self) -> Path:
        """Processes can build side by side."""
        cache_folder("native").mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=cache_folder("native")) as name:
            work = Path(name).resolve()  # Cython's paths are relative to it
            started = work.stat().st_mtime_ns
            outputs = ["--depfile", "--module-name", self.name, "-o", "out.c"]
            if self.source.suffix == ".c":
                (work / "out.c").write_text(c_source.translation_unit(self.source), encoding="utf-8")
                read = {self.source, Path(c_source.__file__), Path(c_parser.__file__)}
            else:
                self.run([sys.executable, *self.translate, *outputs, str(self.source)], work)
                read = {*prerequisites(work / "out.c.dep")}
            self.run([*self.compile, "-MMD", "-MF", "out.d", "out.c", "-o", "out.so", "-lm", *linking_flags()], work)
            read = {*read, *prerequisites(work / "out.d")} - {work / "out.c"}
            finished = (work / "out.so").stat().st_mtime_ns
            if any(started < path.stat().st_mtime_ns <= finished for path in read):
                raise KernelError(f"{self.source} or a file that it includes changed meanwhile; build it again")
            inputs = sorted(map(os.fsencode, read))
            library = self.library_for(inputs)
            for path, data in ((library, (work / "out.so").read_bytes()), (self.listing, b"\0".join(inputs))):
                with replacing(path) as file:
                    file.write(data)
        return library

    def run(self, command: list[str], folder: Path) -> None:
        try:
            process = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
        except OSError as error:
            raise KernelError(f"cannot run the C compiler {command[0]!r} ({error.strerror}); set CC to one") from None
        if process.returncode:
            report = (process.stdout + process.stderr).strip()
            if "without gil" in report and re.search(r"(?m)range\(.*,.*,.*\).*\n *\^", report):
                report = AFTER_FIRST_ERROR.sub(r"\1\n", report) + RANGE_HINT
            raise KernelError(f"cannot compile {self.source}:\n{report}")


def prerequisites(rule: Path) -> list[Path]:
    """The files in a rule for make, which both compilers can write."""
    text = os.fsdecode(rule.read_bytes()).replace("\\\n", " ").partition(":")[2]
    words = re.findall(r"(?:\\ |\S)+", text)
    return [Path(os.path.normpath(rule.parent / re.sub(r"\\([ #])|\$(\$)", r"\1\2", word))) for word in words]
