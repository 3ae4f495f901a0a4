# %% [markdown]
# # 16. CUDA: pooling in three dimensions
#
# Video and medical scans have a third axis. Pooling them needs no new idea, only care, since all that can go wrong at a
# border now can in three ways.
#
# For a maximum, padding is not zero: a window of negative numbers would then give 0. It must never win. The simplest
# way is to cut the window down to the volume before the loops.

# %%
import numpy as np
from workbench import grids, mark, marked

from minirt import ops

slices = {f"depth {d}": marked((6, 6), np.s_[1:5, 1:5] if d >= 0 else np.s_[:0]) for d in (-1, 0, 1)}
for cells in slices.values():
    cells[:3, :3] = np.where(cells[:3, :3], 2, 3)
grids(slices)
assert sum((cells == 2).sum() for cells in slices.values()) == 8  # of the first window's 27 taps

negative = np.full((1, 4, 4, 4, 1), -5, np.float32)
assert ops.max_pool(negative, 3, stride=2, padding=1).numpy().max() == -5

# %% [markdown]
# The picture is the first 3x3x3 window: blue where it meets the volume, and orange in the padding.
#
# ## Your turn
#
# Write the loops in `16_cuda_pooling.cu`. Windows that overlap read their cells again, so the mark stays below 100%.
# minirt's is `_kernels/cuda/pooling.cu`.

# %%
mark(16)
