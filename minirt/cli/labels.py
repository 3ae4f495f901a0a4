"""Reads the names of a model's classes. Where a file could put a name on the wrong class, it is refused."""

import ast
import csv
import json
import re
from collections.abc import Sequence
from itertools import product, zip_longest

from minirt.cli.files import read_bytes
from minirt.core.errors import InputError

STRUCTURED = re.compile(r"""\s*[\[{]\s*(["'\[]|\d+\s*[:,])""")
LABEL_KEYS = ("labels", "names", "classes", "class_names", "id2label")  # that exporters use
NUMBER = r"[-+]?\d+(\.\d+)?([eE][-+]?\d+)?"
NUMBERED_ROW = re.compile(rf'(^|[,;\t])[ "]*{NUMBER}[ "]*[,;\t]|[,;\t][ "]*{NUMBER}[ "]*$')
INDEX_HEADER = re.compile(r"(?i)(class|label|category)?[ _]?(index|idx|id|number)")
NAME_HEADER = re.compile(r"(?i)(display|class|label|category)?[ _]?names?|labels?|class(es)?|categor(y|ies)")
MOST_ROWS_ABOVE = 5  # of a table: a title, a few remarks and a header
BACKGROUND = re.compile(r"(?i)[\W_]*(background|dummy|unlabell?ed)[\W_]*|\?+")


def read_labels(path: str, count: int) -> list[str]:
    return labels_in(read_bytes(path, "labels file"), f"the labels file {path}", count)


def labels_in(data: bytes, origin: str, count: int) -> list[str]:
    try:
        text = data.decode("utf-8-sig")
        names = from_json(text) if STRUCTURED.match(text) or origin.endswith(".json") else from_lines(text, count)
    except UnicodeError as error:
        raise InputError(f"{origin}: it is not UTF-8 text ({error}); save it as UTF-8") from None
    except (json.JSONDecodeError, SyntaxError, TypeError, RecursionError, MemoryError) as error:
        raise InputError(f"{origin}: it is not valid JSON: {error}") from None
    except (ValueError, csv.Error) as error:
        raise InputError(f"{origin}: {error}") from None
    if len(names) == count + 1 and BACKGROUND.fullmatch(names[0]):
        del names[0]
    if (len(names), count) == (1000, 1001) and not BACKGROUND.fullmatch(names[0]):  # TensorFlow's ImageNet
        names.insert(0, "background")
    if len(names) != count:
        ends = f". The first is {names[0]!r:.40} and the last {names[-1]!r:.40}" if names else ""
        raise InputError(f"{origin}: it has {len(names)} labels, but the model has {count} classes{ends}")
    return [re.sub(r"^n\d{8}[\s:,;]+(?=\S)", "", name) for name in names]


def in_order(indices: Sequence[str], names: Sequence[str]) -> list[str]:
    """Empty unless the indices count from 0 or from 1."""
    by_index = {float(i): name for i, name in zip(indices, names, strict=True) if re.fullmatch(NUMBER, i)}
    wanted = range(len(names)) if 0 in by_index else range(1, len(names) + 1)
    return [by_index[index] for index in wanted] if by_index.keys() == set(wanted) else []


def from_json(text: str) -> list[str]:
    # Exporters print a list or a dict as Python does, and people leave a comma after the last name.
    is_python = re.search(r"^\s*(\[\s*'|\{\s*['\d])|,\s*[\]}]\s*$", text)
    value = ast.literal_eval(text.strip()) if is_python else json.loads(text)
    if not isinstance(value, dict):
        return list(map(name_in, value if isinstance(value, list) else [value]))
    if inner := [value[key] for key in LABEL_KEYS if isinstance(value.get(key), list | dict)]:
        return from_json(json.dumps(inner[0]))
    keys = list(map(str, value))
    entries = list(map(name_in, value.values()))
    if names := in_order(keys, entries) or in_order(entries, keys):
        return names
    raise InputError("an object must map indices to names or the reverse, from 0 or 1 with no gap and no repeat")


