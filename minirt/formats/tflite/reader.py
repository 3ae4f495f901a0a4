"""Decodes a .tflite flatbuffer into plain objects, a whole subgraph at once, so that damage shows only here.

Everything is found by offsets from the start of the file, so the zip of metadata that some files end with is no
obstacle.
"""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import flatbuffers
import numpy as np
import tflite

from minirt.core.dtypes import FLOAT32
from minirt.core.errors import InputError, MinirtError, ModelError, OutOfMemoryError, UnsupportedError
from minirt.core.limits import Budget, Limits
from minirt.formats import TFLITE_MAGIC
from minirt.formats.tflite.options import DECODING_ERRORS, enum_names, has_newer_fields, read_options, vector
from minirt.formats.tflite.schema import NUMBER_BYTES, FileGraph, FileSignature, FileTensor, Operator, Options
from minirt.formats.tflite.tensors import read_tensor

SCHEMA_VERSION = 3
# Vtable slots of the fields whose generated accessors will not do.
NAME_SLOT = 10  # of a Tensor
CUSTOM_CODE_SLOT = 6  # of an OperatorCode, as is the next
WIDE_CODE_SLOT = 10
SIGNATURE_KEY_SLOT = 8
PORT_SLOT = 4  # the name in a signature's TensorMap
TABLE_BYTES = 256  # about what Python needs to hold a table
OPERATOR_NAMES = enum_names(tflite.BuiltinOperator)
OPTION_TABLES = enum_names(tflite.BuiltinOptions)


@contextlib.contextmanager
def decoding(data: bytes) -> Iterator[None]:
    try:
        yield
    except MinirtError:
        raise
    except DECODING_ERRORS as error:
        raise ModelError(f"the file is truncated or damaged: it points outside its {len(data)} bytes") from error
    except MemoryError as error:
        raise OutOfMemoryError(f"the file's weights do not fit in memory: {error}") from None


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


class Reader:
    """Any number of tables may point at one string or vector, so all that is copied counts towards the model's size."""

    def __init__(self, data: bytes, limits: Limits) -> None:
        if data[4:8] != TFLITE_MAGIC:
            raise ModelError(f"not a TFLite file: bytes 4 to 8 should be {TFLITE_MAGIC!r}, got {data[4:8]!r}")
        self.data = data
        self.budget = Budget(limits, "model_bytes")
        self.budget.spend(len(data), "the model")
        self.unsupported: list[str] = []  # the tensors and options that could not be decoded
        self.subgraphs: dict[int, SubgraphReader] = {}
        with decoding(data):
            self.model = tflite.Model.GetRootAs(data)
            if self.model.Version() != SCHEMA_VERSION:
                raise UnsupportedError(f"the file has schema version {self.model.Version()}, not {SCHEMA_VERSION}")
            if self.model.SubgraphsLength() == 0:
                raise ModelError("the file has no subgraph")
            self.kinds = [self.kind(code) for code in self.tables(self.model, "OperatorCodes")]
            tables = self.tables(self.model, "SignatureDefs")
            self.signatures = {self.string(table._tab, SIGNATURE_KEY_SLOT): table for table in tables}

    def subgraph(self, index: int) -> "SubgraphReader":
        """Subgraphs are decoded when first used."""
        if index not in self.subgraphs:
            with decoding(self.data):
                table = self.model.Subgraphs(checked_index(index, self.model.SubgraphsLength(), "subgraph"))
                self.subgraphs[index] = SubgraphReader(self, table)
        return self.subgraphs[index]

    def signature(self, key: str) -> FileSignature:
        if key not in self.signatures:
            known = ", ".join(map(repr, self.signatures)) or "none"
            raise InputError(f"there is no signature {key!r}; the file's signatures are {known}")
        with decoding(self.data):
            table = self.signatures[key]
            graph = self.subgraph(table.SubgraphIndex())
            sides = self.tables(table, "Inputs"), self.tables(table, "Outputs")
            ports = ({self.string(x._tab, PORT_SLOT): graph.tensor(x.TensorIndex()) for x in side} for side in sides)
            return FileSignature(table.SubgraphIndex(), *ports)

    def charge(self, nbytes: int) -> None:
        self.budget.spend(nbytes, "unpacked, the model")

    def string(self, table: flatbuffers.table.Table, slot: int) -> str:
        """The generated accessors would return a string that the end of the file cuts short."""
        field = table.Offset(slot)
        text = table.String(table.Pos + field) if field else b""
        if field and len(text) != table.VectorLen(field):
            raise ModelError(f"the file is truncated or damaged: the name {text[:40]!r} runs past its end")
        self.charge(len(text))
        return text.decode(errors="replace")

    def tables(self, table: object, field: str) -> list[Any]:
        """The entries of a vector of tables, as the classes of the `tflite` package."""
        count = getattr(table, f"{field}Length")()
        self.charge(TABLE_BYTES * count)
        return [*map(getattr(table, field), range(count))]

    def integers(self, stored: np.ndarray) -> list[int]:
        self.charge(NUMBER_BYTES * vector(stored).size)
        return vector(stored).tolist()

    def kind(self, code: tflite.OperatorCode) -> tuple[str, bool]:
        """The name of an operator code, and whether it is a custom one."""
        # The code outgrew its byte and got a second field. Files fill either or both, and the larger one counts.
        # The package's own BuiltinCode() overlooks a small code that is only in the second field.
        wide = code._tab.GetSlot(WIDE_CODE_SLOT, 0, flatbuffers.number_types.Int32Flags)
        number = max(code.DeprecatedBuiltinCode(), wide)
        if number == tflite.BuiltinOperator.CUSTOM:
            return self.string(code._tab, CUSTOM_CODE_SLOT), True
        return OPERATOR_NAMES.get(number, f"builtin operator {number}"), False

    def buffer(self, index: int) -> memoryview:
        if index == 0 and self.model.BuffersLength() == 0:
            return memoryview(b"")
        buffer = self.model.Buffers(checked_index(index, self.model.BuffersLength(), "buffer"))
        return self.stored_bytes(buffer.DataAsNumpy(), buffer.Offset(), buffer.Size())

    def stored_bytes(self, inline: np.ndarray, offset: int, size: int) -> memoryview:
        """Bytes lie in the flatbuffer or, where `offset` is above 1, after it."""
        if offset <= 1:
            return vector(inline).view(np.uint8).data
        if offset + size > len(self.data):
            raise ModelError(f"the file is truncated: data ends at byte {offset + size} of {len(self.data)}")
        return memoryview(self.data)[offset : offset + size]


