# %% [markdown]
# # 14. CUDA: a register tile
#
# The last lesson ended with two loads from shared memory for each multiply-add. Only one place is closer than shared
# memory, and that is a thread's own registers. A GPU has a great many: a thread may use up to 255, each of one float.
# Its local variables live there, and so do small arrays, if every index is a constant once the loops are unrolled.
#
# A register serves only its own thread. To use a number more than once, a thread must therefore make more than one
# output. That is lesson 3 all over again. A thread keeps 4 x 4 sums. For each k it reads four numbers of A and four of
# B from shared memory, and multiplies each of the one with each of the other, which is called an *outer product*.
#
# The block still has 16 x 16 threads, so its tile of C grows to 64 x 64. There are now tiles at two levels. The block's
# tile saves loads from global memory, and the thread's tile saves loads from shared memory.
#
# Which 16 outputs should a thread take? A small square seems natural. But then neighbouring threads would be four
# columns apart, and a warp's stores would use a quarter of each sector. So a thread takes every sixteenth row and
# column, and neighbouring threads stay neighbours in memory. The picture shows this for a block of 4 x 4 threads with 3
# x 3 outputs each.

# %%
import numpy as np
from workbench import bars, grids, mark, marked

everything = np.s_[:, :]
grids(
    {
        "A's tile": marked((12, 4), everything, np.s_[1::4, 2]),
        "B's tile": marked((4, 12), everything, np.s_[2, 1::4]),
        "C's tile": marked((12, 12), everything, np.s_[:0], np.s_[1::4, 1::4]),
    },
    caption="For one k, a thread reads the 6 dark numbers and adds to its 9 orange sums",
)

# %% [markdown]
# The tiles in shared memory are 64 x 16 and 16 x 64, with four times as many elements as there are threads. So each
# thread fetches four of each. Which thread fetches a number has nothing to do with which ones use it. Choose whatever
# is coalesced.
#
# ## Predict
#
# How many loads from shared memory does a multiply-add take now, and how many floats from global memory? Lesson 13 had
# 2 and 0.125. How many registers does a thread need at least? Answer the same for 8 x 8 outputs.
#
# ## Measure
#
# Fill both gaps in `14_cuda_register_tile.cu`. Copy the factors into the two small arrays first. NVIDIA's compiler
# might find the repeated loads by itself, but the emulator counts what you wrote.

# %%
mark(14)

# %%
loads = {f"{n} x {n} outputs, {n * n + 2 * n} registers": 2 * n / n**2 for n in (1, 2, 4, 8)}
bars(loads, "Loads from shared memory for each multiply-add")
assert list(loads.values()) == [2, 1, 0.5, 0.25]

# %% [markdown]
# ## Explain
#
# Eight loads feed sixteen multiply-adds, so the first count is a half. The block's tile is four times as wide, so the
# second has fallen to a thirty-second. Both are a quarter of what they were, and on a real GPU this step tends to gain
# more than shared memory did.
#
# Why not go on, to 16 x 16 outputs? They would need 288 registers, and spill as on the CPU. A GPU also has a softer
# limit before that. A multiprocessor has 65,536 registers for all its threads, so the more each one takes, the fewer
# are there to run while others wait. That share is called *occupancy*.
#
# Large tiles also make few blocks. The marked product of 128 x 128 has just four, which would leave nearly all of a
# hundred multiprocessors idle. It is the lack of work items from lesson 4, and the emulator's counts do not show it. So
# minirt's `_kernels/cuda/gemm.cu` has tiles of several sizes, up to 8 x 8 for a thread, and picks one for each layer.
#
# ## Read next
#
# Simon Boehm, [How to optimize a CUDA matmul kernel](https://siboehm.com/articles/22/CUDA-MMM), which times each of
# these steps on a real GPU, and goes on to within a few percent of cuBLAS.
