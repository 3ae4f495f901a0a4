"""Where minirt keeps what it can make again: compiled kernels, and the winners of autotuning."""

import os
from pathlib import Path


def cache_folder(name: str) -> Path:
    return Path(os.path.abspath(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")), "minirt", name)
