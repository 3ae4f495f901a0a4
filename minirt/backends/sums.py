"""How long a sum may be. In floats each term is rounded to the sum's last digit, so equal terms make it drift."""

import math

from minirt.core.dtypes import FLOAT64
from minirt.graph.ir import Node

DEEPEST_SUM = 2048  # which drifts by up to 3e-5. A longer one goes in parts


def depth_refusal(node: Node, most: int) -> str | None:
    """For a convolution's kernel whose sums may have that many terms."""
    return f"sums at most {most:,} products" if math.prod(node.input(1).shape[:-1]) > most else None


def deep_sum_refusal(node: Node) -> str | None:
    """For one that keeps a single sum of floats for each output."""
    return None if node.x.dtype == FLOAT64 else depth_refusal(node, DEEPEST_SUM)
