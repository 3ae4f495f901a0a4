"""Between the caller's layouts and those of the ops: channels last, and filters as [*window, in, out]."""

from typing import Any

from minirt.core.dtypes import Shape
from minirt.core.immutable import Record
from minirt.functions.arguments import choice
from minirt.graph.builder import Builder
from minirt.graph.ir import Value
from minirt.opdefs.base import inverse_order, reordered, require

SPATIAL_LETTERS = {1: "W", 2: "HW", 3: "DHW"}


class ImageLayout(Record):
    spatial: str
    channels_first: bool

    @classmethod
    def of(cls, layout: Any, shape: Shape, axes: int | None = None) -> "ImageLayout":
        """For an `x` of this shape, with that many spatial axes or else any number. None means channels last."""
        if axes is None:
            require(3 <= len(shape) <= 5, f"x must have 3, 4 or 5 axes (batch, channels, 1 to 3 more), got {shape}")
            axes = len(shape) - 2
        spatial = SPATIAL_LETTERS[axes]
        names = (f"N{spatial}C", f"NC{spatial}")
        name = names[0] if layout is None else choice("layout", layout, names)
        require(len(shape) == axes + 2, f"x must have {axes + 2} axes ({name}), got {len(shape)}: shape {shape}")
        return cls(spatial, name == names[1])

    @property
    def axes(self) -> int:
        return len(self.spatial)

    @property
    def order(self) -> tuple[int, ...]:
        """The transposition that puts the channels last."""
        return (0, *range(2, self.axes + 2), 1) if self.channels_first else tuple(range(self.axes + 2))

    def inward(self, builder: Builder, x: Value) -> Value:
        return builder.transpose(x, self.order)

    def outward(self, builder: Builder, y: Value) -> Value:
        return builder.transpose(y, inverse_order(self.order))

    def inward_like(self, builder: Builder, name: str, operand: Value, inner_shape: Shape) -> Value:
        """For an operand that must have a certain shape. The error speaks in the caller's layout."""
        expected = reordered(inner_shape, inverse_order(self.order))
        require(operand.shape == expected, f"{name} must have shape {expected}, got {operand.shape}")
        return self.inward(builder, operand)

    def filter_layout(self, layout: Any, *others: str) -> str:
        known = (f"{self.spatial}IO", f"OI{self.spatial}", f"O{self.spatial}I", *others)
        return known[self.channels_first] if layout is None else choice("filter_layout", layout, known)

    def filter_inward(self, builder: Builder, w: Value, layout: str) -> Value:
        require(w.ndim == len(layout), f"w must have {len(layout)} axes ({layout}), got {w.ndim}: shape {w.shape}")
        return builder.transpose(w, [layout.index(letter) for letter in f"{self.spatial}IO"])
