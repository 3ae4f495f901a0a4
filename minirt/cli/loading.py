"""Loads the model of a command, as its flags ask."""

from argparse import Namespace

import minirt
from minirt.cli.plugins import kernel_choice, load_plugins
from minirt.core.errors import InputError


def limit(text: str) -> tuple[str, int]:
    name, _, number = text.partition("=")
    try:
        return name, int(number)
    except ValueError:
        raise InputError(f"--limit takes a name and a whole number, such as nodes=500000, got {text!r}") from None


def load_model(arguments: Namespace) -> minirt.Model:
    load_plugins(arguments.plugin)
    return minirt.load(
        arguments.model,
        device=arguments.device,
        threads=arguments.threads,
        kernels=kernel_choice(arguments.kernel),
        precision=arguments.precision,
        signature=arguments.signature,
        autotune=arguments.autotune,
        limits=dict(map(limit, arguments.limit)),
    )
