"""LiteRT's description of a tensor. It comes from the file's own table, since minirt's reading leaves things out."""

import numpy as np
import tflite

from minirt.core.dtypes import ALL_TYPES, Shape, as_dtype
from minirt.core.errors import UnsupportedError
from minirt.formats.tflite.options import vector
from minirt.formats.tflite.reader import SubgraphReader, decoding
from minirt.formats.tflite.schema import COMPLEX, RESOURCE
from minirt.formats.tflite.tensors import TYPE_NAMES, read_level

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
    with decoding(reader.file.data):
        kind = TYPE_NAMES.get(table.Type(), f"type {table.Type()}")
        if kind not in ALL_TYPES and kind not in OTHER_TYPES:
            raise UnsupportedError(f"tensor {index} has {kind}, which minirt does not know")
        if shape is not None and kind == COMPLEX:
            shape = shape[1:]
        sizes = np.array(vector(table.ShapeAsNumpy()) if shape is None else shape, np.int32)
        signature = vector(table.ShapeSignatureAsNumpy())
        return {
            "name": reader.file_names[index],
            "index": index,
            "shape": sizes,
            "shape_signature": np.array(signature if signature.size else sizes),
            "dtype": OTHER_TYPES.get(kind) or as_dtype(kind).type,
            **quantization_details(table.Quantization()),
            "sparsity_parameters": sparsity_details(table.Sparsity()),
        }


def quantization_details(table: tflite.QuantizationParameters | None) -> Details:
    scales = np.array(vector(table and table.ScaleAsNumpy()), np.float32)
    zero_points = np.resize(vector(table and table.ZeroPointAsNumpy()), scales.shape).astype(np.int32)
    return {
        "quantization": (scales.item(), zero_points.item()) if scales.size == 1 else (0.0, 0),
        "quantization_parameters": {
            "scales": scales,
            "zero_points": zero_points,
            "quantized_dimension": table.QuantizedDimension() if table and scales.size else 0,
            "block_size": 0,
        },
    }


def sparsity_details(table: tflite.SparsityParameters | None) -> Details:
    if table is None:
        return {}
    levels: list[Details] = []
    for level in map(read_level, map(table.DimMetadata, range(table.DimMetadataLength()))):
        if level.segments is None:
            levels.append({"format": tflite.DimensionType.DENSE, "dense_size": level.size})
        else:
            segments = np.array(level.segments, np.int32)
            indices = np.array(level.indices, np.int32)
            levels.append(
                {"format": tflite.DimensionType.SPARSE_CSR, "array_segments": segments, "array_indices": indices}
            )
    blocks = {} if table.BlockMapIsNone() else {"block_map": np.array(table.BlockMapAsNumpy())}
    return {"traversal_order": np.array(table.TraversalOrderAsNumpy()), **blocks, "dim_metadata": levels}
