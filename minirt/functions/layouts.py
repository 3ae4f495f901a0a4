"""Between the caller's layouts and those of the ops: channels last, and filters as [*window, in, out]."""

from minirt.core.dtypes import Shape
from minirt.functions.arguments import PaddingSpec, Sizes, integers, is_sequence, per_axis
from minirt.graph.builder import Builder
from minirt.graph.ir import Value
from minirt.opdefs.base import Op, choice, inverse_order, reordered, require, require_shape
from minirt.opdefs.window import Padding, same_padding

Sliding = tuple[Shape, Shape, Padding]  # the stride, the dilation and the padding


def explicit_padding(padding: object, axes: int) -> Padding:
    """From an integer, or from an integer or a (before, after) pair for each axis."""
    entries = padding if is_sequence(padding) else [padding] * axes
    require(len(entries) == axes, f"padding needs {axes} entries, one for each axis, got {len(entries)}: {padding}")
    pairs = []
    for entry in entries:
        cells = integers("padding", entry, least=0)
        require(len(cells) == 2 or not is_sequence(entry), f"padding needs 2 numbers in a pair, got {entry}")
        pairs.append((cells[0], cells[-1]))
    return tuple(pairs)


class ImageLayout:
    def __init__(self, builder: Builder, layout: str | None, shape: Shape, axes: int | None = None) -> None:
        """For an `x` of this shape, with that many spatial axes or else any number. None means channels last."""
        if axes is None:
            require(3 <= len(shape) <= 5, f"x must have 3, 4 or 5 axes (batch, channels, 1 to 3 more), got {shape}")
            axes = len(shape) - 2
        self.builder = builder
        self.axes = axes
        self.spatial = "DHW"[-axes:]
        names = (f"N{self.spatial}C", f"NC{self.spatial}")
        name = names[0] if layout is None else choice("layout", layout, names)
        require(len(shape) == axes + 2, f"x must have {axes + 2} axes ({name}), got {len(shape)}: shape {shape}")
        self.channels_first = name == names[1]
        self.order = tuple(map(name.index, names[0]))  # the transposition that puts the channels last
        self.inner_shape = reordered(shape, self.order)

    def inward(self, x: Value) -> Value:
        return self.builder.transpose(x, self.order)

    def outward(self, y: Value) -> Value:
        return self.builder.transpose(y, inverse_order(self.order))

    def emit(self, op: Op, x: Value, *others: Value | None) -> Value:
        """`x` and the result are in the caller's layout."""
        return self.outward(self.builder.emit(op, self.inward(x), *others))

    def inward_like(self, name: str, operand: Value, inner_shape: Shape) -> Value:
        """For an operand that must have a certain shape. The error speaks in the caller's layout."""
        require_shape(name, operand, reordered(inner_shape, inverse_order(self.order)))
        return self.inward(operand)

    def filter_inward(self, w: Value, layout: str | None, *more_layouts: str) -> Value:
        known = (f"{self.spatial}IO", f"OI{self.spatial}", f"O{self.spatial}I", *more_layouts)
        layout = known[self.channels_first] if layout is None else choice("filter_layout", layout, known)
        require(w.ndim == len(layout), f"w must have {len(layout)} axes ({layout}), got {w.ndim}: shape {w.shape}")
        return self.builder.transpose(w, [layout.index(letter) for letter in known[0]])

    def sliding(self, size: Shape, stride: Sizes, padding: PaddingSpec, dilation: Sizes) -> Sliding:
        """How a window of this size moves over `x`."""
        stride = per_axis("stride", stride, self.axes)
        dilation = per_axis("dilation", dilation, self.axes)
        if not isinstance(padding, str):
            return stride, dilation, explicit_padding(padding, self.axes)
        if choice("padding", padding, ("valid", "same")) == "same":
            return stride, dilation, same_padding(self.inner_shape[1:-1], size, stride, dilation)
        return stride, dilation, explicit_padding(0, self.axes)
