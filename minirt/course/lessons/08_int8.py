# %% [markdown]
# # 8. int8
#
# A trained network does not need seven digits. With 8 bits for each number, its weights are a quarter of the size, a
# cache holds four times as many, and so does a vector.
#
# A *quantized* tensor is integers `q` with a *scale* `s` and a *zero point* `z`. They stand for the real numbers `s *
# (q - z)`, which are 256 evenly spaced steps. The zero point lets the steps cover a lopsided range, such as that after
# a ReLU. It is an integer itself, so a real zero is exact, and padding adds nothing.

# %%
import numpy as np
from workbench import bars, grids, mark

q = np.array([-128, -127, -66, -65, -64, -63, -62, 126, 127])
sx, zx = 4 / 255, -64
title = "some bytes, and what they stand for with a zero point of -64"
grids(
    {title: np.tile(1 + 2 * (q == zx), (2, 1))}, {title: np.array([q.astype(str), np.char.mod("%.2f", sx * (q - zx))])}
)

# %% [markdown]
# The scales are the same for all the terms of a sum, so they can be taken out of it:
#
#     y = sum(x * w) + bias = sx * sw * sum((qx - zx) * (qw - zw)) + bias
#
# What remains is all integers, and exact in int32. One multiplication and one rounding then give the output's own
# integers. That step is called *requantization*. It must *saturate*, which means to stop at -128 and 127: wrapping
# round would turn the largest value into the smallest.
#
# Each output channel has a sum of its own, so it may as well have a scale of its own for its weights. That costs
# nothing, and matters a lot, because channels differ in size.

# %%
rng = np.random.default_rng(0)
x = rng.uniform(-1, 3, (50, 64))
w = rng.standard_normal((64, 16)) * np.geomspace(0.01, 0.3, 16)


def to_int8(steps: np.ndarray) -> np.ndarray:
    return np.clip(np.rint(steps), -128, 127).astype(np.int8)


errors: dict[str, float] = {}
for name, sw in (("one scale", np.abs(w).max() / 127), ("own scale", np.abs(w).max(0) / 127)):
    sums = (to_int8(x / sx + zx).astype(np.int32) - zx) @ to_int8(w / sw).astype(np.int32)
    relative = 100 * np.abs(sx * sw * sums - x @ w).mean(0) / np.abs(x @ w).mean(0)
    errors |= {f"smallest channel, {name}": relative[0], f"largest channel, {name}": relative[-1]}
bars(errors, "Error, in percent")
assert errors["smallest channel, one scale"] > 10 * errors["smallest channel, own scale"]

# %% [markdown]
# A product of two bytes needs 16 bits, and a sum of them more. So processors have instructions that multiply narrow
# numbers and add a few neighbouring products into one 32-bit lane. All of them can do that with int16. Newer ones take
# four bytes to a lane, which is called VNNI on x86 and the dot-product extension on ARM. AVX2 also has one that adds
# two products of bytes into an int16. It saturates, and so some runtimes give wrong sums for large weights.

# %%
assert np.iinfo(np.int16).max < 2 * 255 * 127
assert np.iinfo(np.int32).max // 255**2 > 33_000  # so many products always fit

# %% [markdown]
# ## Predict
#
# This exercise has plain loops, and none of [the vector primitives](primitives.md). In lesson 1 such loops reached a
# few percent at most. Will these do as badly?
#
# ## Measure
#
# Write `add_products` and `requantize` in `08_int8.pyx`. Naming `quantization` among its parameters is how the kernel
# asks minirt for the integers. It takes the zero points off beforehand, which leaves nine bits, and so works on int16.
# The share is of this machine's peak for int8.

# %%
mark(8)

# %% [markdown]
# ## Explain
#
# They do far better. Integer sums are exact, so their order does not matter, and the compiler is free to *vectorize*
# the loop: to put neighbouring values of k into the lanes, and add the lanes up at the end. With floats it may not. For
# the same reason an int8 model gives the same sums on every machine.
#
# The rest of the gap is known from lesson 3. A tile of one row by four columns takes five loads for four products. And
# where the processor has dot products of bytes, the peak counts on those, which do at least twice the work of int16.
# minirt's `_kernels/gemm/integer_gemm.pyx` uses them in a full register tile, and `_kernels/gemm/products.pxd` shows
# where the zero point goes then.
#
# ## Read next
#
# Jacob and others, [Quantization and training of neural networks for efficient integer-arithmetic-only
# inference](https://arxiv.org/abs/1712.05877).
