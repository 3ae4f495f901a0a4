"""The window attributes that convolutions and pools share."""

from typing import Literal

from minirt.core.dtypes import Shape
from minirt.core.free_sizes import memoized
from minirt.formats.onnx.attributes import Ints
from minirt.opdefs.base import require
from minirt.opdefs.window import Padding, Window, same_padding

# Some exporters write an empty string for NOTSET.
AutoPad = Literal["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER", ""]


def paired(pads: Ints, axes: int) -> Padding:
    """ONNX lists all the beginnings, then all the ends."""
    require(len(pads) == 2 * axes, f"pads needs {2 * axes} entries, two for each of {axes} axes, got {pads}")
    return tuple(zip(pads[:axes], pads[axes:], strict=True))


def explicit_window(axes: int, size: Shape, strides: Ints, dilations: Ints, pads: Ints) -> Window:
    """The window with ONNX's defaults for the attributes that are empty."""
    require(1 <= axes <= 3, f"x must have 1 to 3 spatial axes after its batch and channels, got {max(axes, 0)}")
    window = Window(size, strides or (1,) * axes, dilations or (1,) * axes, paired(pads or (0, 0) * axes, axes))
    window.validate(axes)
    return window


@memoized
def resolve_window(extent: Shape, size: Shape, strides: Ints, dilations: Ints, pads: Ints, auto_pad: AutoPad) -> Window:
    """The window over an input of this extent, with `auto_pad` worked out."""
    window = explicit_window(len(extent), size, strides, dilations, pads)
    if auto_pad in ("NOTSET", ""):
        return window
    padding: Padding = ((0, 0),) * len(extent)
    if auto_pad != "VALID":
        padding = same_padding(extent, size, window.stride, window.dilation, odd_cell_first=auto_pad == "SAME_LOWER")
    require(not any(pads) or padding == window.padding, f"pads {pads} contradicts auto_pad {auto_pad}")
    return Window(size, window.stride, window.dilation, padding)
