"""Custom operators: the post-process of SSD detectors, and those of MediaPipe."""

import struct

import numpy as np
import tflite

from minirt.core.dtypes import INT64, Shape, is_float
from minirt.core.errors import ModelError
from minirt.formats.tflite.converter import Call, Converter, Weighted
from minirt.formats.tflite.operators.windows import bias_vector, convolve_transposed, per_axis, pool_op
from minirt.formats.tflite.options import read_number_map
from minirt.formats.tflite.schema import MAX_ELEMENTS, Operator, Options, possible_shape
from minirt.graph.ir import Value
from minirt.opdefs.base import require, require_shape
from minirt.opdefs.boxes import DetectionPostProcess
from minirt.opdefs.elementwise import Add, Div, Mul, Sub
from minirt.opdefs.grid_sample import Resampler
from minirt.opdefs.pool import MaxPool, MaxPoolIndices, MaxUnpool

# MediaPipe's options are the bytes of a C struct of int32s, whose padding enum is not the schema's.
STRUCT_PADDINGS = {1: tflite.Padding.SAME, 2: tflite.Padding.VALID}
STRIDE_FIELDS = ("padding", "stride_w", "stride_h")
POOL_FIELDS = (*STRIDE_FIELDS, "filter_width", "filter_height", "fused_activation_function")

# MediaPipe keeps indices in floats, and adds this so that truncating one is safe at any precision.
INDEX_MARGIN = 0.1

DETECTION_DEFAULTS = {"detections_per_class": 100, "use_regular_nms": False}
DETECTION_COUNTS = ("num_classes", "max_detections", "max_classes_per_detection", "detections_per_class")
DETECTION_SCALES = ("y_scale", "x_scale", "h_scale", "w_scale")
DETECTION_KEYS = (*DETECTION_COUNTS, *DETECTION_SCALES, "nms_score_threshold", "nms_iou_threshold", "use_regular_nms")


def read_struct(data: bytes, fields: tuple[str, ...]) -> Options:
    size = 4 * len(fields)
    if len(data) < size:
        raise ModelError(f"its custom options need {size} bytes, got {len(data)}")
    options = Options(**dict(zip(fields, struct.unpack_from(f"<{len(fields)}i", data), strict=True)), rest=data[size:])
    if options.padding not in STRUCT_PADDINGS:
        raise ModelError(f"padding {options.padding} is neither 1 (same) nor 2 (valid)")
    options.padding = STRUCT_PADDINGS[options.padding]
    return options


def stride_options(data: bytes) -> Options:
    return read_struct(data, STRIDE_FIELDS)


def pool_options(data: bytes) -> Options:
    """The rest of this struct is room for the kernel's own workings."""
    return read_struct(data, POOL_FIELDS)


def transposed_extent(call: Call, x: Value, w: Value) -> Shape:
    """No input gives the output's size. LiteRT takes it from the file; for other inputs we use MediaPipe's rule."""
    declared = call.operator.inputs[0]
    if declared and declared.shape[1:] == x.shape[1:] and len(call.output.shape) == 4:
        return call.output.shape[1:3]
    stride, extent = per_axis(call, "stride_{}"), []
    require(min(stride) >= 1, f"stride must be at least 1, got {stride}")
    for length, taps, step in zip(x.shape[1:3], w.shape[1:3], stride, strict=True):
        cropped = max(0, taps - 1 - (length - 1) % step) if call.options.padding == tflite.Padding.SAME else 0
        extent.append((length - 1) * step + taps - cropped)
    return tuple(extent)


def transpose_conv_bias(call: Call) -> Value:
    x, w = call.input_of_rank(0, 4), call.input_of_rank(1, 4)
    return convolve_transposed(call, x, w, bias_vector(call, 2), transposed_extent(call, x, w))


def transpose_conv_bias_refusal(operator: Operator, options: Options) -> str | None:
    return "with options beyond padding and strides" if any(options.rest) else None


def window_corners(call: Call, windows: Shape, width: int, before: Shape = (0, 0)) -> Value:
    """The position of each window's top left corner in an image `width` wide, as [rows, columns, 1]."""
    call.builder.require_table(windows)
    rows, columns = np.indices(windows, np.int64)
    top, left = rows * call.options.stride_h - before[0], columns * call.options.stride_w - before[1]
    return call.builder.constant((top * width + left)[..., None])


