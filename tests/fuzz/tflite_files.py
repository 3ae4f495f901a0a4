"""Damaged TFLite files, made from a small model for each kind of operator."""

import copy
import functools
import struct

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from tests.formats.tflite.test_control_flow import accumulator, branching, sequence_lstm
from tests.fuzz.mutations import changed_array, changed_bytes, changed_list, integer, number_like
from tests.tflite_models import SAME, VALID, Tensor, constant, describe, fed, noise, operator, pack

STRIDES = {"strideH": 1, "strideW": 1}
PADS = [[0, 0], [1, 1], [1, 1], [0, 0]]
POOL_OPTIONS = struct.pack("<6i", 1, 2, 2, 2, 2, 0)


def models(dtype):
    scale = None if dtype == "float32" else 0.02

    def weights(*shape):
        return constant(noise(*shape, dtype=dtype), scale)

    x = fed(noise(1, 6, 6, 4, dtype=dtype), scale)
    bias = noise(4) if scale is None else constant([1, 2, 3, 4], scale**2)
    window = STRIDES | {"filterHeight": 2, "filterWidth": 3}
    for padding in (SAME, VALID):
        yield operator("CONV_2D", x, weights(4, 3, 3, 4), bias, padding=padding, **STRIDES)
        yield operator("DEPTHWISE_CONV_2D", x, weights(1, 3, 3, 4), bias, padding=padding, depthMultiplier=1, **STRIDES)
        shape = [1, 6, 6, 4] if padding == SAME else [1, 7, 7, 4]
        yield operator(
            "TRANSPOSE_CONV",
            shape,
            weights(4, 2, 2, 4),
            x,
            output=Tensor(dtype, scale=scale),
            padding=padding,
            **STRIDES,
        )
        for kind in ("MAX_POOL_2D", "AVERAGE_POOL_2D", "L2_POOL_2D"):
            yield operator(kind, operator("PAD", x, PADS), padding=padding, **window)
    yield operator("SOFTMAX", operator("FULLY_CONNECTED", x, weights(4, 144), bias, keepNumDims=False), beta=1.0)
    yield operator("BATCH_MATMUL", x, weights(4, 3), adjX=False)
    yield operator("MUL", operator("ADD", x, weights(4), potScaleInt16=True), operator("HARD_SWISH", x))
    yield operator("PRELU", operator("LEAKY_RELU", operator("LOGISTIC", x), alpha=0.1), weights(4))
    yield operator("REDUCE_MAX", operator("MEAN", x, [1, 2], keepDims=True), [0], keepDims=False)
    yield operator("RESIZE_BILINEAR", x, [9, 4], alignCorners=False)
    yield operator("RESIZE_NEAREST_NEIGHBOR", x, [9, 4], alignCorners=False)
    yield operator("TRANSPOSE", operator("RESHAPE", x, [3, -1, 4]), [2, 0, 1])
    yield operator("STRIDED_SLICE", x, [0, 1, 5], [1, 4, 0], [1, 1, -2], endMask=1)
    yield operator("TILE", operator("SLICE", x, [0, 1, 1, 0], [1, 2, -1, 3]), [1, 2, 1, 2])
    yield operator("GATHER", operator("MIRROR_PAD", x, PADS, mode=0), fed(np.int32([1, 0, 3])), axis=1)
    yield operator("CONCATENATION", x, operator("REVERSE_V2", x, [1]), axis=3)
    yield operator("SQUEEZE", operator("PACK", x, x, valuesCount=2, axis=1), squeezeDims=[0])
    yield operator("SPLIT_V", x, [2, -1], 1, output=[Tensor(dtype, scale=scale) for _ in range(2)], numSplits=2)[0]
    yield operator("DEPTH_TO_SPACE", operator("SPACE_TO_DEPTH", x, blockSize=2), blockSize=2)
    yield operator("BATCH_TO_SPACE_ND", operator("SPACE_TO_BATCH_ND", x, [2, 2], PADS[1:3]), [2, 2], PADS[1:3])
    yield operator("BROADCAST_TO", operator("EXPAND_DIMS", x, 0), [2, 3, 6, 6, 4])
    yield operator("ARG_MAX", x, 3, output=Tensor("int32"), outputType=schema.TensorType.INT32)
    yield operator("TOPK_V2", x, 2, output=[Tensor(dtype, scale=scale), Tensor("int32")])[0]
    if scale is None:
        yield operator("ADD", x, operator("FILL", [1, 6, 6, 4], np.float32(1), output=Tensor()))
        yield operator("CONV_3D", operator("EXPAND_DIMS", x, 0), weights(1, 2, 2, 4, 3), strideD=1, **STRIDES)
        pooled = operator("MaxPoolingWithArgmax2D", x, output=[Tensor(), Tensor()], custom_options=POOL_OPTIONS)
        yield operator("MaxUnpooling2D", *pooled, custom_options=POOL_OPTIONS)
        yield operator("Convolution2DTransposeBias", x, weights(4, 2, 2, 4), bias, custom_options=POOL_OPTIONS[:12])
        yield operator("Resampler", x, fed(noise(1, 3, 3, 2)), custom_options=b"")
        places = constant([[0, 1], [0, 5]])
        yield operator("SCATTER_ND", places, operator("GATHER_ND", x, places), [1, 6, 6, 4], output=Tensor())
        yield operator(
            "DYNAMIC_UPDATE_SLICE", operator("CUMSUM", x, 1, reverse=True), weights(1, 2, 2, 4), [0, 1, 1, 0]
        )
        yield operator("ONE_HOT", operator("RANGE", 0, 5, 2), 4, *np.float32([1, 0]), output=Tensor(), axis=-1)
        yield operator("COMPLEX_ABS", operator("RFFT2D", x, [8, 4], output=Tensor("complex64")), output=Tensor())
        boxes, kept = (fed(noise(9, 4)), fed(noise(9)), 3), [Tensor("int32"), Tensor(), Tensor("int32")]
        yield operator("NON_MAX_SUPPRESSION_V5", *boxes, *np.float32([0.5, 0, 0]), output=kept)[0]


