"""How the registration of every built-in CUDA kernel starts."""

from minirt.backends.cuda.epilogue import has_function
from minirt.backends.cuda.passes import Interleave
from minirt.core.dtypes import is_float
from minirt.core.strides import Strides
from minirt.dispatch.registry import BuiltIn, built_in
from minirt.graph.ir import Node, Value

TENSOR_CORES = "tensor_cores"  # the label of the kernels that use them
MOST_PLANES = 4  # a few channels, as an image has, are read well enough from planes of their own
MOST_FUSED = 6  # of the 8 stages of epilogue.cuh: a kernel may need two for itself, such as a bias


def epilogue_refusal(node: Node) -> str | None:
    if node.epilogue and not is_float(node.y.dtype):
        return "fuses only into a result of floats"
    if len(node.epilogue) > MOST_FUSED:
        return f"fuses at most {MOST_FUSED} stages"
    ops = (stage.op for stage in node.epilogue if not isinstance(stage.op, Interleave))
    return next((f"cannot fuse {op.name}" for op in ops if not has_function(type(op))), None)


def adjacent_channels(node: Node, value: Value, strides: Strides) -> bool:
    """The stride rule of most kernels. Any strides work, but a transposition is faster as a copy of its own."""
    return value.ndim == 0 or value.shape[-1] <= MOST_PLANES or strides[-1] in (0, 1)


def on_cuda(op: str, label: str) -> BuiltIn:
    return built_in(op).device("cuda").label(label)


def channels_last(op: str, label: str) -> BuiltIn:
    return on_cuda(op, label).strides(adjacent_channels)


def fusing(op: str, label: str) -> BuiltIn:
    return channels_last(op, label).fuses().unless(epilogue_refusal)
