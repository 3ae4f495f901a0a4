"""Switches the children of a switched program. `install` puts this folder on PYTHONPATH, so Python starts here."""

import importlib
import importlib.util
import os
import sys
from importlib.machinery import PathFinder

FOLDER = os.path.dirname(__file__)

others = [entry for entry in sys.path if entry != FOLDER]
if (hidden := PathFinder.find_spec("sitecustomize", others)) and hidden.loader:
    hidden.loader.exec_module(importlib.util.module_from_spec(hidden))

if os.environ.get("MINIRT_COMPAT_PREFIX") == sys.prefix:  # another Python has other packages
    if not importlib.util.find_spec("minirt"):
        sys.path.append(os.path.normpath(os.path.join(FOLDER, "..", "..", "..")))
    importlib.import_module("minirt.compat").install()