@functools.cache
def seeds():
    plain = [describe(y) for dtype in ("float32", "int8", "uint8") for y in models(dtype)]
    return plain + [accumulator(), branching(), sequence_lstm(False, False, True, 3)[0]] * 4


def change_field(rng, table):
    """Any number or list of numbers."""
    fields = {name: value for name, value in vars(table or schema.BufferT()).items() if is_numeric(value)}
    for name in rng.sample(sorted(fields), min(1, len(fields))):
        change = changed_list if isinstance(fields[name], list) else number_like
        setattr(table or schema.BufferT(), name, change(rng, fields[name], 32))


def is_numeric(value):
    return all(isinstance(entry, int | float) for entry in (value if isinstance(value, list) else [value]))


def change_options(rng, model):
    chosen = rng.choice(rng.choice(model.subgraphs).operators)
    if chosen.customOptions is not None:
        chosen.customOptions = changed_array(rng, np.uint8(chosen.customOptions).view(np.int32)).view(np.uint8)
    change_field(rng, chosen.builtinOptions)


def change_contents(rng, model):
    buffers = [buffer for buffer in model.buffers if buffer.data is not None and buffer.data.size % 4 == 0]
    for buffer in rng.sample(buffers, min(1, len(buffers))):
        buffer.data = changed_array(rng, buffer.data.view(np.int32)).view(np.uint8)


def change_input(rng, model):
    graph = model.subgraphs[0]
    tensor = graph.tensors[rng.choice(graph.inputs or [0]) % len(graph.tensors)]
    tensor.shape = changed_list(rng, tensor.shape, 32)


def change_table(rng, model):
    graph = rng.choice(model.subgraphs)
    tensor = rng.choice(graph.tensors)
    change_field(rng, rng.choice([graph, rng.choice(graph.operators), tensor, tensor, *[tensor.quantization] * 3]))


def change_operator(rng, model):
    code = rng.choice(model.operatorCodes)
    code.builtinCode = code.deprecatedBuiltinCode = abs(integer(rng, rng.randrange(128), 8)) % 128


CHANGES = [*[change_options, change_contents] * 3, *[change_input, change_table] * 2, change_operator]


def draw(rng):
    """The bytes of a file, and no feeds."""
    while True:
        model = copy.deepcopy(rng.choice(seeds()))
        for change in rng.choices(CHANGES, k=rng.choice([1, 1, 2, 3])):
            change(rng, model)
        try:
            data = pack(model)
        except (TypeError, struct.error):  # the number does not fit its field
            continue
        return changed_bytes(rng, data) if rng.random() < 0.2 else data, {}
