# %% [markdown]
# # 9. Threads
#
# Your kernels have run on threads all along. A step is a function over a range of *work items*. minirt's threads claim
# ranges until none is left, so all that a kernel decides is what an item is:
#
# - No two items may write the same byte. Such a *race* may pass a thousand runs, so the marking looks for it directly.
# - There must be enough items, or the last ones leave cores idle.
# - A sum must not be split, or its rounding would depend on the number of threads.
#
# Lesson 4 made an item of 48 whole rows. Late in a network a map has 7x7 pixels, so that gives two items, one of them
# with a single row. Cutting the columns too gives all cores work.

# %%
import numpy as np
from workbench import bars, grids, mark

m, n, cores = 49, 1280, 4
rows = [48, 1]
by_rows = [count * n for count in rows]
by_blocks = [count * 64 for count in rows for _ in range(n // 64)]


def share_out(items: list[int]) -> tuple[list[int], float]:
    """Each item goes to the core that is free first. Gives those cores, and how busy all are."""
    busy, owners = [0] * cores, []
    for work in items:
        owners.append(busy.index(min(busy)))
        busy[owners[-1]] += work
    return owners, sum(busy) / (cores * max(busy))


owners = np.reshape(share_out(by_blocks)[0], (2, -1))
grids({"which core gets each block of C": owners}, {"which core gets each block of C": owners})
use = {"blocks of rows": 100 * share_out(by_rows)[1], "blocks of rows and columns": 100 * share_out(by_blocks)[1]}
bars(use, "How busy four cores are, in percent")
assert sum(by_rows) == sum(by_blocks) == m * n and use["blocks of rows"] < 26 and use["blocks of rows and columns"] > 99

# %% [markdown]
# ## Your turn
#
# Find each item's block in `09_threads.pyx`. It is timed on all your cores, against the peak of them all. minirt's pool
# is `_kernels/executor/thread_pool.h`.

# %%
mark(9)
