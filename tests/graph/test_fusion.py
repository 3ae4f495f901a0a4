import pytest

from minirt.core.immutable import replace
from minirt.graph.passes.fusion import fused_epilogues
from minirt.graph.passes.rewrite import rewrite
from minirt.opdefs.elementwise import Add, Cast, Greater, Mul, Relu, Sigmoid, Sub, Tanh
from tests.graphs import Sketch, outline


def fuse(graph):
    return rewrite(graph, fused_epilogues, lambda node: node.op.name == "Conv" and len(node.epilogue) <= 3)


@pytest.fixture
def sketch():
    return Sketch()


def test_a_residual_block_is_one_node(sketch):
    x = sketch.input(1, 5, 6, 4)
    y = sketch.emit(Relu(), sketch.emit(Sub(), x, sketch.layer(x, 4, padding=1)))
    graph = sketch.after(fuse, y)
    assert outline(graph) == ["Conv+Sub+Relu"]
    assert graph.nodes[0].epilogue[0].operand_first


def test_the_fused_node_waits_for_its_operand(sketch):
    x = sketch.input(1, 5, 6, 4)
    y = sketch.emit(Add(), sketch.layer(x, 4, padding=1), sketch.emit(Tanh(), x))
    assert outline(sketch.after(fuse, y)) == ["Tanh", "Conv+Add"]


def test_the_back_end_ends_the_chain(sketch):
    y = sketch.layer(sketch.input(1, 5, 6, 4), 4)
    for _ in range(4):
        y = sketch.emit(Tanh(), y)
    assert outline(sketch.after(fuse, y)) == ["Conv+Tanh+Tanh+Tanh", "Tanh"]


@pytest.mark.parametrize(
    "outputs",
    [
        lambda s, y: [s.emit(Relu(), y), y],
        lambda s, y: [s.emit(Relu(), y), s.emit(Sigmoid(), y)],
        lambda s, y: [s.emit(Mul(), y, y)],
        lambda s, y: [s.emit(Add(), y, s.input(2, 3, 4, 4))],
        lambda s, y: [s.emit(Greater(), y, s.number(0))],
        lambda s, y: [s.emit(Cast("float16"), y)],
    ],
    ids=["an output", "two readers", "read twice", "broadcast", "compared", "cast"],
)
def test_a_result_that_must_survive_or_changes_type_is_not_fused(sketch, outputs):
    graph = sketch.after(fuse, *outputs(sketch, sketch.layer(sketch.input(1, 5, 6, 4), 4)))
    assert outline(graph)[0] == "Conv"


def test_a_pinned_node_runs_on_its_own(sketch):
    y = sketch.emit(Relu(), sketch.layer(sketch.input(1, 5, 6, 4), 4))
    sketch.nodes[-1] = replace(sketch.nodes[-1], pin="mine")
    assert outline(sketch.after(fuse, y)) == ["Conv", "Relu"]
