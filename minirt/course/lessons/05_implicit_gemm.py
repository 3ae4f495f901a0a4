# %% [markdown]
# # 5. A convolution is a GEMM
#
# You now have a matrix product that runs near the peak, and a convolution that runs at a few percent of it. This lesson
# makes the one serve the other.
#
# Look at one output of a convolution. It is a dot product of two long lists: all the inputs under the window, and the
# weights of one output channel. Lay each window out as a row of a matrix A, and the whole layer is a product. M counts
# the output pixels, K the taps and their input channels, and N the output channels. The weights are B already, since
# their layout is `[row, column, in, out]`.
#
# That copy is called *im2col*, for "image to columns". Neighbouring windows overlap, so it holds each input several
# times: nine times, for a 3 x 3 window.

# %%
import numpy as np
from workbench import grids, ladder, mark, marked

from minirt import ops

rng = np.random.default_rng(0)
x, w = rng.standard_normal((1, 14, 14, 256), np.float32), rng.standard_normal((3, 3, 256, 256), np.float32)
padded = np.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0)))
a = np.stack([padded[0, i : i + 14, j : j + 14] for i in range(3) for j in range(3)], 2).reshape(14 * 14, -1)
np.testing.assert_allclose(a @ w.reshape(-1, 256), ops.conv2d(x, w, padding=1).numpy().reshape(-1, 256), atol=2e-2)
assert a.shape == (196, 2304) and a.nbytes == 9 * x.nbytes
print(f"The input has {x.nbytes / 1e6:.1f} MB, and its im2col {a.nbytes / 1e6:.1f} MB")

# %% [markdown]
# That is the very matrix that lessons 3 and 4 were timed on, and they were given it for free. A real layer would have
# to write it first, and push the input and the weights out of the cache in doing so.
#
# The copy is not needed. A tap's channels are neighbours in memory already, so a row of A consists of nine runs of
# floats that exist somewhere in the input. The microkernel only has to be told where each run starts. That list of
# pointers is the *indirection buffer*, and a GEMM whose A is never laid out is called *implicit*.
#
# Padding fits in neatly. A tap that lies outside the input points at one spare pixel of zeros. So the microkernel never
# tests for a border, and strides need no code in it either: all the geometry is in the pointers.

# %%
pixels = np.arange(16).reshape(4, 4)
numbered = np.pad(pixels, 1, constant_values=-1)
table = np.array([numbered[row : row + 3, column : column + 3].ravel() for row, column in np.ndindex(4, 4)][:6])
labels = {"input pixels": pixels, "the taps of six outputs": np.where(table < 0, "zero", table)}
grids({"input pixels": marked((4, 4), np.s_[:, :]), "the taps of six outputs": np.where(table < 0, 3, 1)}, labels)

# %% [markdown]
# ## Predict
#
# Finding a window takes divisions and tests, which are slow. A strip of six pixels needs 54 pointers, and then does 3.5
# million multiply-adds with them. Will this kernel be slower than lesson 4, faster, or the same?
#
# ## Measure
#
# Write `find_window` in `05_implicit_gemm.pyx`. The pointers go into [`scratch`](primitives.md), a little memory that
# each thread has to itself. Read `run` too: it calls the `accumulate` of lesson 4 once for each tap, on sums that stay
# in their registers throughout.

# %%
assert round(6 * 9 * 256 * 256 / 1e6, 1) == 3.5
mark(5)
ladder()

# %% [markdown]
# ## Explain
#
# The pointers cost next to nothing, because each is used for 256 channels times 256 outputs. That is a rule worth
# keeping: only the innermost loop has to be fast, and you may be generous anywhere else. It would not hold for a
# network's first layer, whose taps have just three channels.
#
# Compare with the first rung. This is the same op on the same data, and some twenty to two hundred times as fast, by
# the width of your vectors.
#
# If the rung is lower than that of lesson 4, look at the work item. Here it is a single strip, which goes through all
# 2.4 MB of the weights before the next strip does so again. You know the cure from the last lesson: give an item
# several strips, and turn the loops round. On the other side, A is now a ninth of the size, so it stays in the cache
# with ease.
#
# ## Read next
#
# Marat Dukhan, [The indirect convolution algorithm](https://arxiv.org/abs/1907.02129), which is how XNNPACK does it.
