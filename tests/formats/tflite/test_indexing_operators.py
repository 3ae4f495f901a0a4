"""Operators on indices and on signals, against LiteRT."""

import numpy as np
import pytest

from tests.tflite_models import Tensor, check, fed, noise, operator, run


def integers(*rows):
    return np.array(rows, np.int32)


def test_gather_and_scatter_by_coordinates():
    places = fed(integers([1, 2], [0, 0], [1, 2]))
    check(operator("GATHER_ND", fed(noise(2, 3, 4)), places))
    check(operator("SCATTER_ND", places, fed(noise(3, 4)), [2, 3, 4], output=Tensor()))


def test_where_gives_as_many_rows_as_are_true():
    check(operator("WHERE", fed(noise(3, 4, dtype="bool")), output=Tensor("int64")))


@pytest.mark.parametrize("start", [(0, 1), (-1, 9)])
def test_dynamic_update_slice(start):
    check(operator("DYNAMIC_UPDATE_SLICE", fed(noise(4, 5)), fed(noise(2, 2)), fed(integers(*start))))


def test_ranges_and_the_like():
    check(operator("RANGE", fed(np.array(2, np.int32)), 11, 4), operator("ZEROS_LIKE", fed(noise(2, 3))))
    check(operator("ONE_HOT", fed(integers(0, 2, -1, 5)), 3, np.float32(2), np.float32(-1), output=Tensor(), axis=0))
    check(*(operator(kind, fed(integers(-9, 12)), [1, 2]) for kind in ("BITWISE_XOR", "RIGHT_SHIFT")))


@pytest.mark.parametrize("exclusive", [False, True])
@pytest.mark.parametrize("reverse", [False, True])
def test_running_sums(exclusive, reverse):
    check(operator("CUMSUM", fed(noise(3, 4)), -1, exclusive=exclusive, reverse=reverse))


@pytest.mark.parametrize("sigma", [None, 0, 0.5])
@pytest.mark.parametrize("most", [3, 40])
def test_non_max_suppression(sigma, most):
    outputs = [Tensor("int32"), *[Tensor()] * (sigma is not None), Tensor("int32")]
    numbers = [np.float32(number) for number in (0.3, -0.5, sigma) if number is not None]
    kind = "NON_MAX_SUPPRESSION_V4" if sigma is None else "NON_MAX_SUPPRESSION_V5"
    check(*operator(kind, fed(noise(30, 4)), fed(noise(30, low=0)), most, *numbers, output=outputs))


@pytest.mark.parametrize(("shape", "lengths"), [((3, 1, 20), (1, 32)), ((2, 4, 9), (4, 8)), ((3, 8), (8, 8))])
def test_the_fourier_transform(shape, lengths):
    spectrum = operator("RFFT2D", fed(noise(*shape)), lengths, output=Tensor("complex64"))
    check(*(operator(kind, spectrum, output=Tensor()) for kind in ("COMPLEX_ABS", "REAL", "IMAG", "CAST")))


def test_a_cast_from_float_saturates():
    (y,) = run(operator("CAST", fed(np.float32([-3, 258, 7.9])), output=Tensor("uint8")))
    assert y.tolist() == [0, 255, 7]
