"""The custom operators: against LiteRT where it has them, and otherwise against values worked out by hand."""

import struct

import numpy as np
import pytest
from ai_edge_litert.interpreter import OpResolverType
from flatbuffers import flexbuffers

from minirt.core.errors import ModelError, UnsupportedError
from tests.tflite_models import (
    Tensor,
    assert_close,
    build,
    check,
    constant,
    fed,
    feeds_of,
    noise,
    operator,
    run,
    run_litert,
    run_minirt,
)

C_SAME, C_VALID = 1, 2


def pool_struct(padding, window, stride, activation=0):
    return struct.pack("<10i", padding, *stride[::-1], *window[::-1], activation, 0, 0, 0, 0)


def image(rows):
    return np.float32(rows)[None, :, :, None]


def transposed(x, window, padding, output):
    options = struct.pack("<3i", padding, 2, 2)
    return operator(
        "Convolution2DTransposeBias", x, noise(2, *window, 3), noise(2), output=output, custom_options=options
    )


@pytest.mark.parametrize(
    "padding, window, extent", [(C_SAME, (2, 2), (8, 12)), (C_SAME, (4, 3), (8, 12)), (C_VALID, (3, 2), (9, 12))]
)
def test_transposed_convolution_with_bias(padding, window, extent):
    y = transposed(fed(noise(1, 4, 6, 3)), window, padding, Tensor(shape=(1, *extent, 2)))
    check(y, kernels=OpResolverType.AUTO)  # only the XNNPACK delegate knows it

    free = transposed(fed(noise(1, 1, 1, 3), signature=(1, -1, -1, 3)), window, padding, Tensor(shape=(1, 2, 2, 2)))
    assert_close(run_minirt(build(free), feeds_of(y)), run(y))


def pool_with_argmax(x, *settings):
    outputs = [Tensor(), Tensor()]
    return operator("MaxPoolingWithArgmax2D", x, output=outputs, custom_options=pool_struct(*settings))


def test_pooling_counts_indices_within_the_window():
    x = fed(image([[1, 2, 9, 3], [8, 3, 4, 9], [-5, -6, 0, 1], [-7, -4, 2, 1]]))
    assert_close(
        run(*pool_with_argmax(x, C_VALID, (2, 2), (2, 2), 1)),
        [image([[8, 9], [0, 2]]), image([[2.1, 0.1], [3.1, 2.1]])],
    )


