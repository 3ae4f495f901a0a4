"""Runs a script with emulated GPUs: python -m tests.backends.cuda.emulator SCRIPT [ARGUMENT...]"""

import runpy
import sys
from pathlib import Path

from tests.backends.cuda.emulator import plugged_in

if len(sys.argv) < 2:
    sys.exit(__doc__)
del sys.argv[0]
sys.path.insert(0, str(Path(sys.argv[0]).resolve().parent))
with plugged_in():
    runpy.run_path(sys.argv[0], run_name="__main__")
