"""Runs one generator of observations on a real package and on its stand-in."""

import copy

import numpy as np


def assert_same(got, expected, where="the observations"):
    """Down to the Python types, and the order of a dict."""
    assert type(got) is type(expected), where
    if isinstance(expected, dict):
        assert_same(list(got.items()), list(expected.items()), where)
    elif isinstance(expected, list | tuple):
        assert len(got) == len(expected), where
        for index, pair in enumerate(zip(got, expected, strict=True)):
            assert_same(*pair, f"{where}[{index}]")
    elif isinstance(expected, np.ndarray | np.generic):
        np.testing.assert_allclose(got, expected, atol=1e-5, strict=True, err_msg=where)
    else:
        assert got == expected, where


def compare(observe, real, stand_in):
    expected = [*map(copy.deepcopy, observe(real))]
    got = [*map(copy.deepcopy, observe(stand_in))]
    assert expected
    assert_same(got, expected)


def failure(function, *arguments, **keywords):
    """Which of the two built-in kinds of error a call raises, if any."""
    try:
        function(*arguments, **keywords)
    except (ValueError, RuntimeError) as error:
        return "ValueError" if isinstance(error, ValueError) else "RuntimeError"
    return None
