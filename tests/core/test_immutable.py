"""A record behaves as the frozen dataclass that it stands in for."""

import copy
import dataclasses
from typing import ClassVar

import pytest

from minirt.core.immutable import Record


class Point(Record):
    kind: ClassVar[str] = "point"
    x: int
    y: int = 2


class Twin(Point):
    pass


class Pixel(Point, eq=False):
    colour: str = "red"


@dataclasses.dataclass(frozen=True)
class Extended(Point):
    z: int = 3


@pytest.mark.parametrize("same", [Point(1), Point(1, 2), Point(y=2, x=1), Point(1, y=2), copy.deepcopy(Point(1))])
def test_every_spelling_is_the_same_value(same):
    assert (same, hash(same), repr(same)) == (Point(1, 2), hash(Point(1, 2)), "Point(x=1, y=2)")


def test_what_differs():
    pixel = Pixel(1)
    assert len({Point(1), Point(1, 3), Twin(1), pixel, pixel, Pixel(1)}) == 5


def test_the_functions_of_dataclasses_work():
    assert dataclasses.asdict(dataclasses.replace(Pixel(1), y=5)) == {"x": 1, "y": 5, "colour": "red"}
    assert dataclasses.astuple(Extended(1)) == (1, 2, 3)
    assert [field.name for field in dataclasses.fields(Point)] == ["x", "y"]


@pytest.mark.parametrize("values, named", [((), {}), ((1, 2, 3), {}), ((1,), {"x": 1}), ((1, 2), {"z": 1})])
def test_wrong_arguments(values, named):
    with pytest.raises(TypeError, match="Point takes"):
        Point(*values, **named)


def test_it_is_frozen():
    with pytest.raises(dataclasses.FrozenInstanceError):
        Point(1).x = 2
    with pytest.raises(dataclasses.FrozenInstanceError):
        del Point(1).x
