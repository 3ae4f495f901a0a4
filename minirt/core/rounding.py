"""Rounding counts to whole blocks."""

from minirt.core.free_sizes import larger


def ceil_div(a: int, b: int) -> int:
    """For a positive `b`."""
    return (a + (b - 1)) // b


def round_up(a: int, multiple: int) -> int:
    return (a + (multiple - 1)) // multiple * multiple


def even_block(total: int, most: int, multiple: int = 1) -> int:
    """A block size of about `most` or less that leaves no runt at the end."""
    return round_up(ceil_div(total, ceil_div(total, larger(most, multiple))), multiple)
