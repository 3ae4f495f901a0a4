"""What every report says about a node, and about the run."""

from collections.abc import Mapping, Sequence
from typing import Any

from minirt.core.device import CPU, Array
from minirt.core.dtypes import TensorType
from minirt.runtime.plan import PlannedNode, Resources

LONGEST_NAME = 60  # TFLite joins the names of all that it fused, which can fill several lines


def setting(resources: Resources, feeds: Mapping[str, Array]) -> str:
    shapes = ", ".join(f"{name!r} {array.shape}" for name, array in feeds.items())
    threads = f" with {resources.threads} thread(s)" if resources.device == CPU else ""
    return f"on {resources.device}{threads}, for {shapes or 'no inputs'}"


def type_facts(types: Sequence[TensorType]) -> list[dict[str, Any]]:
    return [{"shape": list(map(int, kind.shape)), "dtype": kind.dtype.name} for kind in types]


def node_facts(node: PlannedNode) -> dict[str, Any]:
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


def node_cells(node: PlannedNode, device: str) -> dict[str, str]:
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
