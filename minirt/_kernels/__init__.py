"""Native code, a folder for each family. docs/architecture.md has a reading order and a glossary."""

import functools
import importlib
import os
from typing import Any

from minirt.core.errors import DeviceError


@functools.cache
def extension(name: str) -> Any:
    try:
        return importlib.import_module(f"minirt._kernels.built.{name}")
    except ModuleNotFoundError as error:
        folder = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
        raise DeviceError(
            f"the minirt in {folder} has no compiled kernels for this Python. Run `make` there, and use its .venv. "
            "If you have installed minirt, this copy of the source hides it: start Python in another folder"
        ) from error
