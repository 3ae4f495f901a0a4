# %% [markdown]
# # 5. A convolution is a GEMM
#
# Lay each window out as a row, and a convolution is a matrix product: M counts the output pixels, K the taps and their
# channels, and N the output channels. That copy is called *im2col*. For a 3x3 window it is nine times the input.

# %%
import numpy as np
from workbench import bars, grids, mark, marked

from minirt import ops

rng = np.random.default_rng(0)
x, w = rng.standard_normal((1, 28, 28, 64), np.float32), rng.standard_normal((3, 3, 64, 64), np.float32)
padded = np.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0)))
a = np.stack([padded[0, i : i + 28, j : j + 28] for i in range(3) for j in range(3)], 2).reshape(28 * 28, -1)
np.testing.assert_allclose(a @ w.reshape(-1, 64), ops.conv2d(x, w, padding=1).numpy().reshape(-1, 64), atol=5e-3)
assert a.nbytes == 9 * x.nbytes
bars({"input": x.nbytes / 1e3, "im2col": a.nbytes / 1e3, "pointers for one tile": 9 * 6 * 8 / 1e3}, "kB")

# %% [markdown]
# The copy is not needed. A tap's channels are neighbours in memory already, so the microkernel only has to be told
# where each tap lies. That list of pointers is the *indirection buffer*. A tap in the padding points at a pixel of
# zeros, and so the microkernel never tests for a border.

# %%
pixels = np.arange(16).reshape(4, 4)
numbered = np.pad(pixels, 1, constant_values=-1)
table = np.array([numbered[row : row + 3, column : column + 3].ravel() for row, column in np.ndindex(4, 4)][:6])
labels = {"input pixels": pixels, "the taps of six outputs": np.where(table < 0, "zero", table)}
grids({"input pixels": marked((4, 4), np.s_[:, :]), "the taps of six outputs": np.where(table < 0, 3, 1)}, labels)

# %% [markdown]
# ## Your turn
#
# Write `find_window` in `05_implicit_gemm.pyx`. It is timed on the layer of lesson 1. minirt's own kernel passes 100%
# here, and lesson 7 shows how.

# %%
mark(5)
