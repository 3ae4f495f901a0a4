"""Eager calls with several awkward arguments at once."""

import inspect

import numpy as np

from minirt import ops
from minirt.core.dtypes import ALL_TYPES, as_dtype
from tests.fuzz.mutations import FLOATS, changed_array, changed_list, integer
from tests.ops.calls import good_arguments

NAMES = [name for name in ops.__all__ for _ in range(len(inspect.signature(getattr(ops, name)).parameters) ** 2)]
WORDS = {
    "padding": ["same", "valid"],
    "layout": ["NCHW", "NHWC", "NCW", "NCDHW"],
    "filter_layout": ["OIHW", "OHWI"],
    "mode": ["nearest", "reflect", "edge", "wrap", "symmetric"],
    "kernel": ["reference", "direct", "simd", "winograd"],
    "activation": ["relu6", "none"],
}


def changed_tensor(rng, array):
    if rng.random() < 0.3:
        return changed_array(rng, array)
    return np.resize(array, [size % 34 for size in changed_list(rng, array.shape)])


def changed_argument(rng, key, old):
    if isinstance(old, np.ndarray):
        return changed_tensor(rng, old)
    if isinstance(old, bool):
        return not old
    if isinstance(old, float):
        return rng.choice(FLOATS)
    if key in WORDS and (key != "padding" or rng.random() < 0.4):
        return rng.choice(WORDS[key])
    count = rng.choice([1, 2, 2, 3, 4])
    pairs = [changed_list(rng, [1, 1]) for _ in range(count)]
    return rng.choice([integer(rng), integer(rng), changed_list(rng, [1] * count), changed_list(rng, [2, 2]), pairs])


def draw(rng):
    """A function and its keywords. The ops with more parameters come up more often."""
    name = rng.choice(NAMES)
    function, arguments = good_arguments(name)
    parameters = inspect.signature(function).parameters
    dtype = as_dtype(rng.choice(ALL_TYPES) if rng.random() < 0.3 else "float32")
    arguments = {k: x.astype(dtype) if getattr(x, "dtype", None) == np.float32 else x for k, x in arguments.items()}
    for key in rng.choices(list(parameters), k=rng.choice([1, 2, 2, 3])):
        arguments[key] = changed_argument(rng, key, arguments.get(key, parameters[key].default))
    return function, arguments
