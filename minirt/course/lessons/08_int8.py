# %% [markdown]
# # 8. int8
#
# A quantized tensor is integers `q` with a scale `s` and a zero point `z`, which stand for the reals `s * (q - z)`. It
# is a quarter of the size, and a vector holds more of it. Zero is exact, so padding adds nothing.
#
#     y = sum(x * w) + bias = sx * sw * sum((qx - zx) * (qw - zw)) + bias
#
# The sum is all integers, and exact in int32. One multiplication and one rounding then give the output's integers. That
# step is called *requantization*.

# %%
import numpy as np
from workbench import bars, mark

rng = np.random.default_rng(0)
x = rng.uniform(-1, 3, (50, 64))
w = rng.standard_normal((64, 16)) * np.geomspace(0.01, 0.3, 16)  # the channels differ in size


def to_int8(steps: np.ndarray) -> np.ndarray:
    """Saturate: wrapping round would turn the largest value into the smallest."""
    return np.clip(np.rint(steps), -128, 127).astype(np.int8)


sx, zx, errors = 4 / 255, -64, {}
for name, sw in (("one scale", np.abs(w).max() / 127), ("a scale for each channel", np.abs(w).max(0) / 127)):
    sums = (to_int8(x / sx + zx).astype(np.int32) - zx) @ to_int8(w / sw).astype(np.int32)
    errors[name] = 100 * np.abs(sx * sw * sums - x @ w)[:, 0].mean() / np.abs(x @ w)[:, 0].mean()
bars(errors, "Error of the smallest output channel, in percent")
assert errors["one scale"] > 10 * errors["a scale for each channel"]

# %% [markdown]
# AVX2 has an instruction that adds two products of bytes into an int16. It is the fastest, and it saturates, so some
# runtimes give wrong sums for large weights. Widening to int16 first, and adding into int32, is exact.

# %%
assert np.iinfo(np.int16).max < 2 * 255 * 127
assert np.iinfo(np.int32).max // 255**2 > 33_000  # so many products always fit

# %% [markdown]
# ## Your turn
#
# Write `add_products` and `requantize` in `08_int8.pyx`. Naming `quantization` among its parameters is how the kernel
# asks minirt for the integers. minirt's `_kernels/gemm/integer_gemm.pyx` is the register tile of lesson 3, on pairs of
# int16.

# %%
mark(8)