def with_row_length(call: Call, positions: Value, old: int, new: int) -> Value:
    """Turn `row * old + column` into `row * new + column`."""
    rows = call.emit(Div(), positions, call.builder.constant(old, INT64))
    return call.emit(Add(), positions, call.emit(Mul(), rows, call.builder.constant(new - old, INT64)))


def max_pool_with_argmax(call: Call) -> tuple[Value, Value]:
    """MediaPipe counts an index within its window, and MaxPoolIndices within the image."""
    op = pool_op(call, MaxPoolIndices)
    in_image = call.emit(op, call.x)
    # With rows as long as the padded image's, no window wraps around the end of one.
    width = call.x.shape[2]
    padded_width = width + sum(op.padding[1])
    corners = window_corners(call, in_image.shape[1:3], padded_width, tuple(before for before, _ in op.padding))
    from_corner = call.emit(Sub(), with_row_length(call, in_image, width, padded_width), corners)
    in_window = call.builder.cast(with_row_length(call, from_corner, padded_width, op.window[1]), call.x.dtype)
    indices = call.emit(Add(), in_window, call.builder.constant(INDEX_MARGIN, call.x.dtype))
    return call.emit(pool_op(call, MaxPool), call.x), indices


def max_unpool(call: Call) -> Value:
    """Whatever the padding, the output is the input times the window."""
    x, indices, options = call.input_of_rank(0, 4), call.input(1), call.options
    require_shape("indices", indices, x.shape)
    window, stride = (options.filter_height, options.filter_width), per_axis(call, "stride_{}")
    require(min(window + stride) >= 1, f"window {window} and stride {stride} must be at least 1")
    _, height, width, _ = possible_shape((x.shape[0], x.shape[1] * window[0], x.shape[2] * window[1], x.shape[3]))
    from_corner = with_row_length(call, call.builder.cast(indices, INT64), window[1], width)
    positions = call.emit(Add(), from_corner, window_corners(call, x.shape[1:3], width))
    return call.emit(MaxUnpool((height, width)), x, positions)


def max_unpool_refusal(operator: Operator, options: Options) -> str | None:
    if any(tensor and not is_float(tensor.dtype) for tensor in operator.inputs[1:]):
        return "with integer indices"  # TensorFlow has an operator of this name too, which counts them differently
    if options.stride_h > options.filter_height or options.stride_w > options.filter_width:
        return "with a stride larger than its window"
    if options.fused_activation_function:
        return "with a fused activation"
    return None


def resampler(call: Call) -> Value:
    return call.emit(Resampler(), *call.inputs)


def detection_options(data: bytes) -> Options:
    entries = DETECTION_DEFAULTS | read_number_map(data)
    # A key that starts with an underscore is a note that the converter left for itself.
    options = Options(unknown=sorted(key for key in entries if key not in DETECTION_KEYS and not key.startswith("_")))
    for key in DETECTION_KEYS:
        number = entries.get(key)
        if number is None or (key in DETECTION_COUNTS and not 0 <= number <= MAX_ELEMENTS):
            raise ModelError(f"its custom options need a usable number for {key!r}, got {number}")
        with np.errstate(all="ignore"):  # in float32, so that a score can equal its threshold
            setattr(options, key, int(number) if key in DETECTION_COUNTS else float(np.float32(number)))
    return options


def detection_refusal(operator: Operator, options: Options) -> str | None:
    return f"with the options {', '.join(map(repr, options.unknown))}" if options.unknown else None


def detection_post_process(call: Call) -> tuple[Value, ...]:
    options = call.options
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
    return call.builder.emit_all(op, *call.inputs)


CONVERTERS = {
    "Convolution2DTransposeBias": Converter(
        transpose_conv_bias, 3, stride_options, weighted=Weighted(), refusal=transpose_conv_bias_refusal
    ),
    "MaxPoolingWithArgmax2D": Converter(max_pool_with_argmax, 1, pool_options, outputs=2),
    "MaxUnpooling2D": Converter(max_unpool, 2, pool_options, refusal=max_unpool_refusal),
    "Resampler": Converter(resampler, 2),
    "TFLite_Detection_PostProcess": Converter(
        detection_post_process, 3, detection_options, outputs=4, refusal=detection_refusal
    ),
}
