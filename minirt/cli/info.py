"""`minirt info`: a model's inputs, outputs and metadata, and the kernel of each node."""

import sys
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from minirt.cli.inputs import example_feeds
from minirt.cli.loading import load_model
from minirt.cli.printing import print_json
from minirt.core.errors import KernelError, MinirtError, ModelError, printable
from minirt.formats.files import DEFAULT_SIGNATURE, SignatureNeededError
from minirt.graph.program import TensorSpec
from minirt.model import Model
from minirt.model.feeds import shape_text
from minirt.reports import table_text

LONGEST_TEXT = 100  # of a piece of metadata, but for --json


def main(arguments: Namespace) -> None:
    try:
        model = load_model(arguments)
    except SignatureNeededError as error:
        if arguments.json:
            print_json({"signatures": list(error.signatures)})
        else:
            print(signature_line(error.signatures), "Give --signature to see one of them.", sep="\n\n")
        return
    if arguments.json:
        report = model.explain(example_feeds(model, arguments.input, arguments.shape))
        specs = {"inputs": list(map(port_facts, model.inputs)), "outputs": list(map(port_facts, model.outputs))}
        print_json(specs | {"signatures": list(model._program.signatures)} | described(model) | report.to_dict())
        return
    ports = [("input", spec) for spec in model.inputs] + [("output", spec) for spec in model.outputs]
    print(table_text([port_cells(role, spec) for role, spec in ports]), end="\n\n")
    if model._program.signatures:
        shown = DEFAULT_SIGNATURE if arguments.signature is None else arguments.signature
        print(signature_line(model._program.signatures, shown), end="\n\n")
    facts = described(model)
    lines = [
        f"{key}: {text[:LONGEST_TEXT]}{'...' * (len(text) > LONGEST_TEXT)}" for key, text in facts["metadata"].items()
    ]
    if lines := lines + [f"file: {name}, {size:,} bytes" for name, size in facts["files"].items()]:
        print(*map(printable, lines), sep="\n", end="\n\n")
    try:
        print(model.explain(example_feeds(model, arguments.input, arguments.shape)))
    except KernelError:  # a wrong --kernel, whatever the sizes
        raise
    except MinirtError as error:
        guessed = any(spec.shape is None or None in spec.shape for spec in model.inputs)
        if arguments.input or arguments.shape or not guessed:
            raise
        # The model may be sound, and only the guess wrong.
        print(f"Give --shape or --input to see the kernels. With guessed sizes: {printable(str(error))}")


def signature_line(signatures: Sequence[str], shown: str | None = None) -> str:
    names = (f"{name} (shown here)" if name == shown and len(signatures) > 1 else name for name in signatures)
    return printable(f"signatures: {', '.join(names)}")


def described(model: Model) -> dict[str, Any]:
    try:
        return {"metadata": dict(model.metadata), "files": {name: len(data) for name, data in model.files.items()}}
    except ModelError as error:
        print(printable(f"minirt: the metadata cannot be read: {error}"), file=sys.stderr)
        return {"metadata": {}, "files": {}}


def port_facts(spec: TensorSpec) -> dict[str, Any]:
    return asdict(spec) | {"dtype": None if spec.dtype is None else spec.dtype.name}


def port_cells(role: str, spec: TensorSpec) -> dict[str, str]:
    return {
        "": role,
        "name": spec.name,
        "dtype": "any" if spec.dtype is None else spec.dtype.name,
        "shape": shape_text(spec),
        "quantization": quantization_text(spec),
    }


def quantization_text(spec: TensorSpec) -> str:
    quantization = spec.quantization
    if quantization is None:
        return "none"
    if quantization.axis is not None:
        return f"a scale for each index of axis {quantization.axis}"
    return f"scale {quantization.scale:g}, zero point {quantization.zero_point}"
