"""Rearranges weights for a kernel: once if they are constant, else by steps that do it on every run."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from types import NoneType
from typing import Any

import numpy as np

from minirt.backends.cpu.loops import copy, fill
from minirt.core.dtypes import FLOAT32, Shape
from minirt.core.free_sizes import Table
from minirt.dispatch.workbench import View, Workbench
from minirt.graph.ir import Value

# Given the target and the sources, it yields (from, to) pairs. It only slices, splits and transposes them, which
# works alike on NumPy arrays and on views.
Arranged = np.ndarray | View
Pieces = Iterable[tuple[Arranged, Arranged]]
Arrangement = Callable[..., Iterable[tuple[Any, Any]]]


def pack(
    bench: Workbench,
    packing: Hashable,
    sources: Sequence[Value | None],
    shape: Shape,
    arrange: Arrangement,
    dtype: np.dtype = FLOAT32,
) -> View:
    """Zeros of `shape`, with the sources copied in. `packing` must tell this arrangement from every other."""
    constants: list[Any] = [source.constant for source in sources if source]
    if all(type(array) not in (NoneType, Table) for array in constants):

        def pack_now(target: np.ndarray) -> None:
            for piece, place in arrange(target, *(source.constant if source else None for source in sources)):
                np.copyto(place, piece)

        return bench.packed((packing, *map(bool, sources)), constants, shape, dtype, pack_now)
    target = bench.temporary(shape, dtype)
    fill(bench, target, 0)
    for piece, place in arrange(target, *(bench.view(source) if source else None for source in sources)):
        copy(bench, piece, place)
    return target


def broadcast(source: Arranged, shape: Shape) -> Arranged:
    return source.broadcast_to(shape) if isinstance(source, View) else np.broadcast_to(source, shape)


def into_panels(target: Arranged, columns: Arranged) -> Pieces:
    """Deal `columns` [product, *depth, n] out to `target` [product, panels, *depth or their product, panel]."""
    products, *depth, count = columns.shape
    panel = target.shape[-1]
    whole, rest = divmod(count, panel)
    everything = (slice(None),) * (1 + len(depth))
    for first, panels, width in ((0, whole, panel), (whole, 1, rest)):
        if panels and width:
            piece = columns[*everything, first * panel : first * panel + panels * width]
            piece = piece.reshape((products, *depth, panels, width))
            place = target[:, first : first + panels, *(slice(None),) * (len(target.shape) - 3), :width]
            place = place.reshape((products, panels, *depth, width))
            yield piece.transpose((0, len(depth) + 1, *range(1, len(depth) + 1), len(depth) + 2)), place
