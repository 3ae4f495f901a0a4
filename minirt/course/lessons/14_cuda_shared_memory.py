# %% [markdown]
# # 14. CUDA: shared memory
#
# The threads of a block have a small, fast memory in common. It does for a block what registers did in lesson 3: a
# number is fetched once, and used many times.
#
# A block makes one tile of C. Its threads fetch a tile of A and a tile of B, one element each. Each thread then reads a
# row of the one and a column of the other from shared memory, and the block moves on along K.

# %%
import numpy as np
from workbench import bars, grids, mark, marked

grids(
    {
        "A: this tile, of these": marked((12, 12), np.s_[4:8], np.s_[4:8, 0:4]),
        "B: this tile, of these": marked((12, 12), np.s_[:, 8:], np.s_[0:4, 8:]),
        "C: the block's tile": 3 * marked((12, 12), np.s_[4:8, 8:]),
    }
)

size = 128
loads = {f"tiles of {tile}": (size // tile) ** 3 * 2 * tile**2 * 4 / 1e3 for tile in (1, 16, 64)}
bars(loads, "kB loaded for a product of 128 x 128 matrices")
assert loads["tiles of 1"] == 16 * loads["tiles of 16"]

# %% [markdown]
# Threads of a block do not run in step, so they must wait for each other, with `__syncthreads()`: once before they read
# what others have fetched, and once before they overwrite what others may still be reading.
#
# ## Your turn
#
# Write the loop's body in `14_cuda_shared_memory.cu`. Then take out each barrier in turn. A real GPU would forgive that
# on most runs, but the emulator runs each thread as far ahead as it can.

# %%
mark(14)
