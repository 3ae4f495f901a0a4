# %% [markdown]
# # 4. Packing, blocks and threads
#
# The tile of lesson 3 could run at the peak, if only its operands came in time. Caches fetch memory in *lines* of 64
# bytes or so. The core watches the addresses that a loop reads, and *prefetches* the next lines if it sees a simple
# pattern.
#
# The tile reads a few floats from each row of B, and those rows lie 1,024 bytes apart. Every fourth is in another page,
# where most prefetchers lose the trail. Worse, a cache can keep each address in only a few places, and addresses that
# are a power of two apart compete for the same ones.
#
# Weights never change, so they can be *packed* once, before the first run. A *panel* holds NR columns in the very order
# in which the microkernel reads them. It is padded with zeros, so the microkernel has no tail either.

# %%
import numpy as np
from workbench import CACHES, CORES, bars, gflops, grids, ladder, mark, marked

k, n, nr = 6, 12, 4
as_given = np.arange(k * n).reshape(k, n)
packed = np.arange(k * n).reshape(n // nr, k, nr).transpose(1, 0, 2).reshape(k, n)
panel = marked((k, n), np.s_[:, nr : 2 * nr])
addresses = {"addresses in B": as_given, "addresses once it is packed": packed}
grids(dict.fromkeys(addresses, panel), addresses)
assert (np.diff(packed[:, nr : 2 * nr].ravel()) == 1).all()
print(f"B has {2304 * 256 * 4 // 1024} kB, and this machine's L2 cache {CACHES['L2'] // 1024} kB")

# %% [markdown]
# The order of the tiles matters too. If each *strip* of MR rows goes through all the panels, then all of B is fetched
# again for each strip. If a *block* of several strips uses up one panel before it turns to the next, then that panel
# comes from afar once, and then from the L2 cache.
#
# A block is also a good work item. Your kernels could run on threads all along: they claim ranges of items until none
# is left. So all that a kernel decides is what an item is, by three rules:
#
# - No two items may write the same byte. Such a *race* may pass a thousand runs, so the marking looks for it directly.
# - A sum must not be split, or its rounding would depend on the number of threads.
# - There must be enough items. Late in a network a map has 49 pixels, which are two blocks of rows, one of them a
#   single row. Cutting the columns too gives all cores work.

# %%
owners = {"blocks of rows": np.repeat([[0], [1]], 10, 1), "and of columns": np.arange(20).reshape(2, 10) % 4}
grids(owners, owners, "Which of four cores gets each part of C. The lower row is nearly empty")

# %% [markdown]
# ## Predict
#
# Packing changes no multiply-add, and adds none. How much of the gap between lesson 3 and the peak will it close? And
# how much will all your cores give over one?
#
# ## Measure
#
# Write `pack`, `count_blocks` and `one_block` in `04_packing.pyx`. The microkernel is now in `tiles.pxi`, and
# [`ceil_div`](primitives.md) rounds a quotient up. To pass, no item may make more than an eighth of a product of 49
# rows.

# %%
mark(4)
ladder()

# %%
variants = {
    "blocks of 1 strip": {"STRIPS": 1},
    "blocks of 8 strips": {},
    f"the same on {CORES} cores": {"threads": CORES},
}
bars(gflops(4, variants), "GFLOP/s")

# %% [markdown]
# ## Explain
#
# The arithmetic is that of lesson 3, so whatever you gained was time spent waiting for memory. How much that is depends
# on the machine. One with a large L2 cache and a clever prefetcher forgives the unpacked B more than a small ARM board
# does.
#
# Blocks of one strip lose only if the panels leave the cache between two uses. Neighbouring items of the solution share
# their panels, which hides much of that. Try the other numbering, in which they share their rows.
#
# Threads seldom give their full number. Cores share the L3 cache and the memory, and may slow their clock when all are
# busy. What the system calls two cores may also be two *hardware threads* of one, which share its arithmetic units. A
# kernel at the peak gains nothing from those.
#
# ## Read next
#
# Goto and van de Geijn, [Anatomy of high-performance matrix multiplication](https://doi.org/10.1145/1356052.1356053).
# minirt's loops are in `_kernels/gemm/macrokernel.pxi`, and its threads in `_kernels/executor/thread_pool.h`.
