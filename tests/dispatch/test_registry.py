import itertools

import numpy as np
import pytest

from minirt.core.dtypes import Quantization
from minirt.core.errors import KernelError
from minirt.core.immutable import replace
from minirt.dispatch import registry
from minirt.dispatch.registry import REFERENCE, Kernel, add_kernel, built_in, candidates, kernels_of, select_kernel
from minirt.graph.ir import Node, Scales, Stage, Value
from minirt.opdefs.base import OPS
from minirt.opdefs.elementwise import Add, Relu

DEVICE = "imaginary"
ADD = built_in("Add").device(DEVICE)


@pytest.fixture(autouse=True)
def imaginary_device(monkeypatch):
    kernels_of("Add", "cpu")  # into the real registry, of which the test then gets a copy
    monkeypatch.setattr(registry, "_kernels", dict(registry._kernels))
    monkeypatch.setattr(registry, "_loaded_devices", {"cpu", DEVICE})


def add_node(dtype="float32", **fields):
    a, b, y = (Value((2, 3), np.dtype(dtype)) for _ in range(3))
    return Node(Add(), (a, b), (y,), "sum", **fields)


def declare(*declarations):
    for declaration in declarations:
        declaration.register(lambda node, bench: None)


def chosen(node):
    return select_kernel(node, DEVICE).label


@pytest.mark.parametrize("order", list(itertools.permutations(range(4))))
def test_priority_then_cost_then_label_decide_and_never_the_order_of_registration(order):
    declarations = [
        ADD.label("a_cheap").cost(lambda node: 1),
        ADD.label("b_dear").priority(1).cost(lambda node: 9),
        ADD.label("c_best").priority(1).cost(lambda node: 5),
        ADD.label("d_twin").priority(1).cost(lambda node: 5),
    ]
    declare(*(declarations[index] for index in order))
    assert chosen(add_node()) == "c_best"
    assert chosen(add_node(pin="a_cheap")) == "a_cheap"


def test_a_kernel_that_refuses_gives_way_unless_it_is_pinned():
    declare(ADD.label("picky").priority(1).unless(lambda node: "needs more rows"), ADD.label("plain"))
    assert chosen(add_node()) == "plain"
    with pytest.raises(KernelError, match=r"(?s)labelled 'picky'.*needs more rows.*plain .*would take it"):
        chosen(add_node(pin="picky"))


def test_a_users_kernel_runs_only_when_asked_for():
    add_kernel(Kernel("Add", DEVICE, "mine", priority=99, built_in=False))
    assert chosen(add_node()) == REFERENCE
    assert chosen(add_node(pin="mine")) == "mine"


def test_a_failed_lookup_lists_what_is_registered():
    declare(ADD.label("floats").dtype("float32", "float64"), ADD.label("bytes").dtype("int32", b="int8"))
    with pytest.raises(KernelError) as failure:
        chosen(add_node("int32", pin="floats"))
    assert str(failure.value).splitlines() == [
        "no imaginary kernel labelled 'floats' takes Add node 'sum' with inputs int32[2, 3], int32[2, 3].",
        "Registered for Add on imaginary:",
        "  bytes (a: int32; b: int8): takes int8 for b, not int32",
        "  floats (a: float32, float64): takes float32 or float64 for a, not int32",
        "  reference (any type): would take it",
    ]


def test_scales_and_epilogues_go_only_to_kernels_that_declare_them():
    declare(ADD.label("plain").priority(1), ADD.label("fusing").fuses(), ADD.label("quantized").quantized().priority(2))
    unit = Quantization(1.0)
    scaled = add_node("int8", scales=Scales((unit, unit), unit))
    assert chosen(add_node("int8")) == "plain"
    assert chosen(add_node(epilogue=(Stage(Relu()),))) == "fusing"
    assert chosen(scaled) == "quantized"
    assert candidates(replace(scaled, epilogue=(Stage(Relu()),)), DEVICE) == []


def test_a_partial_declaration_can_be_shared():
    floats = ADD.dtype("float32")
    declare(floats.label("first").dtype(b="float32").priority(3), floats.label("second"))
    second = kernels_of("Add", DEVICE)["second"]
    assert (second.priority, second.dtypes) == (0, {0: ("float32",)})


def test_unknown_names_are_refused_with_the_known_ones():
    with pytest.raises(KernelError, match=r"no op 'Addd'.*Add,"):
        built_in("Addd")
    with pytest.raises(KernelError, match="no input 'c'; its inputs are a, b"):
        ADD.dtype(c="float32")


@pytest.mark.parametrize("op", sorted(OPS))
def test_the_reference_is_every_ops_last_resort(op):
    others = dict(kernels_of(op, "cpu"))
    reference = others.pop(REFERENCE)
    assert all(kernel.priority > reference.priority for kernel in others.values())
