"""Random windows, and inputs that they fit."""

from minirt.core.dtypes import Shape
from minirt.opdefs.window import Window
from minirt.testing.case import Draw

# Output pixels on the last spatial axis: around one, two and three register tiles of up to eight.
WIDTHS = (1, 2, 3, 4, 5, 6, 7, 8, 9, 11, 12, 13, 15, 16, 17, 19, 25)


def any_window(draw: Draw, axes: int) -> Window:
    """Different on each axis. At times the padding is so wide that some windows see nothing else."""
    size = tuple(draw.pick((1, 2, 3, 3, 4, 5) if axes < 3 else (1, 2, 3)) for _ in range(axes))
    stride = tuple(draw.pick((1, 1, 2, 2, 3, 4)) for _ in range(axes))
    dilation = tuple(draw.pick((1, 1, 1, 2, 3)) for _ in range(axes))
    most = draw.pick((0, 1, 2, 5))
    return Window(size, stride, dilation, tuple((draw.between(0, most), draw.between(0, most)) for _ in range(axes)))


def common_window(draw: Draw, axes: int) -> Window:
    """What real networks use, and what therefore has fast paths."""
    width, step = draw.pick(((1, 1), (1, 2), (2, 2), (3, 1), (3, 1), (3, 1), (3, 2), (5, 1), (5, 2), (7, 1), (7, 2)))
    size = (draw.pick((1, 2, 3)),) * (axes - 2) + (width,) * min(axes, 2)
    same = tuple(((taps - 1) // 2, taps // 2) for taps in size)
    uneven = tuple((draw.between(0, taps), draw.between(0, taps)) for taps in size)
    return Window(size, (step,) * axes, (1,) * axes, draw.pick((same, same, uneven, ((0, 0),) * axes)))


def window_and_extent(draw: Draw, large: bool) -> tuple[Window, Shape]:
    """A large map has enough rows and tiles to be cut into blocks."""
    axes = draw.pick((1, 2, 2, 2, 2, 3))
    window = common_window(draw, axes) if draw.chance(0.6) else any_window(draw, axes)
    counts = [draw.between(1, 3), draw.between(1, 9), draw.pick(WIDTHS)]
    if large:
        counts[1:] = draw.between(14, 30) // (1 + (axes == 3)), draw.between(20, 45) * (9 if axes == 1 else 1)
        counts[1] = counts[1] // max(window.stride) + 1
    extent = tuple(
        max(1, span - sum(pads), (count - 1) * step + span - sum(pads) + draw.between(0, step - 1))
        for count, step, span, pads in zip(counts[-axes:], window.stride, window.span, window.padding, strict=True)
    )
    return window, (0, *extent[1:]) if draw.chance(0.02) else extent
