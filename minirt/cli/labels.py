"""Reads the names of a model's classes. Where a file could put a name on the wrong class, it is refused."""

import ast
import json
import re
from collections.abc import Sequence
from typing import Any

from minirt.cli.files import read_bytes
from minirt.core.errors import InputError, with_context

STRUCTURED = re.compile(r"""[\[{]\s*(["'\[]|\d+\s*[:,])""")
INDEXED = re.compile(r"""(?P<quote>"?)(?P<index>[0-9]{1,9})(?P=quote)(\s*[:,;]\s*|[.)]?\s+)(?P<name>.+)""")
SYNSET = re.compile(r"n[0-9]{8}")
SYNSET_PREFIX = re.compile(rf"^{SYNSET.pattern}[\s:,;]+(?=\S)")
QUOTED = re.compile(r'"((?:[^"]|"")*)"')
BACKGROUND = re.compile(r"[\W_]*(background|dummy|unlabell?ed)[\W_]*|\?+", re.IGNORECASE)
IMAGENET_CLASSES = 1000  # TensorFlow's models put a background class before them


def read_labels(path: str, class_count: int) -> list[str]:
    data = read_bytes(path, "labels file")
    try:
        text = decoded(data)
        is_structured = path.lower().endswith(".json") or STRUCTURED.match(text.lstrip())
        names = from_structure(parsed(text)) if is_structured else from_lines(text, class_count)
        return fitted([SYNSET_PREFIX.sub("", name) for name in names], class_count)
    except InputError as error:
        raise with_context(error, f"the labels file {path}") from None


def decoded(data: bytes) -> str:
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        raise InputError(f"it is neither UTF-8 nor UTF-16 text (see byte {error.start}); save it as UTF-8") from None


def from_lines(text: str, class_count: int) -> list[str]:
    lines = [line.strip() for line in re.split(r"\r*\n|\r", text.rstrip())]
    filled = list(filter(None, lines))
    for rows in (filled, filled[1:]):  # indices show that a first line without one is a header
        matches = [match for row in rows if (match := INDEXED.fullmatch(row))]
        has_background = rows is not filled and BACKGROUND.fullmatch(filled[0] if filled else "")
        if len(matches) == len(rows) and not has_background:
            names = in_index_order([(int(match["index"]), unquoted(match["name"])) for match in matches])
            from_zero = any(int(match["index"]) == 0 for match in matches)  # then no class can come before them
            if names is not None and (rows is filled or from_zero or len(names) == class_count):
                return names
    # A blank line is a class with no name if the count needs it.
    return list(map(unquoted, lines if len(lines) == class_count else filled))


def unquoted(name: str) -> str:
    """A spreadsheet puts quotes around a name that has a comma, and may save empty cells behind it."""
    name = name.rstrip(",;") or name
    match = QUOTED.fullmatch(name)
    return match[1].replace('""', '"') if match else name


def in_index_order(pairs: Sequence[tuple[int, str]]) -> list[str] | None:
    """None unless the numbers count from 0 or from 1. Those of "30 km/h" and "50 km/h" are part of the names."""
    indices = sorted(index for index, _ in pairs)
    if indices not in (list(range(len(pairs))), list(range(1, len(pairs) + 1))):
        return None
    return [name for _, name in sorted(pairs)]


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
    raise InputError(f"it has {len(names)} labels, but the model has {class_count} classes{hint}")
