"""`minirt try`: checks a plugin's kernels on a model's own layers, and then times them beside the built-in ones."""

import functools
import timeit
from argparse import Namespace
from typing import Any

from minirt.cli.inputs import example_feeds
from minirt.cli.loading import load_model
from minirt.cli.plugins import load_plugins
from minirt.cli.printing import print_json
from minirt.compiler.pins import AUTO
from minirt.core.device import backend_of
from minirt.core.errors import InputError, KernelError, printable
from minirt.dispatch.backend import device_name
from minirt.dispatch.plan import PlannedNode
from minirt.dispatch.registry import REFERENCE, all_kernels
from minirt.model import Model
from minirt.reports import table_text
from minirt.reports.nodes import shortened
from minirt.testing.check import Checker, Failure
from minirt.testing.given import case_of, median_seconds, timer
from minirt.testing.suite import Subject, densely_placed

LAYER_SECONDS = 0.05


def planned_nodes(model: Model, feeds: dict[str, Any]) -> list[PlannedNode]:
    sections = [each for each in model._runner.walk(model._example(feeds)) if not each[1].immediate]
    plans = (runner.plan(section, inputs, with_weights=True) for runner, section, inputs in sections)
    return [node for plan in plans for node in plan.nodes]


def check(planned: PlannedNode) -> None:
    subject = Subject(planned.kernel, planned.node.x.dtype.name, bool(planned.node.scales))
    try:
        Checker(planned.kernel, isolate=True).check_trials([densely_placed(subject, 0, case_of(planned.node))])
    except Failure as failure:
        print(f"{printable(str(planned.node))}: {failure}", flush=True)
        raise KernelError("the plugin is wrong on a layer of this model, so nothing was timed") from None


def layer_facts(planned: PlannedNode, model: Model) -> dict[str, Any]:
    node, settings = planned.node, model._settings
    timers = [timer(case_of(node), label, settings.backend.device, settings.threads) for label in (node.pin, None)]
    seconds, built_in = median_seconds(timers, LAYER_SECONDS)
    shapes = [list(x.shape) for x in node.inputs[:2] if x]
    facts = {"name": node.name, "op": node.op.name, "kernel": node.pin, "shapes": shapes}
    return facts | {"seconds": seconds, "built_in_seconds": built_in}


def times(facts: dict[str, Any]) -> dict[str, str]:
    own, built_in = facts["seconds"], facts["built_in_seconds"]
    return {"ms": f"{1e3 * own:.3f}", "built-in ms": f"{1e3 * built_in:.3f}", "speed": f"{built_in / (own or 1):.2f}x"}


def main(arguments: Namespace) -> None:
    if not arguments.plugin:
        raise InputError("give the plugin to try, with --plugin FILE.py")
    load_plugins(arguments.plugin)
    registered = all_kernels(backend_of(device_name(arguments.device)))
    kernels = [kernel for kernel in registered if not kernel.built_in and kernel.label != REFERENCE]
    plain = load_model(Namespace(**vars(arguments) | {"plugin": [], "kernel": []}))
    feeds = example_feeds(plain, arguments.input, arguments.shape)
    usual = planned_nodes(plain, feeds)
    ops = dict.fromkeys(kernel.op for kernel in kernels if any(each.node.op.name == kernel.op for each in usual))
    choices = [f"{op}={','.join(k.label for k in kernels if k.op == op)},{AUTO}" for op in ops]
    model = load_model(Namespace(**vars(arguments) | {"plugin": [], "kernel": arguments.kernel or choices}))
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
        check(planned)
    layers = [layer_facts(planned, model) for planned in taken]
    runs = [functools.partial(timeit.timeit, functools.partial(each.run, feeds), number=1) for each in (model, plain)]
    whole = dict(zip(("seconds", "built_in_seconds"), median_seconds(runs, 1), strict=True))
    if arguments.json:
        print_json(whole | {"nodes": len(nodes), "built_in_nodes": len(usual), "layers": layers, "refused": refusals})
        return
    rows = [
        {"node": shortened(layer["name"]), "op": layer["op"], "kernel": layer["kernel"]}
        | {"inputs": ", ".join("x".join(map(str, shape)) for shape in layer["shapes"]), **times(layer)}
        for layer in layers
    ]
    rows.append({"node": "the whole model", "op": "", "kernel": "", "inputs": "", **times(whole)})
    print(f"The plugin is right on all {len(taken)} layer(s) that it takes.", table_text(rows), sep="\n\n")
    if len(nodes) > len(usual):
        refusals.append(
            f"The model has {len(nodes)} nodes and not {len(usual)}: take `clamp` and `residual` to fuse more."
        )
    print("", *refusals, sep="\n")
