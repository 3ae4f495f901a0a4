"""Reads the names of a model's classes. Where a file could put a name on the wrong class, it is refused."""

import ast
import json
import re
import sys
from typing import Any

from minirt.cli.files import read_bytes
from minirt.cli.label_tables import BACKGROUND, SYNSET, from_lines, in_index_order
from minirt.core.errors import InputError, MinirtError, printable, with_context
from minirt.model import Model

STRUCTURED = re.compile(r"""[\[{]\s*(["'\[]|\d+\s*[:,])""")
SYNSET_PREFIX = re.compile(rf"^{SYNSET.pattern}[\s:,;]+(?=\S)")
LABEL_KEYS = ("labels", "names", "classes", "class_names", "id2label")  # that exporters use in an ONNX file
IMAGENET_CLASSES = 1000  # TensorFlow's models put a background class before them


def read_labels(path: str, class_count: int) -> list[str]:
    return labels_in(read_bytes(path, "labels file"), f"the labels file {path}", class_count)


def labels_in(data: bytes, origin: str, class_count: int) -> list[str]:
    def note(remark: str) -> None:
        print(printable(f"minirt: {origin}: {remark}"), file=sys.stderr)

    try:
        text = decoded(data)
        is_structured = origin.lower().endswith(".json") or STRUCTURED.match(text.lstrip())
        names = from_structure(parsed(text)) if is_structured else from_lines(text, class_count, note)
        return fitted([SYNSET_PREFIX.sub("", name) for name in names], class_count)
    except InputError as error:
        raise with_context(error, origin) from None


def own_labels(model: Model, class_count: int) -> list[str]:
    """Those that the model's file has, if they fit it, and otherwise numbers."""
    try:
        name = model.metadata.get("labels_file") or next((name for name in model.files if "label" in name.lower()), "")
        if name in model.files:
            return labels_in(model.files[name], f"the model's {name}", class_count)
        for key in filter(model.metadata.get, LABEL_KEYS):
            text = model.metadata[key]
            lines = text if "\n" in text or STRUCTURED.match(text) else text.replace(",", "\n")
            return labels_in(lines.encode(), f"the model's metadata {key!r}", class_count)
    except MinirtError as error:
        print(printable(f"minirt: the classes get numbers for names: {error}"), file=sys.stderr)
    return [f"class {index}" for index in range(class_count)]


def decoded(data: bytes) -> str:
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        raise InputError(f"it is neither UTF-8 nor UTF-16 text (see byte {error.start}); save it as UTF-8") from None


def parsed(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        try:
            return ast.literal_eval(text.strip())  # a list or a dict as Python prints it
        except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
            raise InputError(f"it is not valid JSON: {error}") from None


def from_structure(value: Any) -> list[str]:
    if isinstance(value, list):
        return list(map(name_in, value))
    if not isinstance(value, dict):
        raise InputError(f"it must hold a list or an object, got {value!r:.40}")
    if isinstance(value.get("id2label"), dict):  # a Hugging Face configuration
        value = value["id2label"]
    if all(type(index) is int for index in value.values()):
        pairs = [(index, str(name)) for name, index in value.items()]
    elif all(re.fullmatch("[0-9]{1,9}", str(key)) for key in value):
        pairs = [(int(key), name_in(entry)) for key, entry in value.items()]
    elif all(SYNSET.fullmatch(str(key)) for key in value):
        pairs = [(index, name_in(value[key])) for index, key in enumerate(sorted(value))]
    elif len(value) == 1 and isinstance(names := next(iter(value.values())), list):  # such as {"labels": [...]}
        return from_structure(names)
    else:
        raise InputError("an object must map indices to names, or names to indices")
    ordered = in_index_order(pairs)
    if ordered is None:
        raise InputError(f"its {len(pairs)} indices must count from 0 or from 1, with no gap and no repeat")
    return ordered


def name_in(entry: Any) -> str:
    if isinstance(entry, list) and len(entry) == 2 and SYNSET.fullmatch(str(entry[0])):
        entry = entry[1]
    if type(entry) not in (str, int):
        raise InputError(f"a label must be text, got {entry!r:.40}")
    return str(entry)


def fitted(names: list[str], class_count: int) -> list[str]:
    """One name too few or too many is a background class only if something says so: it could be a lost line."""
    has_background = bool(names and BACKGROUND.fullmatch(names[0]))
    if len(names) == class_count:
        return names
    if len(names) == class_count + 1 and has_background:
        return names[1:]
    if len(names) == class_count - 1 == IMAGENET_CLASSES and not has_background:
        return ["background", *names]
    hint = ". If the model's first class is the background, add a line for it" * (len(names) == class_count - 1)
    if len(names) > class_count:
        hint = f". The first is {names[0]!r:.40} and the last {names[-1]!r:.40}; remove any line that is no label"
    raise InputError(f"it has {len(names)} labels, but the model has {class_count} classes{hint}")