def name_in(entry: object) -> str:
    if isinstance(entry, list) and len(entry) == 2 and re.fullmatch(r"n\d{8}", str(entry[0])):
        entry = entry[1]
    if type(entry) not in (str, int):
        raise InputError(f"a label must be text, got {entry!r:.40}")
    return str(entry)


def from_lines(text: str, count: int) -> list[str]:
    lines = [line for line in text.splitlines(keepends=True) if line.strip(' \t\r\n,;"')]
    tables = [list(csv.reader(lines, delimiter=mark, skipinitialspace=True)) for mark in "\t;,"]
    tables.append([re.split(r"(?<=\d)(?:\s*[:,;]|[.)]?\s)", bare(line), maxsplit=1) for line in lines])  # "0: cat"
    for rows, start in product(tables, range(MOST_ROWS_ABOVE + 1)):
        if len(rows) - start > count // 2 and (names := from_table([[], *rows][start], rows[start:])):
            is_repeated = names.count(names[-1]) > max(1, count / 2) and re.match(r"\d+ ", lines[-1])
            if is_repeated or re.search(r"(?m)^1 .*\n10 ", text):  # as in "2 stars", or sorted as text
                raise InputError(f"the numbers, as in {bare(lines[-1])!r}, could be indices or in the names; use JSON")
            return names
    if len(numbered := list(filter(NUMBERED_ROW.search, map(str.rstrip, lines)))) > len(lines) / 2:
        raise InputError(f"it has rows like {numbered[0]!r}, but no indices from 0 or 1 with no gap and no repeat")
    # Where names are lacking, a lone comma is the name of a class, and no empty row.
    names = list(map(bare, lines if len(lines) >= count else filter(str.strip, text.splitlines())))
    return names[-count:] if len(names) > count and NAME_HEADER.fullmatch(names[-count - 1]) else names


def bare(line: str) -> str:
    """A spreadsheet puts quotes around a name that has a comma, and may save empty cells beside it."""
    name = line.strip().strip(" \t,;") or line.strip()
    return name[1:-1].replace('""', '"') if re.fullmatch('".*"', name) else name


def from_table(header: list[str], body: list[list[str]]) -> list[str]:
    """Empty unless a column counts the rows, or the header marks the names. A column starts with its title."""
    columns = [[cell.strip() for cell in column] for column in zip_longest(header, *body, fillvalue="")]
    counting = [column for column in columns if in_order(column[1:], column[1:]) and not column[0].isdecimal()]
    index = max(counting, key=lambda column: bool(INDEX_HEADER.fullmatch(column[0])), default=None)
    others = [cells for cells in columns if cells is not index and (any(cells[1:]) or NAME_HEADER.fullmatch(cells[0]))]
    titles = [column[0] for column in others if column[0]]
    is_marked = len(titles) > 1 and any(map(NAME_HEADER.fullmatch, titles)) and not any(map(INDEX_HEADER.match, titles))
    has_loose_commas = len(columns) > len(header) and len(set(map(len, body))) > 1
    if has_loose_commas or not (others and (index or is_marked)):
        return []
    names, *rivals = sorted(others, key=likeness_to_names, reverse=True)
    if rivals and likeness_to_names(rivals[0]) == likeness_to_names(names):
        raise InputError(f"the name could be {names[1]!r} or {rivals[0][1]!r}; add a header that calls a column 'name'")
    if not any(names[1:]):
        raise InputError(f"the column {names[0]!r} has no names")
    return in_order(index[1:], names[1:]) if index else names[1:]


def likeness_to_names(column: list[str]) -> tuple[bool, bool, bool]:
    is_marked = bool(NAME_HEADER.fullmatch(column[0]))
    has_words = not all(re.fullmatch(f"n?{NUMBER}", cell) for cell in column[1:])  # a WordNet synset is none
    return is_marked and "name" in column[0].lower(), has_words, is_marked
