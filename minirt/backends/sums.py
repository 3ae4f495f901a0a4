"""How long a sum of floats may be. Each term is rounded to the sum's last digit, so equal terms make it drift."""

import math

from minirt.core.dtypes import FLOAT64
from minirt.graph.ir import Node

DEEPEST_SUM = 2048  # which drifts by up to 3e-5. A longer one goes in parts


def deep_sum_refusal(node: Node) -> str | None:
    """For a convolution's kernel that keeps one sum for each output."""
    is_deep = node.x.dtype != FLOAT64 and math.prod(node.input(1).shape[:-1]) > DEEPEST_SUM
    return f"sums at most {DEEPEST_SUM:,} products" if is_deep else None
