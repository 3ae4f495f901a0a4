# %% [markdown]
# # 12. CUDA: a convolution, and coalescing
#
# Give each output a thread, and four of lesson 1's seven loops are gone. What is left for a thread is the function
# `one_output` that you wrote there: three loops over the window and the input channels.
#
# There is one new decision. A thread has a single number, its index, and must split that into an image, a row, a column
# and an output channel, by division and remainder. Any order of the four is right, as long as each output gets exactly
# one thread. They are not equally fast.
#
# Recall that the 32 threads of a warp load together, and that memory comes in sectors of 32 bytes. If the threads read
# 32 neighbouring floats, that takes four sectors. If all read the very same float, it takes one, which is handed to
# them all. Such requests are called *coalesced*. If each reads from another place, it takes 32 sectors, and seven
# eighths of the bytes are thrown away.

# %%
import numpy as np
from workbench import bars, grids, mark

address = np.arange(8 * 16).reshape(8, 16)
patterns = {"8 threads read neighbours": address[0, :8], "8 threads read a float in each row": address[:, 0]}
panels = {title: np.isin(address // 8, used // 8) + 2 * np.isin(address, used) for title, used in patterns.items()}
grids(panels, caption="Orange floats are used. Blue ones are fetched with them")
assert [np.count_nonzero(cells) // 8 for cells in panels.values()] == [1, 8]

# %% [markdown]
# So what matters is the axis in which neighbouring threads differ, the one that you take as `index % size`. The
# innermost loop has two loads, an input `x[pixel][channel]` and a weight `w[tap][channel][out]`. Both tensors have
# their last axis side by side in memory, as on the CPU.
#
# ## Predict
#
# The marked layer has 16 x 16 pixels, and 32 channels in and out. Suppose that neighbouring threads differ in their
# output channel. How many sectors does a warp's load of the input take, and how many its load of the weights? Work out
# the same if they differ in their column. Do it on paper before you run the next cell.
#
# ## Measure


# %%
def sectors(floats: np.ndarray) -> int:
    return len(np.unique(floats // 8))


thread, channels = np.arange(32), 32
counts = {
    "by channel: input": sectors(0 * thread),
    "by channel: weights": sectors(thread),
    "by column: input": sectors(thread * channels),
    "by column: weights": sectors(0 * thread),
}
bars(counts, "Sectors for one request")
assert list(counts.values()) == [1, 4, 32, 1]

# %% [markdown]
# Write the kernel in `12_cuda_convolution.cu`. Try the bad order first. Its results are right, so only the count of
# sectors gives it away, and to pass that may be 5 for each request at most. In the picture, each row of a tensor is a
# pixel or a tap, and each column a channel. Compare what one warp covers in the two orders.

# %%
mark(12)

# %% [markdown]
# ## Explain
#
# By channel, a pair of requests takes 1 + 4 sectors. By column it takes 32 + 1, more than six times as many, for the
# same instructions and the same results. On a real GPU, swapping two indices in this way often changes the time several
# times over. Nothing in the source looks slow, which is why it pays to count.
#
# Even the good order reaches only about one percent of the least traffic. Each thread loads two floats for each
# multiply-add. Every warp reads all the weights, and every pixel is read again by the nine warps whose windows hold it.
# A real GPU has caches, which serve many of those repeats, so it is not a hundred times too slow. But each request must
# still be issued and answered, and a multiprocessor can do far fewer of those than multiply-adds.
#
# You have met this before. It is the dot product of lesson 3, with its two loads for each product, and the cure is the
# same: fetch a number once, keep it close, and use it many times. A GPU has two places to keep it, and the next two
# lessons take one each.
#
# ## Read next
#
# Mark Harris, [How to access global memory
# efficiently](https://developer.nvidia.com/blog/how-access-global-memory-efficiently-cuda-c-kernels/).
