"""How the registration of every built-in CUDA kernel starts."""

from minirt.backends.cuda.epilogue import has_function
from minirt.backends.cuda.fused_ops import Interleave
from minirt.core.dtypes import is_float
from minirt.dispatch.registry import BuiltIn, built_in
from minirt.graph.ir import Node

MOST_FUSED = 6  # of the 8 stages of epilogue.cuh: a kernel may need two for itself, such as a bias


def epilogue_refusal(node: Node) -> str | None:
    if node.epilogue and not is_float(node.y.dtype):
        return "fuses only into a result of floats"
    if len(node.epilogue) > MOST_FUSED:
        return f"fuses at most {MOST_FUSED} stages"
    ops = (stage.op for stage in node.epilogue if not isinstance(stage.op, Interleave))
    return next((f"cannot fuse {op.name}" for op in ops if not has_function(type(op))), None)


def on_cuda(op: str, label: str) -> BuiltIn:
    return built_in(op).device("cuda").label(label)


def fusing(op: str, label: str) -> BuiltIn:
    return on_cuda(op, label).fuses().unless(epilogue_refusal)
