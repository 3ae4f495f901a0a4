"""`minirt kernels`: what the registry holds."""

from argparse import Namespace

from minirt.cli.plugins import load_plugins
from minirt.core.errors import KernelError
from minirt.dispatch.backend import kinds
from minirt.dispatch.registry import Kernel, all_kernels
from minirt.opdefs.base import OPS
from minirt.reports import table_text


def main(arguments: Namespace) -> None:
    load_plugins(arguments.plugin)
    if arguments.op is not None and arguments.op not in OPS:
        raise KernelError(f"there is no op {arguments.op!r}; the ops are {', '.join(sorted(OPS))}")
    kernels = [kernel for device in kinds() for kernel in all_kernels(device) if arguments.op in (None, kernel.op)]
    print(table_text([kernel_cells(kernel) for kernel in sorted(kernels, key=lambda kernel: kernel.op)]))


def kernel_cells(kernel: Kernel) -> dict[str, str]:
    return {
        "op": kernel.op,
        "device": kernel.device,
        "label": kernel.label,
        "priority": str(kernel.priority),
        "takes": kernel.signature,
    }
