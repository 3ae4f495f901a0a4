"""Case generators, a file for each family of ops. A new op needs an entry here unless it has a base that does."""

from collections.abc import Callable
from typing import Any

from minirt.opdefs.base import OPS
from minirt.testing.case import Case, Draw
from minirt.testing.cases import custom, elementwise, layers, movement, pools, rare, reductions, sequences

Generator = Callable[[Draw, Any], Case]  # its second argument is the op's class

GENERATORS: dict[type, Generator] = {
    kind: generator
    for family in (custom, elementwise, layers, movement, pools, rare, reductions, sequences)
    for kind, generator in family.GENERATORS.items()
}


def generator_of(op: str) -> Generator | None:
    """That of the op, or of its nearest base. An op whose output size depends on data has no plan, and so none."""
    return next((GENERATORS[base] for base in OPS[op].__mro__ if base in GENERATORS), None)
