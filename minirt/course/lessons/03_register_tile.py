# %% [markdown]
# # 3. The register tile
#
# Most of a network's arithmetic is matrix products, or GEMMs: `C[M, N] = A[M, K] @ B[K, N]`. A core can start two
# vector multiply-adds in each cycle, but two things keep it from that:
#
# - A multiply-add takes about four cycles, so at least eight sums must be under way at once.
# - It can load only about two vectors in a cycle, and a plain dot product needs two for each multiply-add.
#
# A *microkernel* solves both. It keeps a tile of C in registers. For each k it loads one row of B and one column of A,
# and uses each of those numbers many times.

# %%
import numpy as np
from workbench import bars, grids, mark, marked

registers = np.array([[f"r{2 * i + j}" for j in range(2)] for i in range(6)])
panels = {
    "A: 6 numbers for this k": marked((6, 8), np.s_[:, :], np.s_[:, 2]),
    "B: 2 vectors for this k": marked((8, 2), np.s_[:, :], np.s_[2]),
    "C: 12 vectors of sums": np.full((6, 2), 3),
}
grids(panels, {"C: 12 vectors of sums": registers})

# %% [markdown]
# A tile of MR rows by V vectors takes MR + V loads for MR * V multiply-adds. It needs MR * V registers for its sums, V
# for the row of B and one for the number from A. AVX2 has 16.

# %%
tiles = [(rows, vectors) for rows in range(1, 15) for vectors in range(1, 5) if rows * vectors + vectors + 1 <= 16]
loads = {(rows, vectors): (rows + vectors) / (rows * vectors) for rows, vectors in tiles}
bars({f"{r} x {v}": loads[r, v] for r, v in [(1, 1), (4, 1), (2, 2), (6, 2), (4, 3)]}, "Loads for each multiply-add")
assert [tile for tile in tiles if loads[tile] < loads[6, 2]] == [(4, 3)]  # which leaves no register to spare

# %% [markdown]
# ## Your turn
#
# Write the loop over k in `03_register_tile.pyx`. Afterwards set `MR` to 1, and to 12, and mark it again: the one waits
# for its sums, and the other no longer fits the registers.
#
# minirt's own is `microkernel` in `_kernels/gemm/gemm.pyx`.

# %%
mark(3)
