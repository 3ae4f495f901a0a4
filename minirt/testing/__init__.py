"""The kernel test kit: it draws awkward nodes, runs a kernel on them in guarded memory, and judges the results.

`suite.py` makes a trial, `verdict.py` judges it, and `check.py` adds isolation, shrinking and a snippet.
Nothing here knows a test framework, and it works alike on every device.
"""

from minirt.testing.check import check_kernel

__all__ = ["check_kernel"]
