"""LiteRT's description of a tensor. It comes from the file's own table, since minirt's reading leaves things out."""

import numpy as np

from minirt.core.dtypes import ALL_TYPES, Shape, as_dtype
from minirt.core.errors import UnsupportedError
from minirt.formats.tflite.layouts import TYPE_NAMES, FlatTable
from minirt.formats.tflite.reader import SubgraphReader
from minirt.formats.tflite.schema import COMPLEX, RESOURCE
from minirt.formats.tflite.tensors import COMPRESSED, DENSE, read_level

Details = dict[str, object]

OTHER_TYPES: dict[str, type] = {
    COMPLEX: np.complex64,
    "complex128": np.complex128,
    "int4": np.int8,
    "string": np.bytes_,
    RESOURCE: np.object_,
    "variant": np.object_,
}


def details(reader: SubgraphReader, index: int, shape: Shape | None) -> Details:
    """`shape` is that of minirt's tensor, where it takes the place of the file's."""
    table = reader.tables[index]
    kind = TYPE_NAMES.get(table.type, f"type {table.type}")
    if kind not in ALL_TYPES and kind not in OTHER_TYPES:
        raise UnsupportedError(f"tensor {index} has {kind}, which minirt does not know")
    if shape is not None and kind == COMPLEX:
        shape = shape[1:]
    sizes = np.array(table.shape if shape is None else shape, np.int32)
    return {
        "name": table.name,
        "index": index,
        "shape": sizes,
        "shape_signature": np.array(table.shape_signature if table.shape_signature.size else sizes),
        "dtype": OTHER_TYPES.get(kind) or as_dtype(kind).type,
        **quantization_details(table.quantization),
        "sparsity_parameters": sparsity_details(table.sparsity),
    }


def quantization_details(table: FlatTable | None) -> Details:
    scales = np.array(table.scale if table else (), np.float32)
    zero_points = np.resize(table.zero_point if table else (), scales.shape).astype(np.int32)
    return {
        "quantization": (scales.item(), zero_points.item()) if scales.size == 1 else (0.0, 0),
        "quantization_parameters": {
            "scales": scales,
            "zero_points": zero_points,
            "quantized_dimension": table.quantized_dimension if table and scales.size else 0,
            "block_size": 0,
        },
    }


def sparsity_details(table: FlatTable | None) -> Details:
    if table is None:
        return {}
    levels: list[Details] = []
    for level in map(read_level, table.dim_metadata):
        if level.segments is None:
            levels.append({"format": DENSE, "dense_size": level.size})
        else:
            segments = np.array(level.segments, np.int32)
            indices = np.array(level.indices, np.int32)
            levels.append({"format": COMPRESSED, "array_segments": segments, "array_indices": indices})
    blocks = {"block_map": np.array(table.block_map)} if table.has("block_map") else {}
    return {"traversal_order": np.array(table.traversal_order), **blocks, "dim_metadata": levels}
