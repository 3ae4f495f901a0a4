"""A fast runtime for small CNNs, in code clear enough to teach from."""

import importlib
from typing import TYPE_CHECKING, Any

from minirt.core import VERSION
from minirt.core.errors import MinirtError
from minirt.core.threads import collector_paused

with collector_paused():
    from minirt.dispatch.backend import devices
    from minirt.model import Model, load
    from minirt.tensor import Tensor

if TYPE_CHECKING:
    from minirt import ops
    from minirt.plugins.build import build
    from minirt.plugins.custom_ops import define_op
    from minirt.plugins.kernels import kernel
    from minirt.tracing import trace

__all__ = [
    "MinirtError",
    "Model",
    "Tensor",
    "build",
    "define_op",
    "devices",
    "emulator",
    "kernel",
    "load",
    "ops",
    "quantize",
    "testing",
    "trace",
]
__version__ = VERSION

# Running a model needs none of these, so each is imported from its module on first use.
_LAZY = {"build": "plugins.build", "define_op": "plugins.custom_ops", "kernel": "plugins.kernels", "trace": "tracing"}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'minirt' has no attribute {name!r}")
    module = importlib.import_module(f"minirt.{_LAZY.get(name, name)}")
    return getattr(module, name) if name in _LAZY else module


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
