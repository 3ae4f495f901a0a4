"""Matrix multiplication."""

from minirt.backends.cuda.declarations import fusing
from minirt.backends.cuda.epilogue import Output, bias_terms
from minirt.backends.cuda.gemm import emit_matmul
from minirt.backends.cuda.views import adjacent_channels
from minirt.dispatch.workbench import Workbench
from minirt.graph.ir import Node


@fusing("MatMul", "gemm").strides(adjacent_channels).register
def matmul(node: Node, bench: Workbench) -> None:
    output = Output.of(bench.view(node.y), bias_terms(node, bench))
    emit_matmul(bench, bench.view(node.x), bench.view(node.input(1)), output)
