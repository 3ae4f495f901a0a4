"""Case generators, a file for each family of ops. A new op needs one unless it has a base that does."""

from minirt.opdefs.base import OPS
from minirt.testing.case import GENERATORS, Generator
from minirt.testing.cases import blocks, elementwise, layers, movement, rare, reductions, windows  # noqa: F401


def generator_of(op: str) -> Generator | None:
    """That of the op, or of its nearest base. An op whose output size depends on data has no plan, and so none."""
    return next((GENERATORS[base] for base in OPS[op].__mro__ if base in GENERATORS), None)
