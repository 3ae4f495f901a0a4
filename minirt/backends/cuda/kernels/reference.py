"""The last resort: a node that no CUDA kernel takes runs its NumPy reference on the CPU, between two copies."""

from minirt.backends.cuda.declarations import on_cuda
from minirt.dispatch.registry import REFERENCE
from minirt.opdefs.base import OPS

for op in OPS:
    on_cuda(op, REFERENCE).priority(-100).quantized(None).register(
        lambda node, bench: bench.add_python(node.evaluate, node)
    )
