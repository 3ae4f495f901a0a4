# %% [markdown]
# # 1. A convolution is seven loops
#
# In this course you write the kernels of a neural network, one idea at a time, until they run a whole network at a good
# share of what your processor can do. Lessons 12 to 17 do the same for a GPU, and need none.
#
# An *op* says what to compute, and a *kernel* is one way to compute it. Each output of the op Conv is a sum over a
# window of the input, and over all its channels. Around the input lies *padding*, which counts as zero.

# %%
import numpy as np
from workbench import grids, mark, marked

from minirt import ops

padded = marked((7, 7), np.s_[1:6, 1:6], np.s_[0:3, 2:5])
grids({"input in its padding, and a window": padded, "its output": marked((5, 5), np.s_[:, :], np.s_[0, 2])})

# %% [markdown]
# The seven loops go over images, rows, columns, output channels, the window's rows and columns, and input channels.
# Here NumPy does five of them. Channels are last in memory, so that neighbouring channels can later share a vector.

# %%
rng = np.random.default_rng(0)
x = rng.standard_normal((1, 5, 5, 4), np.float32)  # [image, row, column, in]
w = rng.standard_normal((3, 3, 4, 8), np.float32)  # [row, column, in, out]

with_zeros = np.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0)))
y = sum(with_zeros[:, i : i + 5, j : j + 5] @ w[i, j] for i in range(3) for j in range(3))
np.testing.assert_allclose(y, ops.conv2d(x, w, padding=1).numpy(), atol=1e-4)

# %% [markdown]
# ## Your turn
#
# Open `01_loops.pyx` and finish `one_output`. The language is Cython: Python's syntax, C's types and speed, and no
# check on any index. Then run the next cell, or `minirt grade . 1` in a terminal.
#
# It tries your kernel on awkward sizes, and shows the smallest case that fails. Once all pass, it times one layer of a
# ResNet. Expect a few percent of the peak: each addition waits for the one before it, and uses one lane of a vector.
# minirt's own kernel can pass 100%, since it leaves most of the multiplications out. Lesson 7 shows how.

# %%
mark(1)
