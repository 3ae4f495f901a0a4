# %% [markdown]
# # 16. CUDA: a reduction
#
# A thread for each output has served well so far. It fails when there are few outputs, each made of many inputs: a sum,
# a mean, the maximum in a softmax. Such an op is a *reduction*. With 16 rows of 4,096 floats there would be 16 threads,
# on a machine that wants tens of thousands. Neighbouring ones would also be a whole row apart, so no load would be
# coalesced.
#
# Here the threads must share one sum, which lesson 4 forbade. The reason was that the rounding would depend on the
# number of threads. It does no harm if the sum is always split in the same way.
#
# A block of 256 threads takes one row, in three stages. First, each thread adds up its share of the row in a register.
# Thread 0 takes elements 0, 256, 512 and so on, so that a warp always reads neighbours.
#
# Second, each warp adds up its 32 totals. Its threads, or *lanes*, can read each other's registers by a *shuffle*.
# `__shfl_down_sync(mask, value, gap)` gives each lane the `value` of the lane that is `gap` further on. The mask names
# the lanes that take part, and all of those must make the call. If each adds what it gets, and the gap halves each
# time, the totals flow together as in a tree. Here are 8 lanes.

# %%
import numpy as np
from workbench import grids, mark

rows = [np.array([3, 1, 4, 1, 5, 9, 2, 6])]
for gap in (4, 2, 1):
    rows.append(rows[-1] + np.concatenate([rows[-1][gap:], rows[-1][-gap:]]))
matters = np.arange(8) < np.array([[8], [4], [2], [1]])
title = "the lanes at first, and after gaps of 4, 2 and 1"
grids({title: matters * np.array([[1], [1], [1], [3]])}, {title: np.where(matters, rows, "")})
assert rows[-1][0] == rows[0].sum()

# %% [markdown]
# The grey lanes go on adding too, since a warp runs in step, but nobody looks at their results.
#
# Third, the block's eight warps must combine theirs. A shuffle does not reach beyond a warp, so lane 0 of each puts its
# total into shared memory. After a barrier, the first warp reads those, and does the second stage once more.
#
# ## Predict
#
# One thread alone would do 4,095 additions, each waiting for the one before. How long is the longest such chain in this
# kernel? And in float32, will the result be nearer to the exact sum than the lone thread's, or further from it?
#
# ## Measure
#
# Write `warp_sum` and `sum_rows` in `16_cuda_reduction.cu`. A row may be shorter than the block, or even empty. To
# pass, the loads must be coalesced, and the warps must use shuffles.

# %%
mark(16)

# %%
x = np.random.default_rng(0).random((200, 4096), np.float32)
tree = x.reshape(200, 16, 256).cumsum(1)[:, -1]
while tree.shape[1] > 1:
    tree = np.add(*np.split(tree, 2, axis=1))
exact = x.sum(1, np.float64)
errors = [np.abs(sums - exact).mean() for sums in (x.cumsum(1)[:, -1], tree[:, 0])]
print("The mean error is {:.1e} for one thread, and {:.1e} for the tree".format(*errors))
assert errors[0] > 5 * errors[1]

# %% [markdown]
# ## Explain
#
# The chain has 16 additions in a thread, 5 in its warp and 5 in the last warp: 26 in all. The traffic is near the
# least, since each input is read once, in whole sectors.
#
# The tree is also the more exact. A lone total soon dwarfs each new term, whose last digits are then rounded off. A
# tree adds numbers of about the same size.
#
# Sixteen blocks still leave most of a GPU idle. To share a row among blocks, which cannot wait for each other, each
# would add its part to the output. Written as `y[row] += total` that is a race: two blocks can read the same old value,
# and one part is lost. Try it, and the emulator names both. `atomicAdd` does the reading and the writing as one step.
# But the output must be cleared first, and the order of the parts, and so the rounding, then differs from run to run.
# minirt stores the parts, and lets the last block that arrives add them up in a fixed order.
#
# ## Read next
#
# Justin Luitjens, [Faster parallel reductions on
# Kepler](https://developer.nvidia.com/blog/faster-parallel-reductions-kepler/).
