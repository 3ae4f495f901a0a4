"""How a converter's signature is read."""

from functools import partial

import numpy as np
import pytest

from minirt.core.errors import ModelError
from minirt.formats.common import parametric
from minirt.formats.converter import Binding, Converter, Group, Ints, schema_of
from minirt.formats.onnx import binding
from minirt.graph.builder import Builder
from minirt.graph.ir import Value
from minirt.opdefs.elementwise import HardSigmoid

X = Value((2,), np.dtype("float32"))


class Counted(Group):
    tensor: Value
    count: int = 1


class Inner(Group):
    axes: Ints


class Outer(Group):
    inner: Inner
    gain: float = 2.0


def echo(builder: Builder, first: Counted, *others: Counted, how: Outer):
    return [first, *others, how]


def test_groups_are_gathered_and_may_repeat():
    bound = Binding(Converter("Echo", echo), ["a", "", "b", "n", "c"], {"axes": (0,)})
    results = bound(Builder(), [X, None, X, Value.of(np.array(5)), X])
    assert results == [Counted(X, 1), Counted(X, 5), Counted(X, 1), Outer(Inner((0,)), 2.0)]
    assert bound.instructions("node", "Echo", ["y"])[0].needs_data == (3,)


@pytest.mark.parametrize(
    "inputs, attributes, cause",
    [(["a"], {}, "attribute 'axes' is missing"), (["a", "", "", "n"], {"axes": ()}, r"input 2 \(tensor\) is missing")],
)
def test_what_a_group_lacks_is_named(inputs, attributes, cause):
    with pytest.raises(ModelError, match=cause):
        Binding(Converter("Echo", echo), inputs, attributes)


def test_the_fields_of_an_op_are_attributes():
    function = partial(parametric, op=HardSigmoid(0.25, 0.5))
    assert schema_of(function, 1).attributes == {"alpha": float, "beta": float}
    builder = Builder()
    Binding(Converter("HardSigmoid", function), ["x"], {"beta": 0.75})(builder, [X])
    assert builder.nodes[0].op == HardSigmoid(0.25, 0.75)


def test_the_import_that_earlier_manuals_show_still_works():
    assert binding.Converter is Converter
