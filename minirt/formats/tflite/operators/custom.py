"""Custom operators: the post-process of SSD detectors, and those of MediaPipe."""

import struct
from collections.abc import Sequence
from functools import partial

import numpy as np

from minirt.core.dtypes import INT64, Shape, is_float
from minirt.core.errors import ModelError, UnsupportedError
from minirt.formats.common import binary, with_scalar
from minirt.formats.converter import Values
from minirt.formats.tflite.conversion import LiteConverter, Rank4, Vector
from minirt.formats.tflite.layouts import PADDING_SAME, PADDING_VALID
from minirt.formats.tflite.operators.windows import per_axis, pool, pool_op, transpose_conv
from minirt.formats.tflite.options import read_flex_map
from minirt.formats.tflite.schema import MAX_ELEMENTS, Operator, Options, possible_shape
from minirt.graph.builder import Builder
from minirt.graph.ir import Value
from minirt.opdefs.base import require, require_shape
from minirt.opdefs.boxes import DetectionPostProcess
from minirt.opdefs.elementwise import Add, Div, Mul, Sub
from minirt.opdefs.grid_sample import Resampler
from minirt.opdefs.pool import MaxPool, MaxPoolIndices, MaxUnpool

# MediaPipe's options are the bytes of a C struct of int32s, whose padding enum is not the schema's. The rest of a
# pool's struct is room for the kernel's own workings.
STRUCT_PADDINGS = {1: PADDING_SAME, 2: PADDING_VALID}
STRIDE_FIELDS = ("padding", "stride_w", "stride_h")
POOL_FIELDS = (*STRIDE_FIELDS, "filter_width", "filter_height", "fused_activation_function")

# MediaPipe keeps indices in floats, and adds this so that truncating one is safe at any precision.
INDEX_MARGIN = 0.1

DETECTION_DEFAULTS = {"detections_per_class": 100, "use_regular_nms": False}
DETECTION_COUNTS = ("num_classes", "max_detections", "max_classes_per_detection", "detections_per_class")
DETECTION_SCALES = ("y_scale", "x_scale", "h_scale", "w_scale")
DETECTION_KEYS = (*DETECTION_COUNTS, *DETECTION_SCALES, "nms_score_threshold", "nms_iou_threshold", "use_regular_nms")


def read_struct(fields: tuple[str, ...], data: bytes) -> Options:
    size = 4 * len(fields)
    if len(data) < size:
        raise ModelError(f"its custom options need {size} bytes, got {len(data)}")
    options = Options(**dict(zip(fields, struct.unpack_from(f"<{len(fields)}i", data), strict=True)), rest=data[size:])
    if options.padding not in STRUCT_PADDINGS:
        raise ModelError(f"padding {options.padding} is neither 1 (same) nor 2 (valid)")
    options.padding = STRUCT_PADDINGS[options.padding]
    return options


def transposed_extent(x: Value, w: Value, operator: Operator, options: Options) -> Sequence[int]:
    """No input gives the output's size. LiteRT takes it from the file; for other inputs we use MediaPipe's rule."""
    declared = operator.inputs[0]
    if declared and declared.shape[1:] == x.shape[1:] and len(operator.outputs[0].shape) == 4:
        return operator.outputs[0].shape[1:3]
    stride = per_axis(options, "stride_{}")
    require(min(stride) >= 1, f"stride must be at least 1, got {stride}")
    extent = []
    for length, taps, step in zip(x.shape[1:3], w.shape[1:3], stride, strict=True):
        cropped = max(0, taps - 1 - (length - 1) % step) if options.padding == PADDING_SAME else 0
        extent.append((length - 1) * step + taps - cropped)
    return extent


def transpose_conv_bias(
    builder: Builder, x: Rank4, w: Rank4, bias: Vector, *, operator: Operator, options: Options
) -> Value:
    shape = (x.shape[0], *transposed_extent(x, w, operator, options), w.shape[0])
    return transpose_conv(builder, shape, w, x, bias, options=options)


def strides_refusal(operator: Operator, options: Options) -> str | None:
    return "options beyond padding and strides" if any(options.rest) else None


def window_corners(builder: Builder, options: Options, windows: Shape, width: int, before: Shape = (0, 0)) -> Value:
    """The position of each window's top left corner in an image `width` wide, as [rows, columns, 1]."""
    builder.require_table(windows)
    rows, columns = np.indices(windows, np.int64)
    top = rows * options.stride_h - before[0]
    left = columns * options.stride_w - before[1]
    return builder.constant((top * width + left)[..., None])


