"""A valid call of every eager function."""

import inspect

import numpy as np

from minirt import ops
from tests.ops.support import noise

X, W, ROWS = noise(1, 6, 8, 4), noise(3, 3, 4, 2), noise(2, 4)
POOLED = noise(1, 3, 4, 4)

# A good value for each required parameter, by its name and otherwise by the function.
GOOD = {"x": X, "a": ROWS, "b": ROWS, "w": W, "window": 2, "grad_output": POOLED, "size": 8, "block_size": 2}
SPECIAL = {
    "batch_norm": {"mean": ROWS[0], "variance": abs(ROWS[1])},
    "cast": {"dtype": "int32"},
    "where": {"condition": ROWS > 0},
    "concat": {"tensors": [X, X]},
    "conv1d": {"x": X[0], "w": W[0]},
    "conv3d": {"x": X[None], "w": W[None]},
    "fully_connected": {"w": ROWS},
    "gather": {"indices": [0]},
    "lstm": {"x": X[0], "w": noise(1, 8, 4), "r": noise(1, 8, 2)},
    "lstm_cell": {"w": noise(8, 6)},
    "matmul": {"b": ROWS.T},
    "max_unpool": {"indices": np.zeros(X.shape, np.int32)},
    "pad": {"padding": 1},
    "prelu": {"alpha": 0.5},
    "quantize_and_dequantize": {"low": 0, "high": 1},
    "resampler": {"warp": noise(1, 3, 2)},
    "reshape": {"shape": -1},
    "slice": {"start": 0, "stop": 1},
    "split": {"sizes": 1},
    "stack": {"tensors": [X, X]},
    "top_k": {"k": 2},
    "tile": {"repeats": (1, 2, 1, 1)},
}


def good_arguments(name):
    """The function, and its required arguments by keyword."""
    function = (lambda a, b, kernel=None: ops.add(a, b, kernel=kernel)) if name == "add" else getattr(ops, name)
    parameters = inspect.signature(function).parameters
    known = GOOD | SPECIAL.get(name, {})
    return function, {key: known[key] for key, parameter in parameters.items() if parameter.default is parameter.empty}


def traced_call(name):
    """A function of one tensor that calls the op, and an example for it."""
    function, arguments = good_arguments(name)
    first, example = next(iter(arguments.items()))
    if name in ("concat", "stack"):
        return (lambda x: function([x, x])), example[0]
    return (lambda x: function(**arguments | {first: x})), np.abs(example)
