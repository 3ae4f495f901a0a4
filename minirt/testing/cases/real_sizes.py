"""The sizes of real networks' layers, one axis at a time, where an index may overflow or a fixed buffer end."""

from minirt.core.dtypes import Shape
from minirt.opdefs.window import Window
from minirt.testing.case import Draw

REAL_SHARE = 0.1  # of the cases
MANY_CHANNELS = (576, 672, 960, 1152, 1280, 2048)
LONG_SIDES = (112, 224, 300, 320, 640)


def real_layer(draw: Draw, sizes: tuple[int, ...] = (3, 3, 3, 1, 5)) -> tuple[Window, Shape, int]:
    """A window, the height and width of an input, and its channels."""
    size, step = draw.pick(sizes), draw.pick((1, 1, 1, 2))
    window = Window((size, size), (step, step), (1, 1), ((size // 2, size // 2),) * 2)
    side, few = draw.pick(LONG_SIDES), draw.pick((3, 8, 16))
    deep, wide, tall = ((3, 4), draw.pick(MANY_CHANNELS)), ((3, side), few), ((side, 3), few)
    extent, channels = draw.pick((deep, deep, wide, wide, tall, ((56, 56), 24)))
    return window, extent, channels
