"""`minirt classify`: pictures in, the likeliest classes of each out."""

import sys
from argparse import Namespace

import numpy as np

from minirt.cli.classifier import Classifier
from minirt.cli.files import as_text, check_destination, write_table
from minirt.cli.labels import LABEL_KEYS, STRUCTURED, labels_in, read_labels
from minirt.cli.loading import load_model
from minirt.cli.pictures import find_pictures, read_ahead
from minirt.cli.progress import with_progress
from minirt.core.errors import FileError, InputError, MinirtError, printable
from minirt.model import Model

CSV_COLUMNS = ("path", "rank", "class_index", "label", "score")


def classify_command(arguments: Namespace) -> None:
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

    rows = []
    classified = 0
    for pixels, path in zip(read_ahead(classifier.pixels, paths), with_progress(paths, "Classifying"), strict=True):
        try:
            scores = classifier.probabilities(pixels.result())
        except (FileError, InputError) as error:
            complain(path, str(error))
            continue
        classified += 1
        best = np.argsort(-scores, kind="stable")[: arguments.top]
        if arguments.csv is None:
            print("", printable(path), *(f"{scores[i]:8.1%}  {printable(labels[i])}" for i in best), sep="\n")
        else:
            for rank, index in enumerate(best, 1):
                rows.append([as_text(path), rank, index, as_text(labels[index]), f"{scores[index]:.6g}"])
    if arguments.csv is not None and classified:
        write_table(arguments.csv, [CSV_COLUMNS, *rows])
        print(f"Wrote {printable(arguments.csv)}: {classified} picture(s)")
    if failures:
        raise FileError(f"classified {classified} picture(s), and skipped {len(failures)}")


def own_labels(model: Model, count: int) -> list[str]:
    """Those that the model's file has, if they fit it, and otherwise numbers."""
    try:
        name = model.metadata.get("labels_file") or next((name for name in model.files if "label" in name.lower()), "")
        if name in model.files:
            return labels_in(model.files[name], f"the model's {name}", count)
        for key in filter(model.metadata.get, LABEL_KEYS):
            text = model.metadata[key]
            lines = text if "\n" in text or STRUCTURED.match(text) else text.replace(",", "\n")
            return labels_in(lines.encode(), f"the model's metadata {key!r}", count)
    except MinirtError as error:
        print(printable(f"minirt: the classes get numbers for names: {error}"), file=sys.stderr)
    return [f"class {index}" for index in range(count)]
