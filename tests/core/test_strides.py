import itertools

import numpy as np
import pytest

from minirt.core.strides import dense_strides, is_dense, merge_axes, pixel_stride, reshaped_strides
from minirt.testing.case import Draw
from minirt.testing.cases.movement import regrouped
from minirt.testing.suite import READABLE
from tests.effort import scaled


def addresses(shape, strides):
    """Of every element, in row-major order."""
    return [int(np.dot(index, strides)) for index in itertools.product(*map(range, shape))]


def random_views():
    for seed in range(scaled(400)):
        draw = Draw([seed], np.dtype("float32"))
        shape = tuple(draw.pick((1, 2, 3, 4)) for _ in range(draw.between(1, 4)))
        yield draw, shape, draw.pick(READABLE)(draw, shape)


def test_dense_strides_are_numpys():
    assert dense_strides((2, 3, 4)) == np.empty((2, 3, 4), np.uint8).strides
    assert dense_strides(()) == ()


def test_merged_axes_walk_every_operand_as_before():
    for draw, shape, strides in random_views():
        operands = strides, draw.pick(READABLE)(draw, shape)
        sizes, merged = merge_axes(shape, *operands)
        assert 1 not in sizes
        assert [addresses(sizes, own) for own in merged] == [addresses(shape, own) for own in operands]


def test_a_reshape_is_a_view_exactly_when_some_strides_fit():
    for draw, shape, strides in random_views():
        new_shape, walk = regrouped(draw, shape), addresses(shape, strides)
        only_candidate = [walk[step % len(walk)] for step in dense_strides(new_shape)]
        found = reshaped_strides(shape, strides, new_shape)
        assert (found is not None) == (addresses(new_shape, only_candidate) == walk)
        assert found is None or addresses(new_shape, found) == walk


def test_dense_means_one_element_after_another():
    for _, shape, strides in random_views():
        walk = addresses(shape, strides)
        assert is_dense(shape, strides) == (walk == list(range(len(walk))))


def test_a_pixel_stride_describes_the_whole_view():
    for _, shape, strides in random_views():
        walk, channels = addresses(shape, strides), shape[-1]
        step = walk[channels] if len(walk) > channels else channels
        fits = step >= channels and addresses((len(walk) // channels, channels), (step, 1)) == walk
        assert pixel_stride(shape, strides) == (step if fits else None)


@pytest.mark.parametrize("shape", [(), (0, 3), (3, 0)])
def test_scalars_and_empty_tensors_are_dense(shape):
    assert is_dense(shape, (7,) * len(shape))
    assert reshaped_strides(shape, (7,) * len(shape), (1, *shape)) is not None
