# %% [markdown]
# # 13. CUDA: a naive convolution
#
# Give each output a thread, and four of lesson 1's seven loops are gone.
#
# The 32 threads of a *warp* run in step, and their loads are served together, in pieces of 32 bytes. So it matters
# which axis neighbouring threads differ in. With the output channel they read neighbouring weights and one and the same
# input. With the column, each would need a piece of its own. Such a joint load is said to be *coalesced*.

# %%
import numpy as np
from workbench import bars, grids, mark, marked

by_channel, by_column = marked((8, 16), np.s_[0, :8]), marked((8, 16), np.s_[:, 0])
grids({"8 threads read neighbours": by_channel, "8 threads read a float in each row": by_column})
assert [len({*np.flatnonzero(cells) * 4 // 32}) for cells in (by_channel, by_column)] == [1, 8]

# %% [markdown]
# Still, each thread loads two floats for each multiply-add, although its neighbours load the same ones. On a real GPU
# the caches soften that, but the loads must all be issued. These are the counts for the layer that is marked:

# %%
pixels, channels, taps = 16 * 16, 32, 9
least = 4 * (2 * pixels * channels + taps * channels**2)
naive = 4 * 2 * (3 * 16 - 2) ** 2 * channels**2  # taps in the padding load nothing
bars({"each number once": least / 1e3, "naive": naive / 1e3}, "kB of global memory")
assert naive > 150 * least

# %% [markdown]
# ## Your turn
#
# Write the loops in `13_cuda_convolution.cu`. Expect under one percent.

# %%
mark(13)