class SubgraphReader:
    def __init__(self, file: Reader, graph: tflite.SubGraph) -> None:
        self.file = file
        self.tensors: dict[int, FileTensor] = {}
        file.budget.limits.check("nodes", graph.OperatorsLength(), "the model has")
        self.tables = file.tables(graph, "Tensors")
        inputs = self.tensor_indices(graph.InputsAsNumpy())
        outputs = self.tensor_indices(graph.OutputsAsNumpy())
        self.file_names = [file.string(table._tab, NAME_SLOT) for table in self.tables]
        self.names = unique_names(self.file_names, inputs + outputs)
        operators = tuple(map(self.operator, file.tables(graph, "Operators")))
        self.decoded = FileGraph(tuple(map(self.tensor, inputs)), tuple(map(self.tensor, outputs)), operators)

    def tensor_indices(self, stored: np.ndarray) -> list[int]:
        return [checked_index(index, len(self.tables), "tensor") for index in self.file.integers(stored)]

    def operator(self, operator: tflite.Operator) -> Operator:
        kind, is_custom = self.file.kinds[checked_index(operator.OpcodeIndex(), len(self.file.kinds), "operator code")]
        inputs = tuple(None if i == -1 else self.tensor(i) for i in self.file.integers(operator.InputsAsNumpy()))
        outputs = tuple(map(self.tensor, self.file.integers(operator.OutputsAsNumpy())))
        table = operator.BuiltinOptions()
        table_name = OPTION_TABLES.get(operator.BuiltinOptionsType())
        options = Options()
        if kind == "STABLEHLO_COMPOSITE" and (second := operator.BuiltinOptions2()) is not None:
            options = read_options("StableHLOCompositeOptions", second)
        elif table is not None and table_name != "NONE":
            if table_name is None or has_newer_fields(table_name, table):
                self.file.unsupported.append(f"{kind} with options newer than schema {tflite.__version__}")
            else:
                options = read_options(table_name, table)
        custom = b""
        if is_custom:
            outside = operator.LargeCustomOptionsOffset(), operator.LargeCustomOptionsSize()
            custom = bytes(self.file.stored_bytes(operator.CustomOptionsAsNumpy(), *outside))
            self.file.charge(len(custom))
        return Operator(kind, is_custom, inputs, outputs, table_name if vars(options) else None, options, custom)

    def tensor(self, index: int) -> FileTensor:
        """Tensors are decoded when first used, so one that nothing uses can be of any type."""
        if index not in self.tensors:
            table = self.tables[checked_index(index, len(self.tables), "tensor")]
            name = self.names[index]
            try:
                self.tensors[index] = read_tensor(table, name, self.file.buffer(table.Buffer()), self.file.charge)
            except UnsupportedError as error:  # carry on, so that one error can list all that is missing
                self.file.unsupported.append(str(error))
                self.tensors[index] = FileTensor(name, (), None, FLOAT32, None, None)
            except (ModelError, InputError) as error:
                raise ModelError(f"tensor {name!r}: {error}") from None
        return self.tensors[index]
