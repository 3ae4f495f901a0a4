"""`minirt check` runs the kernel test kit. `minirt try` checks and times a plugin on a model's own layers."""

import functools
import timeit
from argparse import Namespace
from collections.abc import Mapping

from minirt.cli.loading import example_feeds, load_model
from minirt.cli.plugins import kernel_pairs
from minirt.compiler.pins import AUTO
from minirt.core.dtypes import Array, backend_of
from minirt.core.errors import InputError, KernelError, printable
from minirt.core.immutable import Record
from minirt.dispatch.backend import PlannedNode, device_name
from minirt.dispatch.registry import REFERENCE, Kernel, all_kernels
from minirt.graph.passes.blocks import layers_in
from minirt.model import Model
from minirt.reports import Row, json_text, table_text
from minirt.reports.nodes import reported_sections, shortened
from minirt.testing.check import CASES, Checker, Failure, named_kernel
from minirt.testing.given import case_of, median_seconds, timer
from minirt.testing.suite import Subject, densely_placed, usual_count

LAYER_SECONDS = 0.05
MODEL_SECONDS = 1


def registered_kernels(device: str, built_in: bool) -> list[Kernel]:
    kernels = all_kernels(backend_of(device_name(device)))
    return [kernel for kernel in kernels if kernel.label != REFERENCE and kernel.built_in == built_in]


def check_command(arguments: Namespace) -> None:
    """Of the kernels that are named, else those of the plugins, else minirt's own."""
    registered = registered_kernels(arguments.device, built_in=not arguments.plugin)
    pairs = kernel_pairs(arguments.kernel) or [(kernel.op, kernel.label) for kernel in registered]
    kernels = [named_kernel(op, label, arguments.device) for op, label in pairs]
    if not kernels:
        raise KernelError(f"the plugins register no kernel for {arguments.device}, so there is nothing to check")
    everything = not arguments.plugin and not arguments.kernel
    failed = 0
    for kernel in kernels:
        checker = Checker(kernel, isolate=True)
        passed = 0
        try:
            for subject in checker.subjects():
                count = arguments.cases or (usual_count(subject) if everything else CASES)
                passed += checker.check_drawn(subject, count, arguments.seed)
            print(f"ok    {kernel.op}={kernel.label} ({passed} cases)", flush=True)
        except Failure as failure:
            failed += 1
            print(f"FAIL  {kernel.op}={kernel.label}\n{failure}\n", flush=True)
    if failed:
        raise KernelError(f"{failed} of {len(kernels)} kernel(s) failed")


class LayerTimes(Record):
    """With the plugin's kernel, and with the built-in one."""

    name: str
    op: str
    kernel: str
    shapes: list[list[int]]
    seconds: float
    built_in_seconds: float

    def cells(self) -> Row:
        return {
            "node": shortened(self.name),
            "op": self.op,
            "kernel": self.kernel,
            "inputs": ", ".join("x".join(map(str, shape)) for shape in self.shapes),
            "ms": f"{1e3 * self.seconds:.3f}",
            "built-in ms": f"{1e3 * self.built_in_seconds:.3f}",
            "speed": f"{self.built_in_seconds / (self.seconds or 1):.2f}x",
        }


def planned_nodes(model: Model, feeds: Mapping[str, Array]) -> list[PlannedNode]:
    sections = reported_sections(model._runner, model._example(feeds))
    return [node for section in sections if section.plan for node in section.plan.nodes]


def check_layer(planned: PlannedNode) -> None:
    subject = Subject(planned.kernel, planned.node.x.dtype.name, bool(planned.node.scales))
    try:
        Checker(planned.kernel, isolate=True).check_trials([densely_placed(subject, 0, case_of(planned.node))])
    except Failure as failure:
        print(f"{printable(str(planned.node))}: {failure}", flush=True)
        raise KernelError("the plugin is wrong on a layer of this model, so nothing was timed") from None


def timed_layer(planned: PlannedNode, model: Model) -> LayerTimes:
    node = planned.node
    settings = model._settings
    timers = [timer(case_of(node), label, settings.backend.device, settings.threads) for label in (node.pin, None)]
    shapes = [list(x.shape) for x in node.inputs[:2] if x]
    return LayerTimes(node.name, node.op.name, planned.kernel.label, shapes, *median_seconds(timers, LAYER_SECONDS))


def try_command(arguments: Namespace) -> None:
    if not arguments.plugin:
        raise InputError("give the plugin to try, with --plugin FILE.py")
    kernels = registered_kernels(arguments.device, built_in=False)
    plain = load_model(arguments, kernel=[])
    feeds = example_feeds(plain, arguments.input, arguments.shape)
    usual = planned_nodes(plain, feeds)
    used = {layer.op.name for each in usual for layer in layers_in(each.node)}
    ops = dict.fromkeys(kernel.op for kernel in kernels if kernel.op in used)
    choices = [f"{op}={','.join(k.label for k in kernels if k.op == op)},{AUTO}" for op in ops]
    model = load_model(arguments, kernel=arguments.kernel or choices)
    nodes = planned_nodes(model, feeds)
    taken = [each for each in nodes if each.kernel in kernels]
    refusals = []
    for node in (each.node for each in nodes if each.kernel not in kernels):
        reasons = (f"{k.label} {k.tried_refusal(node)}" for k in kernels if k.op == node.op.name)
        refusals += [printable(f"{node} stays built in: {reason}") for reason in reasons]
    if not taken:
        wanted = ", ".join(dict.fromkeys(kernel.op for kernel in kernels)) or "no op"
        raise KernelError("\n".join([f"the plugin, which has kernels for {wanted}, takes no layer", *refusals]))
    for planned in taken:
        check_layer(planned)

    layers = [timed_layer(planned, model) for planned in taken]
    runs = [functools.partial(timeit.timeit, functools.partial(each.run, feeds), number=1) for each in (model, plain)]
    whole = LayerTimes("the whole model", "", "", [], *median_seconds(runs, MODEL_SECONDS))
    if arguments.json:
        times = {"seconds": whole.seconds, "built_in_seconds": whole.built_in_seconds}
        counts = {"nodes": len(nodes), "built_in_nodes": len(usual)}
        print(json_text({**times, **counts, "layers": list(map(vars, layers)), "refused": refusals}))
        return
    table = table_text([each.cells() for each in (*layers, whole)])
    print(f"The plugin is right on all {len(taken)} layer(s) that it takes.", "", table, "", *refusals, sep="\n")
    if len(nodes) > len(usual):
        print(f"The model has {len(nodes)} nodes and not {len(usual)}: take `clamp` and `residual` to fuse more.")
