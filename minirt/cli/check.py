"""`minirt check`: runs the kernel test kit."""

from argparse import Namespace

from minirt.cli.plugins import kernel_pairs, load_plugins
from minirt.core.device import backend_of
from minirt.core.errors import InputError, KernelError
from minirt.dispatch.backend import device_name
from minirt.dispatch.registry import REFERENCE, Kernel, all_kernels
from minirt.testing.check import CASES, Checker, Failure, named_kernel
from minirt.testing.suite import usual_count


def main(arguments: Namespace) -> None:
    if arguments.cases is not None and arguments.cases < 1:
        raise InputError(f"--cases must be at least 1, got {arguments.cases}")
    if arguments.seed < 0:
        raise InputError(f"--seed must be at least 0, got {arguments.seed}")
    load_plugins(arguments.plugin)
    kernels = chosen_kernels(arguments)
    everything = not arguments.plugin and not arguments.kernel
    failed = 0
    for kernel in kernels:
        checker = Checker(kernel, isolate=True)
        try:
            passed = sum(
                checker.check_drawn(
                    subject, arguments.cases or (usual_count(subject) if everything else CASES), arguments.seed
                )
                for subject in checker.subjects()
            )
        except Failure as failure:
            failed += 1
            print(f"FAIL  {kernel.op}={kernel.label}\n{failure}\n", flush=True)
        else:
            print(f"ok    {kernel.op}={kernel.label} ({passed} cases)", flush=True)
    if failed:
        raise KernelError(f"{failed} of {len(kernels)} kernel(s) failed")


def chosen_kernels(arguments: Namespace) -> list[Kernel]:
    """Those that are named, else those of the plugins, else minirt's own."""
    if arguments.kernel:
        return [named_kernel(op, label, arguments.device) for op, label in kernel_pairs(arguments.kernel)]
    registered = all_kernels(backend_of(device_name(arguments.device)))
    kernels = [k for k in registered if k.label != REFERENCE and k.built_in != bool(arguments.plugin)]
    if not kernels:
        raise KernelError(f"the plugins register no kernel for {arguments.device}, so there is nothing to check")
    return [named_kernel(kernel.op, kernel.label, arguments.device) for kernel in kernels]
