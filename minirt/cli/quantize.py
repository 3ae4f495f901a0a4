"""The commands that run samples: `minirt quantize`, and `minirt compare` of two models."""

import contextlib
import os
import sys
from argparse import Namespace
from collections.abc import Iterator, Sequence

from minirt.cli.classifier import PictureReader
from minirt.cli.loading import load_model
from minirt.cli.pictures import find_pictures
from minirt.cli.progress import Step, with_progress
from minirt.core.errors import FileError, InputError, printable
from minirt.dispatch.backend import FULL
from minirt.model import Model, load
from minirt.quantize.agreement import ERROR_NOTE, Agreement
from minirt.quantize.samples import Feeds, Samples, stacked_samples
from minirt.reports import Report, json_text

WORST_SHOWN = 5


def pictures_in(folder: str, model: Model, arguments: Namespace) -> Samples:
    """As `classify` reads them. One that cannot be read is skipped."""
    reader = PictureReader(model, arguments)

    def complain(path: str, cause: str) -> None:
        print(printable(f"minirt: skipped {path}: {cause}"), file=sys.stderr)

    def read(index: int) -> Feeds:
        try:
            return reader.feeds(reader.pixels(paths[index]))
        except (FileError, InputError) as error:
            complain(paths[index], str(error))
            return {}

    if not (paths := list(find_pictures([folder], complain))):
        raise FileError(f"there are no pictures in {folder}")
    return Samples(paths, read)


def announced(steps: Sequence[Step], title: str) -> Iterator[Step]:
    """A log gets a line in the place of the bar."""
    if not sys.stderr.isatty():
        print(f"{title} ({len(steps)})", file=sys.stderr)
    return with_progress(steps, title)


def quantize_command(arguments: Namespace) -> None:
    from minirt.quantize.driver import MAX_ERROR, quantize

    samples = arguments.samples
    if samples is not None and os.path.isdir(samples):
        samples = pictures_in(samples, load(arguments.model), arguments)
    bound = MAX_ERROR if arguments.max_error is None else arguments.max_error
    options = {"weights_only": arguments.weights_only, "threads": arguments.threads}
    report = quantize(arguments.model, samples, arguments.output, max_error=bound, track=announced, **options)
    print(json_text(report.to_dict()) if arguments.json else report)


def real_outputs(model: Model, feeds: Feeds, names: Sequence[str]) -> Feeds:
    """Two files may name their tensors differently, so those are matched by name, or else by their order."""
    own = [spec.name for spec in model.inputs]
    results = model.run(feeds if feeds.keys() == {*own} else dict(zip(own, feeds.values(), strict=True)))
    specs = sorted(model.outputs, key=lambda spec: names.index(spec.name) if results.keys() == {*names} else 0)
    return {y.name: y.quantization.dequantize(results[y.name]) if y.quantization else results[y.name] for y in specs}


def compare_models(arguments: Namespace) -> None:
    *other, path = arguments.others
    if len(other) > 1 or not (other or arguments.precision != FULL or arguments.kernel) or arguments.input:
        raise InputError("give `compare A B SAMPLES`, or `compare A SAMPLES` with a --precision, and no --input")
    first = load_model(arguments, precision=FULL, kernel=[])
    second = load_model(arguments, model=[arguments.model, *other][-1])
    if (len(first.inputs), len(first.outputs)) != (len(second.inputs), len(second.outputs)):
        raise InputError(f"the models do not have as many inputs and outputs: {first} and {second}")
    outputs = [spec.name for spec in first.outputs]
    agreement = Agreement()
    names = []
    with contextlib.ExitStack() as files:
        is_folder = os.path.isdir(path)
        samples = pictures_in(path, first, arguments) if is_folder else stacked_samples(path, first.inputs, files)
        for index in with_progress(range(len(samples.names)), "Comparing"):
            if feeds := samples.read(index):
                agreement.add(*(real_outputs(model, feeds, outputs) for model in (first, second)))
                names.append(samples.names[index])
    if not names:
        raise FileError(f"no sample in {path} could be read")
    worst = [(names[place], float(agreement.errors()[place])) for place in agreement.worst_first()[:WORST_SHOWN]]
    facts = {
        "samples": len(names),
        "outputs": agreement.facts(),
        "worst": [{"sample": x, "error": e} for x, e in worst],
    }
    rows = [{"worst samples": name, "error": f"{error:.2%}"} for name, error in worst]
    report = Report([f"On {len(names)} sample(s):", *agreement.lines()], facts, rows, [ERROR_NOTE])
    print(json_text(facts) if arguments.json else report)
