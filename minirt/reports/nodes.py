"""What every report says about a node, and about the run."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from minirt.compiler.driver import Settings
from minirt.compiler.sections import Section
from minirt.core.device import CPU, Array
from minirt.core.dtypes import TensorType
from minirt.core.immutable import Record
from minirt.dispatch.plan import Plan, distinct_bytes
from minirt.dispatch.registry import REFERENCE
from minirt.graph.ir import Value

LONGEST_NAME = 60  # TFLite joins the names of all that it fused, which can fill several lines


class ReportedNode(Record):
    """A node of a plan, for the whole batch."""

    name: str
    op: str
    kernel: str
    device: str  # where it runs: a step in Python takes a GPU's node to the CPU, between a download and an upload
    inputs: tuple[TensorType, ...]
    outputs: tuple[TensorType, ...]
    steps: int = 1
    fused: tuple[str, ...] = ()
    flops: int = 0
    executed_flops: int = 0  # fewer than `flops` for Winograd
    bytes_moved: int = 0


def reported_nodes(plan: Plan, device: str) -> Iterator[ReportedNode]:
    def whole(value: Value) -> TensorType:
        is_split = plan.turns > 1 and value.constant is None
        return TensorType((plan.turns * value.shape[0], *value.shape[1:]) if is_split else value.shape, value.dtype)

    for planned in plan.nodes:
        node = planned.node
        flops = node.op.flops(node.inputs, node.y)
        activations = sum(whole(value).nbytes for value in {*node.reads(), *node.outputs} if value.constant is None)
        yield ReportedNode(
            node.name,
            node.op.name,
            planned.kernel.label,
            CPU if planned.runs_in_python else device,
            tuple(whole(value) for value in node.inputs if value),
            tuple(map(whole, node.outputs)),
            len(planned.steps),
            (*node.absorbed, *(stage.op.name for stage in node.epilogue)),
            plan.turns * flops,
            plan.turns * (sum(getattr(step, "flops", 0) for step in planned.steps) or flops),
            activations + distinct_bytes(planned.constants.values()) if planned.steps else 0,
        )


def immediate_node(section: Section, inputs: Mapping[str, Array], results: Mapping[str, Array]) -> ReportedNode:
    (instruction,) = section.instructions
    reads, writes = (tuple(TensorType(x.shape, x.dtype) for x in arrays.values()) for arrays in (inputs, results))
    return ReportedNode(instruction.name, instruction.kind, REFERENCE, CPU, reads, writes)


def setting(settings: Settings, feeds: Mapping[str, Array]) -> str:
    shapes = ", ".join(f"{name!r} {array.shape}" for name, array in feeds.items())
    threads = f" with {settings.threads} thread(s)" if settings.backend.is_host else ""
    return f"on {settings.backend.device}{threads}, for {shapes or 'no inputs'}"


def type_facts(types: Sequence[TensorType]) -> list[dict[str, Any]]:
    return [{"shape": list(map(int, kind.shape)), "dtype": kind.dtype.name} for kind in types]


def node_facts(node: ReportedNode) -> dict[str, Any]:
    return {
        "name": node.name,
        "op": node.op,
        "kernel": node.kernel,
        "device": node.device,
        "fused": list(node.fused),
        "inputs": type_facts(node.inputs),
        "outputs": type_facts(node.outputs),
        "flops": int(node.flops),
    }


def shortened(name: str) -> str:
    kept = (LONGEST_NAME - len("...")) // 2
    return name if len(name) <= LONGEST_NAME else f"{name[:kept]}...{name[-kept:]}"


def node_cells(node: ReportedNode, device: str) -> dict[str, str]:
    shown = node.inputs if len(node.inputs) <= 3 else node.inputs[:2]
    hidden = [f"and {len(node.inputs) - len(shown)} more"] if len(shown) < len(node.inputs) else []
    remark = " (no work)" if not node.steps else " (on the CPU, between copies)" if node.device != device else ""
    return {
        "node": shortened(node.name),
        "op": node.op,
        "kernel": node.kernel + remark,
        "fused": ", ".join(node.fused),
        "inputs": " ".join([*map(str, shown), *hidden]),
        "output": " ".join(map(str, node.outputs)),
    }
