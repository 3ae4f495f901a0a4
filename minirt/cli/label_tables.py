"""Label files with a class on each line: bare names, names after an index, or a table from a spreadsheet."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Sequence

from minirt.core.errors import InputError

Note = Callable[[str], None]  # is told how a file was read that could be read in two ways
Rows = dict[int, list[str]]  # the cells of each line that has any, by its number

INDEX = re.compile(r"[0-9]{1,9}(\.0+)?")
INDEXED = re.compile(r"(?P<index>[0-9]{1,9})(?P<mark>\s*:\s*|[.)]?\s+)(?P<name>.+)")
SYNSET = re.compile(r"n[0-9]{8}")
BACKGROUND = re.compile(r"[\W_]*(background|dummy|unlabell?ed)[\W_]*|\?+", re.IGNORECASE)
# Headers of the column of names, the surest first.
NAME_HEADERS = (r"(display|class|label|category)?[ _]?names?", r"labels?|class(es)?|categor(y|ies)")
INDEX_HEADER = re.compile(r"(class|label|category)?[ _]?(index|idx|id|number)", re.IGNORECASE)
MOST_HEADING_LINES = 5  # a title, a few remarks and the header


def in_index_order(pairs: Sequence[tuple[int, str]]) -> list[str] | None:
    """None unless the numbers count from 0 or from 1. Those of "30 km/h" and "50 km/h" are part of the names."""
    indices = sorted(index for index, _ in pairs)
    if indices not in (list(range(len(pairs))), list(range(1, len(pairs) + 1))):
        return None
    return [name for _, name in sorted(pairs)]


def from_lines(text: str, class_count: int, note: Note) -> list[str]:
    lines = re.split(r"\r*\n|\r", text.rstrip())
    filled = {number: line for number, line in enumerate(lines, 1) if line.strip(' \t,;"')}
    broken = [n for n, line in filled.items() if line.count('"') % 2 and re.search('(^|[,;\t])"[^"]', line)]
    if broken and filled.get(broken[0] + 1, "").count('"') % 2:
        raise InputError(f"line {broken[0]} has a quoted cell with a line break in it; keep each class on one line")
    try:
        tables = {delimiter: cells_of(filled, delimiter) for delimiter in "\t;,"}
    except csv.Error as error:
        raise InputError(f"it cannot be read as a table: {error}") from None
    for delimiter, rows in tables.items():
        if (names := from_table(rows, delimiter, class_count)) is not None:
            return names
    names = [bare(line) for line in filled.values()]
    if len(names) < class_count:  # then a lone comma is the name of a class, and no empty row
        names = [bare(line) for line in lines if line.strip()]
    if (indexed := after_indices(names, class_count, note)) is not None:
        return indexed
    for rows in tables.values():
        refuse_broken_indices(rows, class_count)
    if len(lines) == class_count:  # a blank line is a class with no name if the count needs it
        return list(map(bare, lines))
    headers = [place for place, name in enumerate(names[:MOST_HEADING_LINES]) if name_column([name]) is not None]
    return names[-class_count:] if len(names) - class_count - 1 in headers else names


def cells_of(lines: dict[int, str], delimiter: str) -> Rows:
    """Line by line, so that a stray quote cannot swallow the rest. Columns that are empty throughout are left out."""
    rows = {number: next(csv.reader([line], delimiter=delimiter)) for number, line in lines.items()}
    used = sorted({column for cells in rows.values() for column, cell in enumerate(cells) if cell.strip()})
    return {number: [cells[column] for column in used if column < len(cells)] for number, cells in rows.items()}


def bare(line: str) -> str:
    """A spreadsheet puts quotes around a name that has a comma, and may save empty cells beside it."""
    name = line.strip().strip(",;\t").strip() or line.strip()
    return next(csv.reader([name], delimiter="\0"))[0] if len(name) > 1 and name[0] == name[-1] == '"' else name


def name_column(header: Sequence[str], besides: int | None = None) -> int | None:
    places = [(column, cell.strip()) for column, cell in enumerate(header) if column != besides]
    found = (column for pattern in NAME_HEADERS for column, cell in places if re.fullmatch(pattern, cell, re.I))
    return next(found, None)


def indexed_rows(rows: Rows, column: int) -> Rows:
    """From the first that has an index in this column on. Lines before it are the heading, if they are few."""
    numbers = list(rows)
    starts = (n for n in numbers[: MOST_HEADING_LINES + 1] if has_index(rows[n], column))
    return {number: rows[number] for number in numbers if number >= first} if (first := next(starts, 0)) else {}


def has_index(cells: Sequence[str], column: int) -> bool:
    return len(cells) > max(column, 1) and bool(INDEX.fullmatch(cells[column].strip()))


def from_table(rows: Rows, delimiter: str, class_count: int) -> list[str] | None:
    """A column that counts the classes gives their order. A header may name one, and else the first is taken."""
    opening = list(rows.values())[:MOST_HEADING_LINES]
    named = [column for cells in opening for column, cell in enumerate(cells) if INDEX_HEADER.fullmatch(cell.strip())]
    for column in (*named[:1], *range(max(map(len, opening), default=0))):
        body = indexed_rows(rows, column)
        if not body or not all(has_index(cells, column) for cells in body.values()):
            continue
        heading, indices = opening[: len(rows) - len(body)], [int(float(cells[column])) for cells in body.values()]
        could_be_a_class = heading and min(indices) > 0 and len(body) != class_count
        if not could_be_a_class and in_index_order([(index, "") for index in indices]):
            names = names_beside(column, body, heading[-1] if heading else [], delimiter)
            return in_index_order(list(zip(indices, names, strict=True)))
    header, body_rows = list(rows.values())[-class_count - 1 : -class_count], list(rows.values())[-class_count:]
    if header and len(header[0]) > 1 and not named and (place := name_column(header[0])) is not None:
        return [cells[place].strip() if place < len(cells) else "" for cells in body_rows]
    return None


def names_beside(index_column: int, body: Rows, header: Sequence[str], delimiter: str) -> list[str]:
    others = [[cell for column, cell in enumerate(cells) if column != index_column] for cells in body.values()]
    widths = set(map(len, others))
    if not any(cell.strip() for cells in others for cell in cells):
        raise InputError(f"line {next(iter(body))} has no name, and nor has any other")
    if max(widths) < len(header) and (place := name_column(header, index_column)) is not None:
        return [cells[place].strip() if place < len(cells) else "" for cells in body.values()]
    if len(widths) > 1 or all(cell[:1] == " " != cells[0][:1] for cells in others for cell in cells[1:]):
        return [delimiter.join(cells).strip() for cells in others]  # names with commas in them, and no quotes
    columns = [[cell.strip() for cell in cells] for cells in zip(*others, strict=True)]
    worded = [cells for cells in columns if not all(re.fullmatch(r"n?[-+.0-9]+", cell) for cell in cells)] or columns
    if len(worded) > 1:
        raise InputError(
            f"on line {next(iter(body))} the name could be {worded[0][0]!r} or {worded[1][0]!r}; "
            "add a header that calls one column 'name', or put quotes around names with commas"
        )
    return worded[0]


def after_indices(lines: Sequence[str], class_count: int, note: Note) -> list[str] | None:
    """Such as "0 cat" or "1: dog". Indices show that the lines before the first of them are a heading."""
    matches = [INDEXED.fullmatch(line) for line in lines]
    skipped = next((place for place, match in enumerate(matches[: MOST_HEADING_LINES + 1]) if match), len(lines))
    pairs = [(int(match["index"]), bare(match["name"])) for match in matches[skipped:] if match]
    if not pairs or len(pairs) < len(lines) - skipped or (names := in_index_order(pairs)) is None:
        return None
    if skipped and (BACKGROUND.fullmatch(lines[0]) or (min(pairs)[0] > 0 and len(pairs) != class_count)):
        return None
    if all(match["mark"].isspace() for match in matches if match):
        if Counter(names).most_common(1)[0][1] > max(1, len(names) / 2):
            note(f"in {lines[-1]!r} the number is taken as part of the name, since most names would else be the same")
            return list(lines[skipped:])
        if pairs != sorted(pairs) and pairs == sorted(pairs, key=lambda pair: str(pair[0])):
            raise InputError(
                "its lines are sorted as text, with 10 before 2, so the numbers could be indices or parts of the "
                "names; write indices as '10: name', or names as a JSON list"
            )
    return names


def refuse_broken_indices(rows: Rows, class_count: int) -> None:
    """A table that is nearly right must not pass for bare names that have commas in them."""
    for column in range(2):
        body = indexed_rows(rows, column)
        indices = {number: int(float(cells[column])) for number, cells in body.items() if has_index(cells, column)}
        if len({index for index in indices.values() if index <= class_count}) < max(2, len(rows) / 2):
            continue
        seen, first = set[int](), min(1, *indices.values())
        for number in body:
            if (index := indices.get(number)) is None or index in seen or index >= first + len(body):
                fault = "no index" if index is None else f"the index {index}"
                raise InputError(f"line {number} has {fault}, but the indices must count up with no gap and no repeat")
            seen.add(index)