@pytest.mark.parametrize("window, stride", [((3, 3), (1, 1)), ((2, 5), (2, 1)), ((3, 2), (2, 2))])
def test_pooling_indices_count_the_padding(window, stride):
    x = noise(2, 5, 3, 2)
    values, indices = run(*pool_with_argmax(fed(x), C_SAME, window, stride))
    totals = [(values.shape[1 + axis] - 1) * stride[axis] + window[axis] - x.shape[1 + axis] for axis in (0, 1)]
    padded = np.pad(x, [(0, 0), *((total // 2, total - total // 2) for total in totals), (0, 0)], constant_values=-9)
    seen = np.lib.stride_tricks.sliding_window_view(padded, window, (1, 2))[:, :: stride[0], :: stride[1]]
    seen = seen.reshape(*values.shape, -1)
    np.testing.assert_array_equal(values, seen.max(-1))
    np.testing.assert_array_equal(indices.astype(int), seen.argmax(-1))


def unpool(x, indices, window, stride):
    return operator("MaxUnpooling2D", x, indices, custom_options=pool_struct(C_SAME, window, stride))


def test_unpooling():
    y = unpool(fed(image([[1, 2], [3, 4]])), fed(image([[0.1, 5.1], [4.1, 2]])), (2, 3), (2, 3))
    assert_close(run(y), [image([[1, 0, 0, 0, 0, 0], [0, 0, 0, 0, 0, 2], [0, 0, 0, 0, 0, 4], [0, 3, 0, 0, 0, 0]])])


def test_unpooling_puts_maxima_back():
    x = noise(2, 4, 6, 3)
    (y,) = run(unpool(*pool_with_argmax(fed(x), C_SAME, (2, 2), (2, 2)), (2, 2), (2, 2)))
    maxima = x.reshape(2, 2, 2, 3, 2, 3).max((2, 4)).repeat(2, 1).repeat(2, 2)
    np.testing.assert_array_equal(y, np.where(x == maxima, x, 0))


def test_unpooling_by_tensorflows_indices_is_refused():
    with pytest.raises(UnsupportedError, match="integer indices"):
        run(unpool(fed(noise(1, 1, 1, 1)), [[[[0]]]], (2, 2), (2, 2)))


def test_resampler():
    samples = {(0, 0): 1, (2, 1): 32, (0.5, 0): 1.5, (1.25, 0.5): 11.25, (-0.5, 0): 0.5, (2.5, 1.5): 8, (-1, 0): 0}
    samples |= {(1, 2): 0, (1e30, 0): 0, (np.nan, 0): 0, (0, -np.inf): 0}
    x = image([[1, 2, 4], [8, 16, 32]])
    warp = np.float32([[list(samples)]] * 2)
    expected = image([list(samples.values())])
    y = operator("Resampler", fed(np.concatenate([x, -x])), fed(warp), custom_options=b"")
    assert_close(run(y), [np.concatenate([expected, -expected])])


DETECTION = {"num_classes": 3, "max_detections": 12, "max_classes_per_detection": 1}
DETECTION |= {"nms_score_threshold": 0.5, "nms_iou_threshold": 0.3}
DETECTION |= {"y_scale": 10.0, "x_scale": 8.0, "h_scale": 5.0, "w_scale": 4.0}
ANCHORS = noise(40, 4, low=0.2, high=0.8)


def detect(*inputs, **changes):
    options = flexbuffers.Dumps({key: value for key, value in (DETECTION | changes).items() if value is not None})
    outputs = [Tensor() for _ in range(4)]
    return operator("TFLite_Detection_PostProcess", *inputs, output=outputs, custom_options=bytes(options))


def check_detections(outputs, rows_each=1):
    """LiteRT leaves the unused rows unwritten."""
    data, feeds = build(*outputs), feeds_of(*outputs)
    *got, count = run_minirt(data, feeds)
    *want, wanted_count = run_litert(data, feeds, OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES)
    assert count.tolist() == wanted_count.tolist() != [0]
    used = int(count[0]) * rows_each
    assert [y.shape for y in got] == [y.shape for y in want]
    assert_close([y[:, :used] for y in got], [y[:, :used] for y in want])
    assert not any(y[:, used:].any() for y in got)


@pytest.mark.parametrize("columns", [3, 4])
@pytest.mark.parametrize(
    "changes, rows_each",
    [
        ({}, 1),
        ({"max_detections": 3, "_output_quantized": True}, 1),
        ({"max_classes_per_detection": 2}, 2),
        ({"use_regular_nms": True}, 1),
        ({"use_regular_nms": True, "detections_per_class": 2, "max_classes_per_detection": 2}, 1),
    ],
)
def test_detection(columns, changes, rows_each):
    check_detections(detect(fed(noise(1, 40, 6)), fed(noise(1, 40, columns, low=0)), ANCHORS, **changes), rows_each)


@pytest.mark.parametrize("regular", [False, True])
def test_quantized_detection_with_tied_scores(regular):
    offsets, scores = fed(noise(1, 40, 4, dtype="uint8"), 0.01, 128), fed(noise(1, 40, 4, dtype="uint8", high=6), 0.125)
    anchors = constant((ANCHORS * 255).astype(np.uint8), 1 / 255)
    check_detections(detect(offsets, scores, anchors, use_regular_nms=regular, max_detections=30))


@pytest.mark.parametrize(
    "changes, error, cause",
    [
        ({"num_classes": None}, ModelError, "num_classes"),
        ({"max_detections": "ten"}, ModelError, "max_detections"),
        ({"num_classes": 7}, ModelError, "scores"),
        ({"soft_nms_sigma": 0.5}, UnsupportedError, "soft_nms_sigma"),
    ],
)
def test_bad_detection_options(changes, error, cause):
    with pytest.raises(error, match=cause):
        run(*detect(fed(noise(1, 40, 4)), fed(noise(1, 40, 4)), ANCHORS, **changes))
