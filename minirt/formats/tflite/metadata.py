"""What a .tflite file says about itself: entries of text, a second flatbuffer, and a zip of files at its end."""

import io
import zipfile
import zlib

from flatbuffers import number_types
from flatbuffers.table import Table

from minirt.core.errors import ModelError
from minirt.core.limits import Limits
from minirt.formats.tflite.reader import TABLE_BYTES, Reader, decoding

# The vtable slots of the fields that are read, by table of metadata_schema.fbs.
MODEL_TEXTS, SUBGRAPHS = {"name": 4, "description": 6, "version": 8, "author": 12, "license": 14}, 10
INPUTS, OUTPUTS = 8, 10
PROCESS_UNITS, FILES = 12, 16
UNIT_KIND, UNIT_OPTIONS, NORMALIZATION = 4, 6, 1
MEAN_AND_DEVIATION = {"input_mean": 4, "input_std": 6}
NAME, FILE_KIND, AXIS_LABELS = 4, 8, 2


def tables(file: Reader, table: Table, slot: int) -> list[Table]:
    count = table.VectorLen(field) if (field := table.Offset(slot)) else 0
    file.charge(TABLE_BYTES * count)
    return [Table(table.Bytes, table.Indirect(table.Vector(field) + 4 * index)) for index in range(count)]


def described(file: Reader, data: bytes) -> dict[str, str]:
    """The model's own texts, the first input's normalization and the name of the first output's file of labels."""
    model = Table(data, Table(data, 0).Indirect(0))
    found = {key: file.string(model, slot) for key, slot in MODEL_TEXTS.items() if model.Offset(slot)}
    for graph in tables(file, model, SUBGRAPHS)[:1]:
        for unit in (unit for x in tables(file, graph, INPUTS)[:1] for unit in tables(file, x, PROCESS_UNITS)):
            if unit.GetSlot(UNIT_KIND, 0, number_types.Uint8Flags) == NORMALIZATION and unit.Offset(UNIT_OPTIONS):
                options = Table(data, unit.Indirect(unit.Pos + unit.Offset(UNIT_OPTIONS)))
                for key, slot in MEAN_AND_DEVIATION.items():
                    if field := options.Offset(slot):
                        found[key] = ", ".join(map(str, options.GetVectorAsNumpy(number_types.Float32Flags, field)))
        for entry in (entry for y in tables(file, graph, OUTPUTS)[:1] for entry in tables(file, y, FILES)):
            if entry.GetSlot(FILE_KIND, 0, number_types.Int8Flags) == AXIS_LABELS:
                found.setdefault("labels_file", file.string(entry, NAME))
    return found


def read_metadata(data: bytes, limits: Limits) -> dict[str, str]:
    file = Reader(data, limits)
    found: dict[str, str] = {}
    with decoding(data):
        for entry in file.tables(file.model, "Metadata"):
            name = file.string(entry._tab, NAME)
            contents = bytes(file.buffer(entry.Buffer()))
            file.charge(len(contents))
            text = contents.rstrip(b"\0").decode(errors="replace")
            if name == "TFLITE_METADATA":
                found |= described(file, contents)
            elif "".join(text.split()).isprintable() and "\ufffd" not in text:
                found[name] = text
    return found


def read_files(data: bytes, limits: Limits) -> dict[str, bytes]:
    whole = io.BytesIO(data)
    try:
        if not zipfile.is_zipfile(whole):
            return {}
        with zipfile.ZipFile(whole) as archive:
            entries = [entry for entry in archive.infolist() if not entry.is_dir()]
            limits.check("model_bytes", sum(entry.file_size for entry in entries), "the files in the model have")
            return {entry.filename: archive.open(entry).read(entry.file_size + 1) for entry in entries}
    except ModelError:
        raise
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError) as error:
        raise ModelError(f"the files in the model cannot be unpacked: {error}") from None
