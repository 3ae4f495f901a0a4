"""What `explain`, `profile` and `minirt compare` give: text for a terminal, a table for a notebook, or plain data.

Names come from files, so whatever is shown is escaped: it can steer neither a terminal nor a browser.
"""

import copy
import html
import io
import json
import re
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from minirt.core.errors import printable

QUANTITY = re.compile(r"([-+e\d.,]*\d( [kM]?B|[%x])?)?")  # a number, perhaps with a unit, or an empty cell

Facts = dict[str, object]  # plain data, ready for JSON
Row = dict[str, str]  # each cell under the heading of its column


class Report:
    """A summary, a table with a row for each node, and notes. Print it, or take its `to_dict()`."""

    def __init__(self, summary: Sequence[str], facts: Facts, rows: Sequence[Row], notes: Sequence[str]) -> None:
        self._summary = "\n".join(map(printable, summary))
        self._facts = facts
        self._rows = rows
        self._notes = "\n".join(map(printable, notes))

    def to_dict(self) -> dict[str, Any]:
        """The same facts as plain data, ready for JSON."""
        return copy.deepcopy(self._facts)

    def __str__(self) -> str:
        return "\n\n".join(filter(None, (self._summary, table_text(self._rows), self._notes)))

    __repr__ = __str__

    def _repr_html_(self) -> str:
        # The classes keep a notebook from typesetting what lies between two dollar signs.
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><pre>{html.escape(self._summary)}</pre>'
            f"{table_html(self._rows)}<pre>{html.escape(self._notes)}</pre></div>"
        )


def json_text(facts: Mapping[str, object]) -> str:
    return json.dumps(facts, indent=2, allow_nan=False)


def alignments(rows: Sequence[Row]) -> dict[str, Literal["left", "right"]]:
    """For each heading. A column of numbers goes to the right."""
    headings = rows[0] if rows else ()
    return {key: "right" if all(QUANTITY.fullmatch(row[key]) for row in rows) else "left" for key in headings}


def table_text(rows: Sequence[Row]) -> str:
    """Unwrapped, so that each row stays one line for grep."""
    from rich.console import Console
    from rich.table import Column, Table

    columns = (Column(heading, justify=side, no_wrap=True) for heading, side in alignments(rows).items())
    table = Table(*columns, box=None, pad_edge=False)
    for row in rows:
        table.add_row(*map(printable, row.values()))
    output = io.StringIO()
    Console(file=output, width=10_000, color_system=None, force_jupyter=False, markup=False, emoji=False).print(table)
    return "\n".join(line.rstrip() for line in output.getvalue().splitlines())


def table_html(rows: Sequence[Row]) -> str:
    sides = alignments(rows)

    def line(tag: str, row: Row) -> str:
        cells = (f'<{tag} style="text-align:{sides[key]}">{html.escape(printable(row[key]))}</{tag}>' for key in row)
        return f"<tr>{''.join(cells)}</tr>"

    head = line("th", {heading: heading for heading in sides})
    return f"<table><thead>{head}</thead><tbody>{''.join(line('td', row) for row in rows)}</tbody></table>"


def byte_size(count: int) -> str:
    return f"{count} B" if count < 1000 else f"{count / 1e3:.1f} kB" if count < 999_950 else f"{count / 1e6:,.1f} MB"
