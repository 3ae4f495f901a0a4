"""Random ONNX networks with a free batch, height and width, with the shape arithmetic that exporters write."""

import numpy as np

from tests.onnx_models import Net, floats, ints

FAR = 2**62


class FreeGraph(Net):
    """Each move takes a map of `self.channels` channels and gives another. Some work only for some sizes."""

    def __init__(self, seed):
        super().__init__(seed)
        self.channels = self.first_channels = self.pick(1, 3, 8, 20)
        x = self.input(1, self.channels, 1, 1, dims=["n", self.channels, "h", "w"])
        self.outputs = []
        self.moves = []
        for _ in range(self.rng.integers(2, 7)):
            self.moves.append(self.pick(*MOVES))
            x = self.moves[-1](self, x)
            if self.rng.random() < 0.25:
                self.outputs.append(self.pick(*HEADS)(self, x))
        self.outputs.append(self.op("Identity", x))

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def file(self, shape=("n", None, "h", "w")):
        model = self.model(*self.outputs)
        for dim, size in zip(model.graph.input[0].type.tensor_type.shape.dim, shape, strict=True):
            if isinstance(size, int):
                dim.dim_value = size
        return model.SerializeToString()

    def size(self, x, axis):
        """As a tensor of one element."""
        return self.op("Unsqueeze", self.op("Gather", self.op("Shape", x), np.int64(axis)), ints(0))

    def padding(self, size):
        return self.pick({"pads": [size // 2] * 4}, {"auto_pad": "SAME_UPPER"}, {"pads": [0, 1, 1, 0]})

    def layer(self, x, outputs, size, groups=1, **attributes):
        w = self.weights(outputs, self.channels // groups, size, size)
        self.channels = outputs
        return self.op("Conv", x, w, self.random(outputs), group=groups, **attributes)


def conv(g, x):
    size = g.pick(1, 3, 3, 5)
    y = g.layer(x, g.pick(4, 8, 16, 33, 48), size, strides=[g.pick(1, 1, 2)] * 2, **g.padding(size))
    return g.op(g.pick("Relu", "HardSwish", "Identity"), y)


def depthwise(g, x):
    size = g.pick(3, 5)
    return g.layer(x, g.channels, size, g.channels, strides=[g.pick(1, 2), g.pick(1, 2)], **g.padding(size))


def residual(g, x):
    return g.op("Add", x, g.layer(x, g.channels, 3, pads=[1] * 4))


def transposed(g, x):
    w = g.weights(g.channels, g.pick(2, 12), *[g.pick(2, 3)] * 2)
    g.channels = w.shape[1]
    return g.op("ConvTranspose", x, w, strides=[2, 2], **g.pick({}, {"auto_pad": "SAME_UPPER"}))


def quantized(g, x):
    def rounded(y):
        return g.op(
            "DequantizeLinear", g.op("QuantizeLinear", y, np.float32(0.05), np.int8(3)), np.float32(0.05), np.int8(3)
        )

    groups, size = g.pick(1, g.channels), g.pick(1, 3)
    w = g.op("DequantizeLinear", g.random(g.channels, g.channels // groups, size, size, dtype="i1"), np.float32(0.002))
    y = rounded(g.op("Conv", rounded(x), w, group=groups, **g.padding(size)))
    return rounded(g.op(g.pick("AveragePool", "MaxPool"), y, kernel_shape=[2, 2], pads=[0, 0, 1, 1]))


def pool(g, x):
    """It covers the whole map at some sizes."""
    options = g.pick({}, {"ceil_mode": 1}, {"auto_pad": "SAME_LOWER"})
    return g.op(g.pick("MaxPool", "AveragePool"), x, kernel_shape=[g.pick(2, 3)] * 2, strides=[2, 2], **options)


def gate(g, x):
    return g.op("Mul", x, g.op("Sigmoid", g.layer(g.op("GlobalAveragePool", x), g.channels, 1)))


def resize(g, x):
    mode = g.pick(
        {"mode": "nearest"}, {"mode": "linear"}, {"mode": "linear", "coordinate_transformation_mode": "align_corners"}
    )
    y = g.op("Resize", x, None, floats(1, 1, g.pick(0.7, 2), g.pick(1, 1.5)), **mode)
    if g.pick(True, False):
        return y
    g.channels *= 2
    return g.op("Concat", x, g.op("Resize", y, None, None, g.op("Shape", x), **mode), axis=1)


def pad(g, x):
    return g.op("Pad", x, ints(0, 0, 1, 0, 0, 0, 2, 1), mode=g.pick("constant", "edge", "reflect"))


def crop(g, x):
    half = g.op("Div", g.size(x, 3), ints(2))
    cuts = g.pick(
        (ints(1), ints(FAR)), (ints(0), ints(5)), (half, ints(FAR)), (ints(-1), ints(-FAR), ints(3), ints(-2))
    )
    return g.op("Slice", x, *cuts, *[ints(3)] * (len(cuts) == 2))


def shuffle(g, x):
    groups = 2 - g.channels % 2
    shape = g.op("Concat", g.size(x, 0), ints(groups, -1), g.size(x, 2), g.size(x, 3), axis=0)
    return g.op("Reshape", g.op("Transpose", g.op("Reshape", x, shape), perm=[0, 2, 1, 3, 4]), g.op("Shape", x))


def attention(g, x):
    tokens = g.op(
        "Reshape", g.op("MaxPool", x, kernel_shape=[4, 4], strides=[4, 4], auto_pad="SAME_UPPER"), ints(0, 0, -1)
    )
    scores = g.op("MatMul", g.op("Transpose", g.op("Reshape", x, ints(0, 0, -1)), perm=[0, 2, 1]), tokens)
    y = g.op("MatMul", tokens, g.op("Transpose", g.op("Softmax", scores), perm=[0, 2, 1]))
    return g.op("Reshape", y, g.op("Cast", g.op("Cast", g.op("Shape", x), to=6), to=7))


def positions(g, x):
    """Constants that follow from the sizes."""
    width = g.op("Cast", g.op("Squeeze", g.size(x, 3)), to=1)
    return g.op("Div", g.op("Add", x, g.op("Range", np.float32(0), width, np.float32(1))), width)


def scaled_layer(g, x):
    """A factor that is folded into the weights, and differs from shape to shape."""
    return g.op("Div", g.layer(x, 8, 1), g.op("Cast", g.size(x, 2), to=1))


def normalised(g, x):
    return g.op("InstanceNormalization", x, g.random(g.channels), g.random(g.channels))


def swapped(g, x):
    return g.op("Transpose", x, perm=[0, 1, 3, 2])


def classifier(g, x):
    return g.op("Gemm", g.op("Flatten", g.op("GlobalMaxPool", x)), g.weights(g.channels, 40))


def boxes(g, x):
    return g.op("Reshape", g.op("Transpose", x, perm=[0, 2, 3, 1]), ints(0, -1, g.pick(g.channels, 2)))


def detections(g, x):
    """How many there are depends on the data."""
    flat = g.op("Reshape", x, ints(-1))
    found = g.op("Squeeze", g.op("NonZero", g.op("Greater", flat, np.float32(1))), ints(0))
    return g.op("Mul", g.op("Sigmoid", g.op("Gather", flat, found)), np.float32(2))


def in_numpy(g, x):
    return g.op("ArgMax", x, axis=g.pick(1, 3))


MOVES = (conv, conv, conv, depthwise, residual, transposed, quantized, pool, pool, gate, resize, pad, crop, shuffle)
MOVES += (attention, positions, scaled_layer, normalised, swapped)
HEADS = (classifier, boxes, detections, in_numpy)
