"""A chain of elementwise ops from one tensor of bytes to another is a table, whatever lies between."""

from collections.abc import Iterator, Sequence

import numpy as np

from minirt.core.free_sizes import are_equal
from minirt.graph.ir import Graph, Node, Value
from minirt.graph.passes.rewrite import HasKernel, Neighbourhood, removable_op, rewrite
from minirt.opdefs.elementwise import Elementwise
from minirt.opdefs.movement import Reshape
from minirt.opdefs.quantize import Conversion, Dequantize, LookUp

LONGEST_CHAIN = 32


def holds_bytes(value: Value) -> bool:
    return value.dtype.itemsize == 1 and value.dtype.kind in "iu"


def is_link(node: Node) -> bool:
    """Whether each result follows from the elements at its own place, and from constants for its channel."""
    op = removable_op(node)
    is_even = isinstance(op, Conversion) and op.quantization.axis is None
    if not (is_even or isinstance(op, Elementwise | Reshape | LookUp)) or not node.y.ndim:
        return False
    return all(
        are_equal(x.shape, node.y.shape) if x.constant is None else x.shape[-1:] in ((), (x.size,))
        for x in node.reads()
    )


def table_of(source: Value, chain: Sequence[Node]) -> np.ndarray:
    """[256, channels], or [256, 1] if no constant tells the channels apart."""
    tables = {source: np.arange(256, dtype=np.uint8).view(source.dtype)[:, None]}
    for node in chain:
        inputs = [tables[x] if x.constant is None else x.constant.reshape(-1) for x in node.reads()]
        if isinstance(node.op, LookUp):
            inputs = [np.broadcast_arrays(inputs[0], node.op.tables[:, 0])[0]]
        tables[node.y] = inputs[0] if isinstance(node.op, Reshape) else node.evaluate(inputs)[0]
    return tables[chain[-1].y]


def make_tables(graph: Graph, has_kernel: HasKernel) -> Graph:
    places = {node.y: place for place, node in enumerate(graph.nodes)}

    def chains_to(last: Node, around: Neighbourhood) -> Iterator[tuple[Value, list[Node]]]:
        """Each is longer than the one before, and comes with its source."""
        chain = [last]
        while len(chain) <= LONGEST_CHAIN:
            made = {node.y for node in chain}
            sources = {x for node in chain for x in node.reads() if x.constant is None} - made
            latest = max(sources, key=lambda x: places.get(x, -1), default=last.x)
            if len(sources) == 1 and holds_bytes(latest):
                yield latest, chain
            maker = around.producers.get(latest)
            is_inner = all(reader and reader.y in made for reader in around.readers[latest])
            if not (maker and is_link(maker) and (is_inner or isinstance(maker.op, Dequantize))):
                return
            chain = [maker, *chain]

    def tabulate(node: Node, around: Neighbourhood) -> Iterator[Node]:
        chains = [*chains_to(node, around)] if holds_bytes(node.y) and is_link(node) else []
        for source, chain in reversed(chains):
            steps = [each for each in chain if not isinstance(each.op, Reshape)]
            if len(steps) < 2:
                return
            by_channel = any(x.constant is not None and x.size > 1 for each in steps for x in each.reads())
            if by_channel and all(each.scales for each in steps):
                continue  # vectors do those sums faster than bytes can be looked up in many tables
            op = LookUp.of(table_of(source, chain).T)
            absorbed = tuple(name for each in steps for name in (each.op.name, *each.fused) if name != op.name)
            yield Node(op, (source,), node.outputs, node.name, absorbed=absorbed)

    return rewrite(graph, tabulate, has_kernel) if any(holds_bytes(node.y) for node in graph.nodes) else graph
