# %% [markdown]
# # 1. A convolution is seven loops
#
# An *op* says what to compute, and a *kernel* is one way to compute it. Most of the time of an image network goes into
# one op, the convolution.
#
# Its input is a map of pixels, each with some *channels*: three colours at first, and later hundreds of features. A
# small *window* slides over the map. Each of its cells is a *tap*, and has a weight for each pair of an input channel
# and an output channel. An output is the sum of all the products under the window, plus a *bias*. Three settings say
# where the windows lie:
#
# - *Padding* surrounds the input with zeros, so that a window can hang over the edge.
# - The *stride* is the step from one window to the next. A stride of 2 halves the map's height and width.
# - The *dilation* is the step from one tap to the next, which lets a window see further with the same weights. Your
#   kernels need only a dilation of 1.

# %%
import numpy as np
from workbench import grids, mark, marked

from minirt import ops

inside = np.s_[1:6, 1:6]
grids(
    {
        "padding 1: the first window": marked((7, 7), inside, np.s_[0:3, 0:3]),
        "stride 2: the next one": marked((7, 7), inside, np.s_[0:3, 2:5]),
        "dilation 2": marked((7, 7), inside, np.s_[0:5:2, 0:5:2]),
    }
)

# %% [markdown]
# The seven loops go over images, rows, columns, output channels, the window's rows and columns, and input channels.
# Here NumPy does five of them.
#
# Memory has only one axis, so a tensor is laid out row after row, with its last axis changing fastest. Element `[row,
# column, channel]` is at `(row * width + column) * channels + channel`. The channels come last, so that those of one
# pixel are neighbours.

# %%
rng = np.random.default_rng(0)
x = rng.standard_normal((1, 5, 5, 4), np.float32)  # [image, row, column, in]
w = rng.standard_normal((3, 3, 4, 8), np.float32)  # [row, column, in, out]

with_zeros = np.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0)))
y = sum(with_zeros[:, i : i + 5, j : j + 5] @ w[i, j] for i in range(3) for j in range(3))
np.testing.assert_allclose(y, ops.conv2d(x, w, padding=1).numpy(), atol=1e-4)

# %% [markdown]
# Work is counted in *FLOPs*, operations on floats, of which a multiplication and its addition are two. The layer that
# you will time, here and in four more lessons, is from a ResNet: 14 x 14 pixels, a 3 x 3 window, and 256 channels in
# and out. That makes 231 million FLOPs. A core's *peak* is the most that it can do in a second, some 30 to 250 billion.

# %%
assert round(2 * 14 * 14 * 3 * 3 * 256 * 256 / 1e6) == 231

# %% [markdown]
# ## Predict
#
# Compiled C is said to be as fast as code gets. What share of the peak will seven plain loops reach: 90%, 30%, or less?
#
# ## Measure
#
# Finish `one_output` in `01_loops.pyx`. The rest of the file is the frame that all later kernels have. `kernel` runs
# once, when the shapes are known, and puts them into a struct. `run` does the arithmetic, for a range of *work items*
# that minirt shares out among threads. [The primitives](primitives.md) describes `ref`, `address` and `add_step`.

# %%
mark(1)

# %% [markdown]
# ## Explain
#
# You should see a few percent at most. Three things hold the loops back, and the next three lessons remove them in
# turn.
#
# Each instruction handles one float, where it could handle 4, 8 or 16. Each addition waits for the one before it,
# because all go into one total, and so the core's arithmetic units mostly stand idle. And neighbouring turns of the
# innermost loop read weights that lie 1,024 bytes apart, while memory arrives in pieces of 64 bytes or more, of which
# the loop uses four.
#
# The compiler may not mend this by itself. Adding floats in another order rounds differently, and it must keep your
# order.
#
# minirt's own kernel can show more than 100%. The share counts the FLOPs of the seven loops, and that kernel gets the
# same result from fewer multiplications. Lesson 7 shows how.
#
# ## Read next
#
# Dumoulin and Visin, [A guide to convolution arithmetic](https://arxiv.org/abs/1603.07285), which draws every
# combination of padding and stride.