def with_row_length(builder: Builder, positions: Value, old: int, new: int) -> Value:
    """Turn `row * old + column` into `row * new + column`."""
    rows = with_scalar(builder, Div(), positions, old)
    return builder.emit(Add(), positions, with_scalar(builder, Mul(), rows, new - old))


def max_pool_with_argmax(builder: Builder, x: Rank4, *, options: Options) -> tuple[Value, Value]:
    """MediaPipe counts an index within its window, and MaxPoolIndices within the image."""
    op = pool_op(MaxPoolIndices, x, options)
    in_image = builder.emit(op, x)
    # With rows as long as the padded image's, no window wraps around the end of one.
    padded_width = x.shape[2] + sum(op.padding[1])
    before = tuple(pair[0] for pair in op.padding)
    corners = window_corners(builder, options, in_image.shape[1:3], padded_width, before)
    from_corner = builder.emit(Sub(), with_row_length(builder, in_image, x.shape[2], padded_width), corners)
    in_window = builder.cast(with_row_length(builder, from_corner, padded_width, op.window[1]), x.dtype)
    indices = with_scalar(builder, Add(), in_window, INDEX_MARGIN)
    return pool(MaxPool, builder, x, options=options), indices


def max_unpool(builder: Builder, x: Rank4, indices: Value, *, options: Options) -> Value:
    """Whatever the padding, the output is the input times the window."""
    require_shape("indices", indices, x.shape)
    window = options.filter_height, options.filter_width
    stride = per_axis(options, "stride_{}")
    require(min(window + stride) >= 1, f"window {window} and stride {stride} must be at least 1")
    _, height, width, _ = possible_shape((x.shape[0], x.shape[1] * window[0], x.shape[2] * window[1], x.shape[3]))
    from_corner = with_row_length(builder, builder.cast(indices, INT64), window[1], width)
    positions = builder.emit(Add(), from_corner, window_corners(builder, options, x.shape[1:3], width))
    return builder.emit(MaxUnpool((height, width)), x, positions)


def max_unpool_refusal(operator: Operator, options: Options) -> str | None:
    if any(tensor and not is_float(tensor.dtype) for tensor in operator.inputs[1:]):
        return "integer indices"  # TensorFlow has an operator of this name too, which counts them differently
    if options.stride_h > options.filter_height or options.stride_w > options.filter_width:
        return "a stride larger than its window"
    return "a fused activation" if options.fused_activation_function else None


def detection_options(data: bytes) -> Options:
    entries = DETECTION_DEFAULTS | read_flex_map(data)
    # A key that starts with an underscore is a note that the converter left for itself.
    if unknown := sorted(key for key in entries if key not in DETECTION_KEYS and not key.startswith("_")):
        raise UnsupportedError(f"the options {', '.join(map(repr, unknown))}")
    options = Options()
    for key in DETECTION_KEYS:
        number = entries.get(key)
        if not isinstance(number, int | float) or (key in DETECTION_COUNTS and not 0 <= number <= MAX_ELEMENTS):
            raise ModelError(f"its custom options need a usable number for {key!r}, got {number!r:.40}")
        with np.errstate(all="ignore"):  # in float32, so that a score can equal its threshold
            setattr(options, key, int(number) if key in DETECTION_COUNTS else float(np.float32(number)))
    return options


def detect(builder: Builder, offsets: Value, scores: Value, anchors: Value, *, options: Options) -> Values:
    possible_shape((options.max_detections, options.max_classes_per_detection, 4))
    op = DetectionPostProcess(
        classes=options.num_classes,
        max_detections=options.max_detections,
        score_threshold=options.nms_score_threshold,
        iou_threshold=options.nms_iou_threshold,
        offset_scales=tuple(getattr(options, key) for key in DETECTION_SCALES),
        classes_per_detection=options.max_classes_per_detection,
        per_class=bool(options.use_regular_nms),
        max_per_class=options.detections_per_class,
    )
    return builder.emit_all(op, offsets, scores, anchors)


read_strides = partial(read_struct, STRIDE_FIELDS)
read_pool = partial(read_struct, POOL_FIELDS)
TABLE = (
    LiteConverter("Convolution2DTransposeBias", transpose_conv_bias, options=read_strides, refusal=strides_refusal),
    LiteConverter("MaxPoolingWithArgmax2D", max_pool_with_argmax, options=read_pool),
    LiteConverter("MaxUnpooling2D", max_unpool, options=read_pool, refusal=max_unpool_refusal),
    LiteConverter("Resampler", partial(binary, Resampler())),
    LiteConverter("TFLite_Detection_PostProcess", detect, options=detection_options),
)
