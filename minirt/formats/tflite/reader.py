"""Decodes a .tflite flatbuffer into plain objects, a subgraph at a time.

Everything is found by offsets from the start of the file, so the zip of metadata that some files end with is no
obstacle.
"""

from collections.abc import Sequence

import numpy as np

from minirt.core.dtypes import FLOAT32
from minirt.core.errors import InputError, ModelError, UnsupportedError
from minirt.core.limits import Budget, Limits
from minirt.formats import TFLITE_MAGIC
from minirt.formats.tflite.layouts import OPERATOR_NAMES, FlatTable, root_table
from minirt.formats.tflite.schema import NUMBER_BYTES, FileGraph, FileSignature, FileTensor, Operator
from minirt.formats.tflite.tensors import read_tensor

SCHEMA_VERSION = 3


def unique_names(names: Sequence[str], favoured: Sequence[int]) -> list[str]:
    """Files may leave names empty or repeat them. The favoured tensors are the first to keep theirs."""
    owners: dict[str, int] = {"": -1}
    for index in (*favoured, *range(len(names))):
        owners.setdefault(names[index], index)
    unique = []
    for index, name in enumerate(names):
        while owners.setdefault(name, index) != index:
            name = f"{name or 'tensor'}_{index}"
        unique.append(name)
    return unique


def checked_index(index: int, count: int, what: str) -> int:
    if not 0 <= index < count:
        raise ModelError(f"the file refers to {what} {index}, but has {count}")
    return index


def kind_of(code: FlatTable) -> tuple[str, bool]:
    """The name of an operator code, and whether it is a custom one."""
    # The code outgrew its byte and got a second field. Files fill either or both, and the larger one counts.
    number = max(code.deprecated_builtin_code, code.builtin_code)
    name = OPERATOR_NAMES.get(number, f"builtin operator {number}")
    return (code.custom_code, True) if name == "CUSTOM" else (name, False)


class Reader:
    """All that is copied counts towards the model's size."""

    def __init__(self, data: bytes, limits: Limits) -> None:
        if data[4:8] != TFLITE_MAGIC:
            raise ModelError(f"not a TFLite file: bytes 4 to 8 should be {TFLITE_MAGIC!r}, got {data[4:8]!r}")
        self.data = data
        self.budget = budget = Budget(limits, "model_bytes")
        self.budget.spend(len(data), "the model")
        self.charge = lambda nbytes: budget.spend(nbytes, "unpacked, the model")
        self.unsupported: list[str] = []  # the tensors that could not be decoded
        self.subgraphs: dict[int, SubgraphReader] = {}
        self.model = root_table(data, "Model", self.charge)
        if self.model.version != SCHEMA_VERSION:
            raise UnsupportedError(f"the file has schema version {self.model.version}, not {SCHEMA_VERSION}")
        if not self.model.subgraphs:
            raise ModelError("the file has no subgraph")
        self.kinds = [*map(kind_of, self.model.operator_codes)]
        self.signatures = {table.signature_key: table for table in self.model.signature_defs}

    def subgraph(self, index: int) -> "SubgraphReader":
        """Subgraphs are decoded when first used."""
        if index not in self.subgraphs:
            tables = self.model.subgraphs
            self.subgraphs[index] = SubgraphReader(self, tables[checked_index(index, len(tables), "subgraph")])
        return self.subgraphs[index]

    def signature(self, key: str) -> FileSignature:
        if key not in self.signatures:
            known = ", ".join(map(repr, self.signatures)) or "none"
            raise InputError(f"there is no signature {key!r}; the file's signatures are {known}")
        table = self.signatures[key]
        graph = self.subgraph(table.subgraph_index)
        ports = ({x.name: graph.tensor(x.tensor_index) for x in side} for side in (table.inputs, table.outputs))
        return FileSignature(table.subgraph_index, *ports)

    def integers(self, stored: np.ndarray) -> list[int]:
        self.charge(NUMBER_BYTES * stored.size)
        return stored.tolist()

    def buffer(self, index: int) -> memoryview:
        buffers = self.model.buffers
        if index == 0 and not buffers:
            return memoryview(b"")
        buffer = buffers[checked_index(index, len(buffers), "buffer")]
        return self.stored_bytes(buffer.data, buffer.offset, buffer.size)

    def stored_bytes(self, inline: np.ndarray, offset: int, size: int) -> memoryview:
        """Bytes lie in the flatbuffer or, where `offset` is above 1, after it."""
        if offset <= 1:
            return inline.data
        if offset + size > len(self.data):
            raise ModelError(f"the file is truncated: data ends at byte {offset + size} of {len(self.data)}")
        return memoryview(self.data)[offset : offset + size]


class SubgraphReader:
    def __init__(self, file: Reader, graph: FlatTable) -> None:
        self.file = file
        self.tensors: dict[int, FileTensor] = {}
        file.budget.limits.check("nodes", graph.count("operators"), "the model has")
        self.tables = graph.tensors
        inputs = self.tensor_indices(graph.inputs)
        outputs = self.tensor_indices(graph.outputs)
        self.names = unique_names([table.name for table in self.tables], inputs + outputs)
        operators = tuple(map(self.operator, graph.operators))
        self.decoded = FileGraph(tuple(map(self.tensor, inputs)), tuple(map(self.tensor, outputs)), operators)

    def tensor_indices(self, stored: np.ndarray) -> list[int]:
        return [checked_index(index, len(self.tables), "tensor") for index in self.file.integers(stored)]

    def operator(self, table: FlatTable) -> Operator:
        kind, is_custom = self.file.kinds[checked_index(table.opcode_index, len(self.file.kinds), "operator code")]
        inputs = tuple(None if i == -1 else self.tensor(i) for i in self.file.integers(table.inputs))
        outputs = tuple(map(self.tensor, self.file.integers(table.outputs)))
        custom = b""
        if is_custom:
            outside = table.large_custom_options_offset, table.large_custom_options_size
            custom = bytes(self.file.stored_bytes(table.custom_options, *outside))
            self.file.charge(len(custom))
        return Operator(kind, is_custom, inputs, outputs, table, custom)

    def tensor(self, index: int) -> FileTensor:
        """Tensors are decoded when first used, so one that nothing uses can be of any type."""
        if index not in self.tensors:
            table = self.tables[checked_index(index, len(self.tables), "tensor")]
            name = self.names[index]
            try:
                self.tensors[index] = read_tensor(table, name, self.file.buffer(table.buffer), self.file.charge)
            except UnsupportedError as error:  # carry on, so that one error can list all that is missing
                self.file.unsupported.append(str(error))
                self.tensors[index] = FileTensor(name, (), None, FLOAT32, None, None)
            except (ModelError, InputError) as error:
                raise ModelError(f"tensor {name!r}: {error}") from None
        return self.tensors[index]
