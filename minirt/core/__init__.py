"""What every other layer builds on: errors, types, sizes, devices and limits."""

import importlib
import os
from collections.abc import Iterable

VERSION = "0.2.0"


def import_all(package: str, folders: Iterable[str]) -> None:
    """Import all of a package, so that a new file in it needs no listing."""
    for name in sorted(name for folder in folders for name in os.listdir(folder)):
        if name.endswith(".py") and name[0].isalpha():
            importlib.import_module(f"{package}.{name.removesuffix('.py')}")
