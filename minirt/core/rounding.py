"""Cutting a count into blocks."""


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def round_up(a: int, multiple: int) -> int:
    return ceil_div(a, multiple) * multiple


def even_block(total: int, most: int, multiple: int = 1) -> int:
    """A block size of about `most` or less that leaves no runt at the end."""
    return round_up(ceil_div(total, ceil_div(total, max(most, multiple))), multiple)
