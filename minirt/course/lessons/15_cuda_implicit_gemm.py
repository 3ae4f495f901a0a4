# %% [markdown]
# # 15. CUDA: implicit GEMM
#
# Lesson 5 saw a convolution as a matrix product. A has a row for each output pixel, and a column for each tap and input
# channel. B is the weights, as they lie in memory. On the CPU, a list of pointers spared us from ever writing A out.
#
# On a GPU it is simpler still. The kernel of lesson 13 copies tiles of A into shared memory anyway, and from there on
# it does not care where they came from. So that copy can do the im2col on its way. The products, the barriers and the
# stores stay as they are, and only one line changes: the fetch of `A[pixel][k]`.
#
# That fetch takes two numbers apart. `pixel` splits into an image, a row and a column of the output. `k` splits into
# the tap's row, the tap's column and a channel. The stride and the padding then give a place in the input, as in lesson
# 1. If that lies outside the input, the element is zero. So is anything beyond the last pixel or the last k, since a
# tile may hang over both.
#
# Here is A for an image of 4 x 4 pixels with 2 channels. Each cell has the address in the input that it stands for, and
# the empty ones are padding.

# %%
import numpy as np
from workbench import grids, mark

side, ins = 4, 2
pixel, k = np.indices((side * side, 9 * ins))
row, column = pixel // side + k // ins // 3 - 1, pixel % side + k // ins % 3 - 1
inside = (row >= 0) & (row < side) & (column >= 0) & (column < side)
address = (row * side + column) * ins + k % ins

cells = np.where(inside, 1, 0)
cells[4:8, 8:12] += cells[4:8, 8:12]
title = "A, as addresses in x. The dark part is one tile"
grids({title: cells}, {title: np.where(inside, address, "")})

padded = np.pad(np.arange(side * side * ins).reshape(side, side, ins), ((1, 1), (1, 1), (0, 0)), constant_values=-1)
windows = [padded[i : i + 3, j : j + 3].ravel() for i, j in np.ndindex(side, side)]
np.testing.assert_array_equal(np.where(inside, address, -1), windows)

# %% [markdown]
# Read along a row, and the addresses come in runs: the channels of one pixel, and then those of its neighbour.
# Neighbouring threads differ in k, so their loads are coalesced without any effort. That is one more reason to keep the
# channels last.
#
# ## Predict
#
# This is marked on the layer of lesson 12, where the best order of threads reached about one percent of the least
# traffic. Tiles of 16 cut the floats that are loaded to a sixteenth. Will the mark rise sixteenfold? Think of what a
# warp's request for one and the same input cost there.
#
# ## Measure
#
# Write the fetch in `15_cuda_implicit_gemm.cu`. It is easiest to get right if you name each of the six parts before you
# use them. If a case fails, print them for the output that is marked red.

# %%
mark(15)

# %% [markdown]
# ## Explain
#
# The mark rises by about ten, and not by sixteen. In lesson 12, a warp did 32 multiply-adds for 5 sectors, because one
# sector of input served all its threads. Here it does 512 for 8 sectors. The hardware was already sharing some loads,
# and you cannot save those twice. Counting floats would have misled you, where counting sectors does not.
#
# What remains is repetition between blocks. Each block of 16 pixels reads its weights afresh, and each input is read
# for each of its nine taps and for each tile of outputs. The larger tiles of lesson 14 would cut that by four again,
# and the two lessons combine without any new idea.
#
# The emulator is blind to one cost. A GPU has no instruction for dividing integers, and spends some twenty on each.
# Your fetch has half a dozen divisions, for only 16 multiply-adds. Those of `pixel` are the same at every step, so they
# can move out of the loop. minirt's `_kernels/cuda/gemm.cu` also replaces each division by a multiplication and a
# shift, with constants that it works out beforehand.
#
# ## Read next
#
# Chetlur and others, [cuDNN: efficient primitives for deep learning](https://arxiv.org/abs/1410.0759), which made this
# the usual way.
