"""Loads the model of a command as its flags ask, and turns `--input` and `--shape` into its feeds."""

import os
import re
from argparse import Namespace
from collections.abc import Sequence

import numpy as np

from minirt.cli.files import read_array
from minirt.cli.plugins import kernel_choice
from minirt.core.errors import InputError
from minirt.core.immutable import replace
from minirt.core.limits import Limits
from minirt.graph.program import TensorSpec
from minirt.model import Model, load
from minirt.model.feeds import example_feed, input_listing, require_fit


def limit(text: str) -> tuple[str, int]:
    name, _, number = text.partition("=")
    try:
        return name, int(number)
    except ValueError:
        raise InputError(f"--limit takes a name and a whole number, such as nodes=500000, got {text!r}") from None


def load_model(arguments: Namespace, **other_flags: object) -> Model:
    flags = Namespace(**vars(arguments) | other_flags)
    options = {name: getattr(flags, name) for name in ("device", "threads", "precision", "signature", "autotune")}
    limits = dict(map(limit, flags.limit))
    return load(flags.model, kernels=kernel_choice(flags.kernel), limits=limits, **options)


def match_inputs(arguments: Sequence[str], specs: Sequence[TensorSpec]) -> dict[str, str]:
    """Give each `[NAME=]VALUE` to its input. Those with no name go to the other inputs in order."""
    names = [spec.name for spec in specs]
    listing = input_listing(specs)
    named = {}
    unnamed = []
    for argument in arguments:
        # Names and paths may both hold "=", so it is the model's names that decide where to split.
        name = max((name for name in names if argument.startswith(f"{name}=")), key=len, default=None)
        if name in named:
            raise InputError(f"input {name!r} is given twice")
        if name is not None:
            named[name] = argument[len(name) + 1 :]
        elif "=" in argument and not os.path.exists(argument):
            raise InputError(f"there is no input named {argument.partition('=')[0]!r}; {listing}")
        else:
            unnamed.append(argument)
    others = [name for name in names if name not in named]
    if len(unnamed) > len(others):
        raise InputError(f"no input is left for {unnamed[len(others)]!r}; {listing}")
    return named | dict(zip(others, unnamed, strict=False))


def example_feeds(model: Model, files: Sequence[str], shapes: Sequence[str]) -> dict[str, np.ndarray]:
    """The arrays in the files, and noise for the other inputs."""
    specs = model.inputs
    paths = match_inputs(files, specs)
    unfed = [spec for spec in specs if spec.name not in paths]
    sizes = match_inputs(shapes, unfed + [spec for spec in specs if spec.name in paths])
    if both := sorted(sizes.keys() & paths.keys()):
        raise InputError(f"input {both[0]!r} has both an array and a --shape; give one of them")
    feeds = {name: read_array(path) for name, path in paths.items()}
    return feeds | {spec.name: noise(spec, sizes.get(spec.name), model._settings.limits) for spec in unfed}


def noise(spec: TensorSpec, sizes: str | None, limits: Limits) -> np.ndarray:
    if sizes is None:
        return example_feed(spec, limits)
    if not re.fullmatch(r"[0-9]{1,18}(x[0-9]{1,18})*", sizes):
        raise InputError(f"--shape takes sizes joined by x, such as 1x3x224x224, got {sizes!r}")
    shape = tuple(map(int, sizes.split("x")))
    require_fit(spec, shape)
    limits.check("rank", len(shape), "--shape gives")
    return example_feed(replace(spec, shape=shape), limits)
