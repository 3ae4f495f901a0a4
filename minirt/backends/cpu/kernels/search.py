"""ArgMax, ArgMin, TopK and non-maximum suppression."""

import math

from minirt.backends.cpu.kernels.indexing import by_elements, emit_indexed, rank_refusal
from minirt.backends.cpu.loops import converted
from minirt.backends.cpu.native import family, lanes
from minirt.core.dtypes import FLOAT32, INT32
from minirt.core.free_sizes import smaller
from minirt.dispatch.registry import built_in
from minirt.dispatch.workbench import View, Workbench
from minirt.graph.ir import Node
from minirt.opdefs.boxes import SuppressBoxes
from minirt.opdefs.search import ArgExtreme, ArgMin, Search, TopK

WITHIN_32_BITS = ("float32", "int8", "uint8", "int32")
LONGEST = 2**31 - 1


def emit_search(bench: Workbench, x: View, indices: View, axis: int, **order: bool) -> None:
    x = x if x.dtype == INT32 else converted(bench, x, FLOAT32)
    length, k, inner = x.shape[axis], indices.shape[axis], math.prod(x.shape[axis + 1 :])
    params = {"x": x.ref, "indices": indices.ref, "length": length, "inner": inner, "k": k}
    items = math.prod(x.shape[:axis]) * inner * smaller(k, 1)
    bench.add_native(
        family("search").search,
        params | {"is_float": x.dtype == FLOAT32, **order},
        items,
        items * (length + 50 * k),
        8 * k + 4 * length,
    )


def length_refusal(node: Node[Search]) -> str | None:
    return f"takes lines of at most {LONGEST:,}" if node.x.shape[node.op.axis] > LONGEST else None


@built_in("ArgMax").label("ranking").dtype(*WITHIN_32_BITS).unless(length_refusal).register
@built_in("ArgMin").label("ranking").dtype(*WITHIN_32_BITS).unless(length_refusal).register
def find_extreme(node: Node[ArgExtreme], bench: Workbench) -> None:
    op, x, y = node.op, bench.view(node.x), bench.view(node.y)
    emit_search(bench, x, y, op.axis, smallest=isinstance(op, ArgMin), nan_wins=True, last=op.last)


@built_in("TopK").label("ranking").dtype(*WITHIN_32_BITS).unless(length_refusal).unless(rank_refusal).register
def top_k(node: Node[TopK], bench: Workbench) -> None:
    op, x, (values, indices) = node.op, bench.view(node.x), map(bench.view, node.outputs)
    emit_search(bench, x, indices, op.axis, smallest=not op.largest, nan_wins=False, last=False)
    emit_indexed(bench, x, indices, values, by_elements(x, indices, op.axis))


def suppression_refusal(node: Node[SuppressBoxes]) -> str | None:
    return "takes no sigma and no negative threshold" if node.op.sigma or node.op.iou_threshold < 0 else None


@built_in("SuppressBoxes").label("ranking").dtype("float32", scores="float32").unless(suppression_refusal).register
def suppress(node: Node[SuppressBoxes], bench: Workbench) -> None:
    op, native, (images, classes, count) = node.op, family("search"), node.input(1).shape
    names = ("boxes", "scores", "kept", "kept_scores", "kept_counts")
    places = {name: bench.view(value).ref for name, value in zip(names, (*node.reads(), *node.outputs), strict=True)}
    params = {
        **places,
        "classes": classes,
        "count": count,
        "most": op.max_per_class,
        "iou_threshold": op.iou_threshold,
        "score_threshold": op.score_threshold,
        "centered": op.centered,
    }
    scratch = 8 * count + native.BOX_BYTES * (smaller(count, op.max_per_class) + lanes())
    bench.add_native(native.suppression, params, images * classes, 20 * images * classes * count, scratch)
