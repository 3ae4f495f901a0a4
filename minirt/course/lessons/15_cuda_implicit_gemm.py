# %% [markdown]
# # 15. CUDA: implicit GEMM
#
# Lesson 5 saw a convolution as a GEMM, and lesson 14 copies tiles of A into shared memory anyway. So the copy can do
# im2col on its way. Only the fetch of `A[pixel][k]` changes: k is split into a tap and a channel, and the padding gives
# zero.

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
# ## Your turn
#
# Write the fetch in `15_cuda_implicit_gemm.cu`. It is marked on the layer of lesson 13.
#
# minirt's `_kernels/cuda/gemm.cu` adds the register tile: each thread makes up to 8x8 outputs, so a block's tile can be
# 128x128. It also replaces each division by a multiplication, since a GPU divides slowly.

# %%
mark(15)
