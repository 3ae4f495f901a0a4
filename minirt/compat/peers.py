"""What a switched program runs on: minirt in some precision, or else the real package.

This is the one place where minirt imports a peer.
"""

import functools
import importlib
import os
import sys
import warnings
from importlib.machinery import PathFinder
from types import ModuleType

from minirt.core.errors import InputError, UnsupportedError
from minirt.dispatch.backend import FAST, FULL, HALF

LITERT_PACKAGES = ("ai_edge_litert", "tflite_runtime")


def chosen_precision() -> str:
    precision = os.environ.get("MINIRT_PRECISION") or FULL
    if precision not in (FULL, FAST, HALF):
        raise InputError(f"MINIRT_PRECISION must be {FULL}, {FAST} or on a GPU {HALF}, got {precision!r}")
    return precision


def folders_of(package: str) -> list[str]:
    """Empty unless it is installed."""
    spec = PathFinder.find_spec(package)
    return list(spec.submodule_search_locations or ()) if spec and spec.origin else []


@functools.cache
def real_module(name: str) -> ModuleType | None:
    """A peer imports its own parts by name, so the stand-ins leave those names to it for the while."""
    package = name.partition(".")[0]
    if not folders_of(package):
        return None
    own = {key: each for key, each in sys.modules.items() if key.partition(".")[0] == package and is_stand_in(each)}
    for key in own:
        del sys.modules[key]
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    try:
        return importlib.import_module(name)
    except ImportError:
        return None
    finally:
        sys.modules.update(own)
        if name in own and name != package:
            setattr(sys.modules[package], name.partition(".")[2], own[name])


def is_stand_in(module: object) -> bool:
    return getattr(module, "__name__", "").startswith("minirt.")


def peer_for(refusal: UnsupportedError, *names: str) -> ModuleType:
    """The first of these modules that is installed. Without one, the refusal stands."""
    peer = next(filter(None, map(real_module, names)), None)
    if peer is None:
        raise refusal
    warnings.warn(f"this model runs on the real {peer.__name__}, since minirt refuses it: {refusal}", stacklevel=4)
    return peer
