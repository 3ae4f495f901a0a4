"""Stand-ins for onnxruntime and LiteRT. Import them by name, or let `install` put them in the real ones' place."""

import importlib
import importlib.metadata
import importlib.util
import os
import sys
import warnings
from collections.abc import Iterator
from importlib.machinery import ModuleSpec
from typing import NoReturn

from minirt.compat.peers import LITERT_PACKAGES, folders_of

__all__ = ["install"]

# Libraries reach into these for exceptions and logging.
ONNXRUNTIME_PARTS = ("_pybind_state", "onnxruntime_pybind11_state", "onnxruntime_inference_collection")
CHILDREN = os.path.join(os.path.dirname(__file__), "children")


class OnnxruntimeDistribution(importlib.metadata.Distribution):
    """For the libraries that ask for the version of the installed package. It is also its own finder."""

    def read_text(self, filename: str) -> str | None:
        version = sys.modules["onnxruntime"].__version__
        return f"Metadata-Version: 2.1\nName: onnxruntime\nVersion: {version}\n" if filename == "METADATA" else None

    def locate_file(self, path: object) -> NoReturn:
        raise FileNotFoundError(path)

    def find_spec(self, *_: object) -> None:
        return None

    def find_distributions(self, context: object = None) -> Iterator[importlib.metadata.Distribution]:
        if getattr(context, "name", None) == "onnxruntime":
            yield self


def install() -> None:
    """Make `import onnxruntime`, `ai_edge_litert.interpreter` and `tflite_runtime.interpreter` give minirt's.

    Call it before importing the library that uses them. It holds for this process, and for its Python children.
    """
    onnxruntime = importlib.import_module(f"{__name__}.onnxruntime")
    litert = importlib.import_module(f"{__name__}.litert")
    if sys.modules.get("onnxruntime") is onnxruntime:
        return
    names = ["onnxruntime", *(f"{package}.interpreter" for package in LITERT_PACKAGES)]
    if early := [name for name in names if sys.modules.get(name)]:
        warnings.warn(f"{early[0]} was imported before install(), and whatever imported it keeps it", stacklevel=2)
    os.environ["MINIRT_COMPAT_PREFIX"] = sys.prefix
    entries = (CHILDREN, *os.environ.get("PYTHONPATH", "").split(os.pathsep))
    os.environ["PYTHONPATH"] = os.pathsep.join(dict.fromkeys(filter(None, entries)))
    vars(onnxruntime).update(dict.fromkeys(("capi", *ONNXRUNTIME_PARTS), onnxruntime))
    folders = folders_of("onnxruntime")  # whose other modules, such as its quantizer, can still be imported
    vars(onnxruntime)["__path__"] = [*folders, *(os.path.join(folder, "capi") for folder in folders)]
    parts = (f"onnxruntime.capi.{part}" for part in ONNXRUNTIME_PARTS)
    sys.modules.update(dict.fromkeys(("onnxruntime", "onnxruntime.capi", *parts), onnxruntime))
    sys.meta_path.append(OnnxruntimeDistribution())
    for name in LITERT_PACKAGES:
        if not sys.modules.get(name):  # a package that is installed keeps its other modules, such as the schema
            sys.modules.pop(name, None)
            spec = importlib.util.find_spec(name) or ModuleSpec(name, None, is_package=True)
            sys.modules[name] = importlib.util.module_from_spec(spec)
            vars(sys.modules[name])["__version__"] = litert.__version__
        vars(sys.modules[name])["interpreter"] = sys.modules[f"{name}.interpreter"] = litert
