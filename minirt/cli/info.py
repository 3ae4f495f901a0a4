"""`minirt info`: a model's inputs and outputs, and the kernel of each node."""

from argparse import Namespace
from dataclasses import asdict
from typing import Any

from minirt.cli.inputs import example_feeds
from minirt.cli.loading import load_model
from minirt.cli.printing import print_json
from minirt.core.errors import KernelError, MinirtError, printable
from minirt.graph.program import TensorSpec
from minirt.model.feeds import shape_text
from minirt.reports import table_text


def main(arguments: Namespace) -> None:
    model = load_model(arguments)
    if arguments.json:
        report = model.explain(example_feeds(model, arguments.input, arguments.shape))
        specs = {"inputs": list(map(port_facts, model.inputs)), "outputs": list(map(port_facts, model.outputs))}
        print_json(specs | {"signatures": list(model._program.signatures)} | report.to_dict())
        return
    ports = [("input", spec) for spec in model.inputs] + [("output", spec) for spec in model.outputs]
    print(table_text([port_cells(role, spec) for role, spec in ports]), end="\n\n")
    if model._program.signatures:
        print(f"signatures: {', '.join(map(printable, model._program.signatures))}", end="\n\n")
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
