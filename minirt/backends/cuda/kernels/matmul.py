"""Matrix multiplication."""

from minirt.backends.cuda.epilogue import Output, bias_terms
from minirt.backends.cuda.gemm import Gemm
from minirt.backends.cuda.layers import on_all_cores
from minirt.backends.cuda.tiles import Cores
from minirt.dispatch.workbench import Workbench
from minirt.graph.ir import Node


@on_all_cores("MatMul", "gemm")
def matmul(node: Node, bench: Workbench, cores: Cores) -> None:
    output = Output.of(bench.view(node.y), bias_terms(node, bench))
    Gemm(cores).matmul(bench, bench.view(node.x), bench.view(node.input(1)), output)
