"""What a .tflite file says about itself: entries of text, a second flatbuffer, and a zip of files at its end."""

import io
import zipfile
import zlib

from minirt.core.errors import ModelError
from minirt.core.limits import Limits
from minirt.formats.tflite.layouts import FlatTable, root_table
from minirt.formats.tflite.reader import Reader

NORMALIZATION = 1  # among the kinds of a process unit
AXIS_LABELS = 2  # among those of a file


def described(model: FlatTable) -> dict[str, str]:
    """The model's own texts, the first input's normalization and the name of the first output's file of labels."""
    keys = ("name", "description", "version", "author", "license")
    found = {key: getattr(model, key) for key in keys if model.has(key)}
    for graph in model.subgraph_metadata[:1]:
        for unit in (unit for x in graph.inputs[:1] for unit in x.process_units):
            if unit.options_type == NORMALIZATION and (options := unit.union("options", "NormalizationOptions")):
                for key in filter(options.has, ("mean", "std")):
                    found[f"input_{key}"] = ", ".join(map(str, getattr(options, key)))
        for entry in (entry for y in graph.outputs[:1] for entry in y.associated_files):
            if entry.type == AXIS_LABELS:
                found.setdefault("labels_file", entry.name)
    return found


def read_metadata(data: bytes, limits: Limits) -> dict[str, str]:
    file = Reader(data, limits)
    found: dict[str, str] = {}
    for entry in file.model.metadata:
        contents = bytes(file.buffer(entry.buffer))
        file.charge(len(contents))
        text = contents.rstrip(b"\0").decode(errors="replace")
        if entry.name == "TFLITE_METADATA":
            found |= described(root_table(contents, "ModelMetadata", file.charge))
        elif "".join(text.split()).isprintable() and "\ufffd" not in text:
            found[entry.name] = text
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
