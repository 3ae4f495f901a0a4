"""A record behaves as the frozen dataclass that it stands in for."""

import copy
import dataclasses
from typing import ClassVar

import pytest

from minirt.core.immutable import Record, replace


class Point(Record):
    kind: ClassVar[str] = "point"
    x: int
    y: int = 2


class Twin(Point):
    pass


class Pixel(Point, eq=False):
    colour: str = "red"


class Extended(Point):
    z: int


@pytest.mark.parametrize("same", [Point(1), Point(1, 2), Point(y=2, x=1), Point(1, y=2), copy.deepcopy(Point(1))])
def test_every_spelling_is_the_same_value(same):
    assert (same, hash(same), repr(same)) == (Point(1, 2), hash(Point(1, 2)), "Point(x=1, y=2)")


def test_what_differs():
    pixel = Pixel(1)
    assert len({Point(1), Point(1, 3), Twin(1), pixel, pixel, Pixel(1)}) == 5


def test_the_functions_of_dataclasses_work():
    assert dataclasses.asdict(dataclasses.replace(Pixel(1), y=5)) == {"x": 1, "y": 5, "colour": "red"}
    assert dataclasses.astuple(Extended(1, z=3)) == (1, 2, 3)
    assert [field.name for field in dataclasses.fields(Point)] == ["x", "y"]


@pytest.mark.parametrize("values, named", [((), {}), ((1, 2, 3), {}), ((1,), {"x": 1}), ((1, 2), {"z": 1})])
def test_wrong_arguments(values, named):
    with pytest.raises(TypeError, match="Point"):
        Point(*values, **named)


def test_it_is_frozen():
    with pytest.raises(dataclasses.FrozenInstanceError):
        Point(1).x = 2
    with pytest.raises(dataclasses.FrozenInstanceError):
        del Point(1).x


def test_replace_changes_a_copy_and_only_known_fields():
    point = Point(1)
    assert (replace(point, y=5), point) == (Point(1, 5), Point(1, 2))
    with pytest.raises(TypeError, match="Point takes"):
        replace(point, z=5)
