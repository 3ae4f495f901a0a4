"""Every op's NumPy reference is also a kernel: the last resort, and the oracle for the others."""

from minirt.dispatch.registry import REFERENCE, any_strides, built_in
from minirt.dispatch.workbench import Workbench
from minirt.graph.ir import Node
from minirt.opdefs.base import OPS


def run_reference(node: Node, bench: Workbench) -> None:
    bench.add_python(node.evaluate, node)


for op in OPS:
    built_in(op).label(REFERENCE).priority(-100).quantized(None).strides(any_strides).register(run_reference)
