"""`minirt info` describes a model, and `minirt run` runs it on arrays from .npy files."""

import sys
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import asdict

import numpy as np

from minirt.cli.files import check_destination, read_array, write_arrays
from minirt.cli.loading import example_feeds, load_model, match_inputs
from minirt.core.errors import KernelError, MinirtError, ModelError, printable
from minirt.formats.files import DEFAULT_SIGNATURE, SignatureNeededError
from minirt.graph.program import TensorSpec
from minirt.model import Model
from minirt.model.feeds import shape_text
from minirt.reports import Facts, Row, json_text, table_text

LONGEST_TEXT = 100  # of a piece of metadata, but for --json


def info_command(arguments: Namespace) -> None:
    try:
        model = load_model(arguments)
    except SignatureNeededError as error:
        advice = f"{signature_line(error.signatures)}\n\nGive --signature to see one of them."
        print(json_text({"signatures": error.signatures}) if arguments.json else advice)
        return
    signatures = model._program.signatures
    metadata, files = metadata_and_file_sizes(model)
    if arguments.json:
        report = model.explain(example_feeds(model, arguments.input, arguments.shape))
        ports = {"inputs": list(map(port_facts, model.inputs)), "outputs": list(map(port_facts, model.outputs))}
        print(json_text(ports | {"signatures": signatures, "metadata": metadata, "files": files} | report.to_dict()))
        return
    rows = [port_cells("input", x) for x in model.inputs] + [port_cells("output", y) for y in model.outputs]
    print(table_text(rows), end="\n\n")
    if signatures:
        shown = DEFAULT_SIGNATURE if arguments.signature is None else arguments.signature
        print(signature_line(signatures, shown), end="\n\n")
    lines = [f"{key}: {text[:LONGEST_TEXT]}{'...' * (len(text) > LONGEST_TEXT)}" for key, text in metadata.items()]
    lines += [f"file: {name}, {size:,} bytes" for name, size in files.items()]
    if lines:
        print(*map(printable, lines), sep="\n", end="\n\n")
    try:
        print(model.explain(example_feeds(model, arguments.input, arguments.shape)))
    except MinirtError as error:
        guessed = any(spec.shape is None or None in spec.shape for spec in model.inputs)
        if arguments.input or arguments.shape or not guessed or isinstance(error, KernelError):
            raise
        # The model may be sound, and only the guess wrong. A wrong --kernel is wrong whatever the sizes.
        print(f"Give --shape or --input to see the kernels. With guessed sizes: {printable(str(error))}")


def signature_line(signatures: Sequence[str], shown: str | None = None) -> str:
    names = (f"{name} (shown here)" if name == shown and len(signatures) > 1 else name for name in signatures)
    return printable(f"signatures: {', '.join(names)}")


def metadata_and_file_sizes(model: Model) -> tuple[dict[str, str], dict[str, int]]:
    try:
        return dict(model.metadata), {name: len(data) for name, data in model.files.items()}
    except ModelError as error:
        print(printable(f"minirt: the metadata cannot be read: {error}"), file=sys.stderr)
        return {}, {}


def port_facts(spec: TensorSpec) -> Facts:
    return asdict(spec) | {"dtype": None if spec.dtype is None else spec.dtype.name}


def port_cells(role: str, spec: TensorSpec) -> Row:
    dtype = "any" if spec.dtype is None else spec.dtype.name
    if not spec.quantization:
        scaling = "none"
    elif spec.quantization.axis is None:
        scaling = f"scale {spec.quantization.scale:g}, zero point {spec.quantization.zero_point}"
    else:
        scaling = f"a scale for each index of axis {spec.quantization.axis}"
    return {"": role, "name": spec.name, "dtype": dtype, "shape": shape_text(spec), "quantization": scaling}


def run_command(arguments: Namespace) -> None:
    model = load_model(arguments)
    paths = match_inputs(arguments.input, model.inputs)
    if arguments.output is not None:
        check_destination(arguments.output, ".npz", [arguments.model, *paths.values()])
    results = model.run({name: read_array(path) for name, path in paths.items()})
    if arguments.output is not None:
        write_arrays(arguments.output, results)
    print(table_text([summary_cells(name, array) for name, array in results.items()]))


def summary_cells(name: str, array: np.ndarray) -> Row:
    with np.errstate(invalid="ignore"):  # NaN is worth showing, not warning about
        lowest = f"{float(array.min()):g}" if array.size else ""
        highest = f"{float(array.max()):g}" if array.size else ""
    return {"output": name, "dtype": array.dtype.name, "shape": str(array.shape), "min": lowest, "max": highest}
