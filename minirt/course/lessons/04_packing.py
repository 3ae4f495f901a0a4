# %% [markdown]
# # 4. Packing, and blocks for the caches
#
# The last lesson's matrices fitted the nearest cache. In a large B, the rows that a tile reads lie far apart: each is
# in another cache line and soon in another page, and the processor cannot guess where the next one is.
#
# Weights never change, so they can be *packed* once. A *panel* holds NR columns in the very order in which the
# microkernel reads them. It is padded with zeros, so the microkernel has no tail either.

# %%
import numpy as np
from workbench import bars, grids, mark, marked

k, n, nr = 6, 12, 4
as_given = np.arange(k * n).reshape(k, n)
packed = np.arange(k * n).reshape(n // nr, k, nr).transpose(1, 0, 2).reshape(k, n)
panel = marked((k, n), np.s_[:, nr : 2 * nr])
addresses = {"addresses in B": as_given, "addresses once it is packed": packed}
grids(dict.fromkeys(addresses, panel), addresses)
assert (np.diff(packed[:, nr : 2 * nr].ravel()) == 1).all()

# %% [markdown]
# The order of the tiles matters too. If each strip of MR rows goes through all the panels, then all of B is fetched
# again for each strip. If a *block* of MC rows uses one panel before it turns to the next, then B is fetched once for
# each block, while the block's rows stay in the L2 cache.

# %%
m, k, n, mr, mc = 384, 1024, 1024, 6, 48
fetched = {"strip by strip": m // mr * k * n * 4 / 1e6, "block by block": m // mc * k * n * 4 / 1e6}
bars(fetched, "MB of B that are fetched")
assert mc * k * 4 < 256 * 1024 < k * n * 4  # a block of A fits a small L2 cache, and B does not

# %% [markdown]
# ## Your turn
#
# Write `pack` and `block` in `04_packing.pyx`. The microkernel is now in `tiles.pxi`. Try both orders of the loops: how
# much it matters depends on your L3 cache.
#
# minirt's loops are in `_kernels/gemm/macrokernel.pxi`.

# %%
mark(4)
