# %% [markdown]
# # 17. CUDA, optional: pooling in three dimensions, and its gradient
#
# This exercise needs no new hardware idea. It is practice in two things that real kernels are full of: borders, and
# turning a computation round so that it has no race.
#
# *Max pooling* slides a window over each channel, and keeps the largest value under it. Video and medical scans have a
# third axis, depth, so all that can go wrong at a border now can in three ways.
#
# For a maximum, padding is not zero: a window of negative numbers would then give 0. It must never win. The simplest
# way is to cut the window down to the volume before the loops, so that no tap needs a test. Here is the first 3 x 3 x 3
# window, dark where it meets the volume and orange in the padding.

# %%
import numpy as np
from workbench import grids, mark, marked

from minirt import ops

slices = {f"depth {d}": marked((6, 6), np.s_[1:5, 1:5] if d >= 0 else np.s_[:0]) for d in (-1, 0, 1)}
for cells in slices.values():
    cells[:3, :3] = np.where(cells[:3, :3], 2, 3)
grids(slices)
assert sum((cells == 2).sum() for cells in slices.values()) == 8  # of 27 taps
assert ops.max_pool(np.full((1, 4, 4, 4, 1), -5.0), 3, stride=2, padding=1).numpy().max() == -5

# %% [markdown]
# Training needs the way back. It knows the *gradient* `dy`, which says how much the loss changes with each output, and
# wants the same for each input, `dx`. Nudging an input changes nothing unless that input is the largest in its window.
# So each output's gradient goes to the input that won, and on a tie to the first. An input that wins several windows
# gets their sum, as the 9 does here.

# %%
x = np.array([[1, 2, 3, 0, 4], [5, 6, 9, 1, 2], [0, 3, 4, 2, 1], [8, 1, 2, 7, 3], [2, 0, 1, 5, 6]], np.float64)
dy = np.array([[1, 2], [3, 4]], np.float64)
dx = ops.max_pool_grad(x[None, ..., None], dy[None, ..., None], 3, stride=2).numpy()[0, ..., 0]
numbers = {"x, in 3x3 windows": x.astype(int), "dy": dy.astype(int), "dx": dx.astype(int)}
grids(dict(zip(numbers, (1 + (dx > 0), np.full((2, 2), 3), 3 * (dx > 0)), strict=True)), numbers)
assert dx[1, 2] == 1 + 2 and dx.sum() == dy.sum()

# %% [markdown]
# The obvious kernel has a thread for each window, which finds its winner and *scatters* the gradient to it. But two
# windows may have the same winner, and that is the race of lesson 16. It would need `atomicAdd`, and a launch before it
# to clear `dx`.
#
# The other way has a thread for each input, which *gathers*. It visits the windows that cover it, asks of each whether
# it is the winner, and adds up what it is due. Each element of `dx` is then written once, by one thread, and the bits
# are the same on every run.
#
# ## Predict
#
# The marked layer has windows of 3 x 3 x 3 and a stride of 2. Along one axis, how many windows cover an input, on
# average? How many is that in three dimensions, and how many loads does a thread then make? What share of the least
# traffic do you expect?
#
# ## Measure
#
# Fill both gaps in `17_cuda_pooling.cu`. The first is the pooling itself. The second goes through the windows that
# cover one input, and `first_window` helps with that.

# %%
mark(17)

# %% [markdown]
# ## Explain
#
# Along one axis every other input lies in two windows, which makes 1.5 on average, and 3.4 in three dimensions. Each
# has up to 27 taps, so a thread loads some 90 floats to write one, and the share is a few percent. Every window is
# pooled again by each of its 27 members.
#
# The cure is to remember. minirt's `_kernels/cuda/pooling.cu` first notes each window's winner, in a launch of its own.
# The gathering thread then reads one number for each window. A second launch is also the simplest way to make all
# blocks wait for each other.
#
# ## Read next
#
# The part on pooling layers in [Stanford's CS231n notes](https://cs231n.github.io/convolutional-networks/), and
# PyTorch's [note on reproducibility](https://pytorch.org/docs/stable/notes/randomness.html), for what atomic sums cost
# its users.
