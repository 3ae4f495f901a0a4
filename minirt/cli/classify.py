"""`minirt classify`: pictures in, the likeliest classes of each out."""

import csv
import io
import sys
from argparse import Namespace
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from minirt.cli.classifier import Classifier
from minirt.cli.files import check_destination, output_file
from minirt.cli.labels import own_labels, read_labels
from minirt.cli.loading import load_model
from minirt.cli.pictures import find_pictures, read_ahead
from minirt.core.errors import FileError, InputError, printable
from minirt.core.immutable import Record

FORMULA_STARTS = ("=", "+", "-", "@")


class Row(Record):
    path: str
    rank: int
    class_index: int
    label: str
    score: float


def main(arguments: Namespace) -> None:
    if arguments.top < 1:
        raise InputError(f"--top must be at least 1, got {arguments.top}")
    classifier = Classifier(load_model(arguments), arguments)
    count = classifier.class_count
    labels = own_labels(classifier.model, count) if arguments.labels is None else read_labels(arguments.labels, count)
    failures = []

    def complain(path: str, cause: str) -> None:
        failures.append(path)
        print(printable(f"minirt: skipped {path}: {cause}"), file=sys.stderr)

    paths = list(find_pictures(arguments.paths, complain))
    if not paths:
        raise FileError(f"there are no pictures in {', '.join(arguments.paths)}")
    if arguments.csv is not None:
        check_destination(arguments.csv, ".csv", [arguments.model, arguments.labels or "", *paths])
    print(classifier)

    results = []
    for pixels, path in zip(read_ahead(classifier.pixels, paths), with_progress(paths), strict=True):
        try:
            scores = classifier.probabilities(pixels.result())
        except (FileError, InputError) as error:
            complain(path, str(error))
            continue
        best = np.argsort(-scores, kind="stable")[: arguments.top].tolist()
        results.append([Row(path, rank, i, labels[i], float(scores[i])) for rank, i in enumerate(best, 1)])
        if arguments.csv is None:
            print_rows(results[-1])
    if arguments.csv is not None and results:
        write_csv(arguments.csv, (row for rows in results for row in rows))
        print(f"Wrote {printable(arguments.csv)}: {len(results)} picture(s)")
    if failures:
        raise FileError(f"classified {len(results)} picture(s), and skipped {len(failures)}")


def with_progress(paths: Sequence[str]) -> Iterator[str]:
    """The bar is only for a terminal. Results that go to one too are printed above it."""
    console = Console(stderr=True)
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    if not console.is_terminal:
        yield from paths
        return
    with Progress(*columns, console=console, transient=True, redirect_stdout=sys.stdout.isatty()) as bar:
        yield from bar.track(paths, description="Classifying")


def print_rows(rows: Sequence[Row]) -> None:
    print(f"\n{printable(rows[0].path)}")
    for row in rows:
        print(f"{row.score:8.1%}  {printable(row.label)}")


def write_csv(path: str, rows: Iterable[Row]) -> None:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(Row._defaults)
    for row in rows:
        writer.writerow([as_text(row.path), row.rank, row.class_index, as_text(row.label), f"{row.score:.6g}"])
    with output_file(path) as file:
        file.write(text.getvalue().encode(errors="backslashreplace"))  # a file's name need not be Unicode


def as_text(cell: str) -> str:
    """A spreadsheet would run a cell that starts like a formula. An apostrophe keeps it text."""
    return f"'{cell}" if cell.lstrip().startswith(FORMULA_STARTS) else cell
