"""What `explain`, `profile` and `minirt compare` give: text for a terminal, a table for a notebook, or plain data.

Names come from files, so whatever is shown is escaped: it can steer neither a terminal nor a browser.
"""

import copy
import html
import io
from collections.abc import Sequence
from typing import Any

from minirt.core.errors import printable

NUMERIC_COLUMNS: tuple[str, ...] = (
    "ms",
    "share",
    "GFLOP/s",
    "nominal",
    "moved",
    "roofline",
    "MFLOP",
    "weights",
    "memory",
    "error",
)
NUMERIC_COLUMNS += ("built-in ms", "speed", "built-in")

Rows = Sequence[dict[str, str]]


class Report:
    """A summary, a table with a row for each node, and notes. Print it, or take its `to_dict()`."""

    def __init__(self, summary: Sequence[str], facts: dict[str, Any], rows: Rows, notes: Sequence[str] = ()) -> None:
        self._summary, self._facts, self._rows, self._notes = summary, facts, rows, notes

    def to_dict(self) -> dict[str, Any]:
        """The same facts as plain data, ready for JSON."""
        return copy.deepcopy(self._facts)

    def __str__(self) -> str:
        summary, notes = ("\n".join(map(printable, lines)) for lines in (self._summary, self._notes))
        return "\n\n".join(filter(None, (summary, table_text(self._rows), notes)))

    __repr__ = __str__

    def _repr_html_(self) -> str:
        summary, notes = ("\n".join(map(escaped, lines)) for lines in (self._summary, self._notes))
        # The classes keep a notebook from typesetting what lies between two dollar signs.
        contents = f"<pre>{summary}</pre>{table_html(self._rows)}<pre>{notes}</pre>"
        return f'<div class="tex2jax_ignore mathjax_ignore">{contents}</div>'


def escaped(text: str) -> str:
    return html.escape(printable(text))


def alignment(heading: str) -> Any:
    return "right" if heading in NUMERIC_COLUMNS else "left"


def table_text(rows: Rows) -> str:
    """Unwrapped, so that each row stays one line for grep."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=None, pad_edge=False)
    for heading in rows[0] if rows else ():
        table.add_column(heading, justify=alignment(heading), no_wrap=True)
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row.values()))
    output = io.StringIO()
    Console(file=output, width=10_000, color_system=None, force_jupyter=False).print(table)
    return "\n".join(line.rstrip() for line in output.getvalue().splitlines())


def table_html(rows: Rows) -> str:
    def line(tag: str, row: dict[str, str]) -> str:
        cells = (f'<{tag} style="text-align:{alignment(key)}">{escaped(cell)}</{tag}>' for key, cell in row.items())
        return f"<tr>{''.join(cells)}</tr>"

    head = line("th", {heading: heading for heading in rows[0]}) if rows else ""
    return f"<table><thead>{head}</thead><tbody>{''.join(line('td', row) for row in rows)}</tbody></table>"


def byte_size(count: int) -> str:
    return f"{count} B" if count < 1000 else f"{count / 1e3:.1f} kB" if count < 999_950 else f"{count / 1e6:,.1f} MB"
