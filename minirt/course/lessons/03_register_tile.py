# %% [markdown]
# # 3. The register tile
#
# Most of a network's arithmetic is matrix products, or *GEMMs*: `C[M, N] = A[M, K] @ B[K, N]`. Lesson 5 will turn a
# convolution into one. This lesson's product is the layer of lesson 1 in that form, with M = 196, K = 2304 and N = 256,
# and has just as many FLOPs.
#
# A typical core can start two vector multiply-adds in each cycle. That is its peak, and two things keep a plain loop
# from it.
#
# The first is *latency*. A multiply-add takes about four cycles to finish, and the next one on the same sum must wait
# for it. The core is a pipeline, though, and can work on other sums meanwhile. Two in each of four cycles makes eight
# sums that must be under way at once.
#
# The second is loads. A core can load only about two vectors in a cycle, and a dot product needs two for each
# multiply-add.
#
# A *microkernel* solves both. It keeps a small *tile* of C in registers, from the first k to the last. For each k it
# loads one row of B and one column of A, and multiplies each of the one with each of the other. A number from A goes
# into all lanes with `vsplat`, since the lanes are neighbouring columns of C.

# %%
import numpy as np
from workbench import REGISTERS, bars, gflops, grids, ladder, mark, marked

registers = np.array([[f"r{2 * i + j}" for j in range(2)] for i in range(6)])
panels = {
    "A: 6 numbers for this k": marked((6, 8), np.s_[:, :], np.s_[:, 2]),
    "B: 2 vectors for this k": marked((8, 2), np.s_[:, :], np.s_[2]),
    "C: 12 vectors of sums": np.full((6, 2), 3),
}
grids(panels, {"C: 12 vectors of sums": registers})

# %% [markdown]
# A tile of MR rows by V vectors takes MR + V loads for MR * V multiply-adds. So larger is better, as long as it fits.
# It needs MR * V registers for its sums, V for the row of B, and one for the number from A. AVX2 has 16 vector
# registers. AVX-512 and NEON have 32.

# %%
tallest = (REGISTERS - 2 - 1) // 2
print(f"This machine has {REGISTERS} registers, so a tile of 2 vectors can have up to {tallest} rows")
assert tallest in (6, 14)

# %% [markdown]
# ## Predict
#
# Sketch the speed of a tile of 2 vectors as MR goes through 1, 2, 6, 12 and 24. Where does it stop rising on your
# machine, and where does it fall?
#
# ## Measure
#
# Write the loop over k in `03_register_tile.pyx`, with `vfma` from [the primitives](primitives.md). Give the loops over
# the tile constant bounds, as those around the gap have. The compiler then *unrolls* them, which means that it writes
# each turn out, and only then can it keep each element of `sums` in a register of its own.

# %%
mark(3)
ladder()

# %% [markdown]
# This builds your file again with other values of `MR`.

# %%
bars(gflops(3, {f"MR = {rows}": {"MR": rows} for rows in (1, 2, 6, 12, 24)}), "GFLOP/s")

# %% [markdown]
# ## Explain
#
# With one row there are two sums, so the core waits for three quarters of the time at best. Two rows halve that wait.
# Six rows give twelve sums, which hide the latency.
#
# Twelve rows need 27 registers. With AVX-512 or NEON they fit, and may well be the fastest, since each load of B now
# serves twice the work. With AVX2 they do not. The compiler then *spills* sums to memory, and each such multiply-add
# gains a load and a store. Twenty-four rows spill everywhere.
#
# Do not be surprised if a tile that spills loses little here, or even wins. This B takes 2.4 MB, and a taller tile goes
# through it fewer times. If that matters more than the spills, then your kernel is waiting for memory, and not for
# arithmetic. It is also why the ladder still shows a gap to the peak, which the next lesson closes.
#
# ## Read next
#
# [How to optimize GEMM](https://github.com/flame/how-to-optimize-gemm/wiki), which climbs the same ladder in smaller
# steps. minirt's own tile is `microkernel` in `_kernels/gemm/gemm.pyx`.
