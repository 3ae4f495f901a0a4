"""Cases for Block. Quantized ones have dyadic scales, since no tolerance holds through several roundings."""

from minirt.core.dtypes import FLOAT32, Quantization, Shape, as_dtype, is_float
from minirt.core.immutable import replace
from minirt.graph.ir import Node, Scales, Stage, Value
from minirt.graph.passes.blocks import Block, block_of
from minirt.opdefs.conv import Conv, Convolution, DepthwiseConv
from minirt.opdefs.elementwise import HardSwish, Swish
from minirt.opdefs.window import Window
from minirt.testing.case import BLOCK_EDGES, EDGES, EXACT, SUMMED, Case, Draw, generator
from minirt.testing.cases import quantized, windows
from minirt.testing.cases.epilogues import LARGEST_RESULT, clamps

POINTWISE = Window((1, 1), (1, 1), (1, 1), ((0, 0), (0, 0)))
ACTIVATIONS = (HardSwish, Swish)


class Chain:
    """Draws layers, each for the results of the one before."""

    def __init__(self, draw: Draw, shape: Shape) -> None:
        self.draw = draw
        self.x = Value(shape, draw.dtype)
        self.quantization: Quantization | None = None
        if is_float(draw.dtype):
            self.data = draw.numbers(shape)
        else:
            self.data, self.quantization = quantized.integers(draw, self.x, draw.dtype, 3, None)
        draw.feeds[self.x] = self.data

    def add(self, kind: type[Convolution], window: Window, outputs: int, is_last: bool) -> Node:
        draw = self.draw
        inputs = 1 if kind is DepthwiseConv else self.x.shape[-1]
        w = Value.of(draw.numbers((*window.size, inputs, outputs), FLOAT32, (window.taps * inputs) ** -0.5))
        bias = Value.of(draw.numbers((outputs,), FLOAT32)) if draw.chance(0.8) else None
        y = Value((self.x.shape[0], *window.output_extent(self.x.shape[1:3]), outputs), self.x.dtype)
        op = kind(window.stride, window.dilation, window.padding)
        node: Node = Node(op, (self.x, w, bias), (y,), "", clamps(draw))
        if self.quantization:
            node = self.in_bytes(node, quantized.FOLLOWERS if is_last else ACTIVATIONS)
        elif draw.chance(0.3):
            node = replace(node, epilogue=(Stage(draw.pick(ACTIVATIONS)()),))
        self.x = node.y
        return node

    def in_bytes(self, node: Node, followers: quantized.Kinds) -> Node:
        draw = self.draw
        w, w_scale = quantized.integers(draw, node.input(1), as_dtype("int8"), node.weights.std() * 2 + 0.01, 3)
        w_scale = w_scale if draw.chance(0.2) else w_scale and Quantization.of(w_scale.scale, 0, 3)
        bias, bias_scale = quantized.bias(draw, Value(w.shape[-1:], FLOAT32), self.quantization, w_scale)
        y = Value(node.y.shape, as_dtype(draw.pick(("uint8", "uint8", "int8"))))
        scales = Scales((self.quantization, w_scale, bias_scale), quantized.UNIT)
        node = replace(node, inputs=(node.x, Value.of(w), Value.of(bias)), outputs=(y,), scales=scales)
        draw.feeds[node.x] = self.data
        case = quantized.with_followers(draw, quantized.calibrated(draw, Case(node, draw.feeds, EXACT)), followers)
        (self.data,) = case.expected()
        self.quantization = quantized.last_quantization(case.node)
        return case.node


@generator
def block(draw: Draw, kind: type[Block]) -> Case:
    draw.is_dyadic = True
    window = windows.common_window(draw, 2) if draw.chance(0.75) else windows.any_window(draw, 2)
    extent = tuple(max(draw.pick((1, 3, 4, 7, 9, 14, 17, 23, 30)), span) for span in window.span)
    if draw.chance(0.15):  # a layer along time, as keyword spotters have
        window = Window((draw.pick((3, 9, 17)), 1), (draw.between(1, 2), 1), (1, 1), ((draw.between(0, 4), 4), (0, 0)))
        extent = (draw.between(17, 50), 1)
    wide, narrow, outputs = draw.pick(BLOCK_EDGES if draw.chance(0.2) else EDGES), draw.pick(EDGES), draw.pick(EDGES)
    before = draw.pick((POINTWISE, POINTWISE, POINTWISE, None, windows.common_window(draw, 2)))
    if before and before is not POINTWISE:  # a stem
        extent = tuple((n - 1) * step + span for n, step, span in zip(extent, before.stride, before.span, strict=True))
        narrow = draw.between(1, 4)
    has_project = not before or draw.chance(0.7)
    chain = Chain(draw, (draw.batch(), *extent, narrow if before else wide))
    expand = chain.add(Conv, before, wide, False) if before else None
    depthwise = chain.add(DepthwiseConv, window, wide, not has_project)
    node = block_of(expand, depthwise, chain.add(Conv, POINTWISE, outputs, True) if has_project else None)
    feeds = {value: draw.feeds[value] for value in node.reads() if value.constant is None}
    return Case(node, feeds, replace(SUMMED, floor=LARGEST_RESULT) if is_float(draw.dtype) else EXACT)
