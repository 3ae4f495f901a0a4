import numpy as np


def assert_close(got, expected, tolerance=1e-5, steps=0, label=""):
    """Floats may differ by `tolerance` times the largest finite expected value, and integers by `steps`."""
    assert (got.shape, got.dtype) == (expected.shape, expected.dtype), label
    if expected.dtype.kind in "iub" and not steps:
        np.testing.assert_array_equal(got, expected, label)
        return
    exact = expected.astype(np.float64)
    allowed = steps if expected.dtype.kind in "iu" else tolerance * np.abs(exact[np.isfinite(exact)]).max(initial=1e-30)
    np.testing.assert_allclose(got.astype(np.float64), exact, rtol=0, atol=allowed, err_msg=label)
