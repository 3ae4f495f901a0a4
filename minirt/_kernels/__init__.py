"""Native code, a folder for each family. docs/architecture.md has a reading order and a glossary."""

import functools
import importlib
from typing import Any

from minirt.core.errors import DeviceError


@functools.cache
def extension(name: str) -> Any:
    try:
        return importlib.import_module(f"minirt._kernels.built.{name}")
    except ModuleNotFoundError as error:
        raise DeviceError("minirt's kernels are not built: run `make`, or `pip install .`") from error
