"""A bar on the terminal, for commands that take a while."""

import sys
from collections.abc import Iterator, Sequence
from typing import TypeVar

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

Step = TypeVar("Step")


def with_progress(steps: Sequence[Step], title: str) -> Iterator[Step]:
    """The bar is only for a terminal. Results that go to one too are printed above it."""
    console = Console(stderr=True)
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    if not console.is_terminal:
        yield from steps
        return
    with Progress(*columns, console=console, transient=True, redirect_stdout=sys.stdout.isatty()) as bar:
        yield from bar.track(steps, description=title)
