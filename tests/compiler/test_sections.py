import numpy as np
import pytest

import minirt
from tests.onnx_models import Net, ints


def sections(net, *outputs):
    """Each section's ops and deciding inputs, once the model has been seen to give the right results."""
    net.check(*outputs)
    found = minirt.load(net.serialize(*outputs))._runner.walk(net.feeds)
    return [([step.kind for step in section.instructions], section.deciding) for _, section, _ in found]


def test_a_chain_of_shapes_cuts_nothing():
    net = Net()
    x = net.op("Relu", net.input(2, 3, 4, dims=["batch", 3, 4]))
    shape = net.op("Concat", net.op("Gather", net.op("Shape", x), ints(0)), ints(-1), axis=0)
    assert sections(net, net.op("Reshape", x, shape)) == [(["Relu", "Shape", "Gather", "Concat", "Reshape"], set())]


def test_a_shape_that_is_fed_decides_the_plan():
    net = Net()
    x, shape = net.input(2, 6), net.feed(ints(3, 4))
    y = net.op("Reshape", x, shape)
    assert sections(net, y, shape) == [(["Reshape"], {shape})]
    model = minirt.load(net.serialize(y))
    for sizes in [(3, 4), (12, 1), (3, 4)]:
        np.testing.assert_array_equal(model(net.feeds[x], ints(*sizes)), net.feeds[x].reshape(sizes), strict=True)


def test_a_computed_shape_starts_a_section():
    net = Net()
    x, shape = net.op("Relu", net.input(2, 6)), net.op("Abs", net.feed(ints(-3, 4)))
    assert sections(net, net.op("Reshape", x, shape), x) == [(["Relu", "Abs"], set()), (["Reshape"], {shape})]


def test_a_size_that_depends_on_data_has_a_section_of_its_own():
    net = Net()
    x = net.input(9)
    y = net.op("Gather", x, net.op("NonZero", net.op("Relu", x)))
    assert [kinds for kinds, _ in sections(net, y)] == [["Relu"], ["NonZero"], ["Gather"]]
    model = minirt.load(net.serialize(y))
    for numbers in (net.feeds[x], -net.feeds[x], np.zeros(9, np.float32)):
        assert model(numbers).tolist() == [numbers[numbers > 0].tolist()]


def test_inputs_and_constants_can_be_outputs_of_a_model_that_ends_in_such_a_section():
    net = Net()
    x, constant = net.input(9), net.constant(ints(1, 2))
    y = net.op("NonZero", x)
    results = minirt.load(net.serialize(y)).run(net.feeds, outputs=[y, x, constant])
    assert [array.tolist() for array in results.values()] == [[list(range(9))], net.feeds[x].tolist(), [1, 2]]
    assert not np.shares_memory(results[x], net.feeds[x])


def test_only_what_the_outputs_need_is_run():
    net = Net()
    x = net.op("Relu", net.input(3))
    model = minirt.load(net.serialize(net.op("NonZero", x)))
    ((_, section, _),) = model._runner_for([x]).walk(net.feeds)
    assert [step.kind for step in section.instructions] == ["Relu"]
    with pytest.raises(minirt.MinirtError, match="no tensor named 'missing'"):
        model.run(net.feeds, outputs=["missing"])
