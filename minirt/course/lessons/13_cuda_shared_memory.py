# %% [markdown]
# # 13. CUDA: shared memory
#
# A CPU's cache decides for itself what to keep. A GPU also has a memory that you fill by hand. An array that is
# declared `__shared__` lies on the multiprocessor, and all the threads of one block see the same copy of it. It holds
# some tens of kB, lasts as long as the block does, and answers many times sooner than global memory.
#
# With it, the threads of a block can help each other. In a matrix product, all the threads of one row of C need the
# same row of A, and all those of one column need the same column of B. So far each has fetched its own.
#
# Now a block of 16 x 16 threads makes one tile of C, and walks along K in steps of 16. At each step its 256 threads
# fetch a tile of A and a tile of B into shared memory, one element of each for a thread. Then each thread reads a row
# of the one and a column of the other, and adds 16 products to its sum.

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

# %% [markdown]
# Blocks and grids may have up to three axes, which only saves you the divisions. `threadIdx.x` changes fastest, so a
# warp is two rows of this block. To be coalesced, `threadIdx.x` must run along the rows of A and of B.
#
# The warps of a block do not run in step. One may be far ahead of another, and read a cell that its owner has yet to
# fill. `__syncthreads()` is a *barrier*: no thread passes it until all of the block have come. This kernel needs two at
# each step. The first comes before threads read what others have fetched. The second comes before they overwrite what
# others may still be reading.
#
# All threads must reach each barrier, so one that has no output of its own may not return early. It has its share to
# fetch, too. Beyond the edge of a matrix it stores a zero, which adds nothing.
#
# ## Predict
#
# A naive product loads two floats from global memory for each multiply-add. How many does this one load? And how many
# would it with tiles of 32, the largest square that a block's 1,024 threads allow?
#
# ## Measure
#
# Write the loop's body in `13_cuda_shared_memory.cu`. The marking counts the loads from both memories, so the products
# must really come from the shared tiles. In the picture, see how little your one thread fetches of the row and the
# column that its own output needs.

# %%
mark(13)

# %% [markdown]
# Then take out each barrier in turn, and mark it again. A real GPU would forgive that on most runs, which makes such
# bugs hard to find. The emulator names the two threads that collide.

# %%
loads = {f"tiles of {tile}": 2 * tile**2 / tile**3 for tile in (1, 4, 16, 32)}
bars(loads, "Floats from global memory for each multiply-add")
assert loads["tiles of 16"] == 0.125

# %% [markdown]
# ## Explain
#
# A step fetches 2 x 16 x 16 floats, and does 16 x 16 x 16 multiply-adds with them. That is an eighth of a float for
# each, a sixteenth of the naive traffic. The saving is the side of the tile, just as the register tile's was on the
# CPU.
#
# Now look at the other count. Each multiply-add still takes two loads, only from shared memory. That is quick, but a
# multiprocessor can do about four multiply-adds in the time of one such load. So the queue has moved, and not gone:
# kernels like this one reach around a tenth of a real GPU's peak. Larger tiles of this kind would not help, since they
# leave that count at two.
#
# ## Read next
#
# Mark Harris, [Using shared memory in CUDA](https://developer.nvidia.com/blog/using-shared-memory-cuda-cc/), which also
# explains *bank conflicts*, a cost that the emulator does not count.
