"""The host's side of window.cuh."""

from typing import Any

from minirt.backends.cuda.launch import indexable
from minirt.core.dtypes import Shape
from minirt.opdefs.window import Window

FLAT = {"length": 1, "taps": 1, "stride": 1, "dilation": 1, "before": 0}


def window_fields(window: Window, extent: Shape, outputs: Shape) -> dict[str, Any]:
    """For a window that takes `outputs` positions over an input of that extent."""
    axes = [FLAT] * (3 - len(extent))
    for length, count, taps, stride, dilation, (before, _) in zip(
        extent, outputs, window.size, window.stride, window.dilation, window.padding, strict=True
    ):
        indexable(length + count * stride + taps * abs(dilation) + abs(before))
        axes.append({"length": length, "taps": taps, "stride": stride, "dilation": dilation, "before": before})
    return dict(zip("dhw", axes, strict=True))
