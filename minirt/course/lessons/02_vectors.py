# %% [markdown]
# # 2. Vectors, and their tails
#
# A processor computes in *registers*, a few dozen small stores inside the core. A *vector* register holds several
# floats side by side, each in a *lane*, and one instruction adds or multiplies all the lanes at once. It takes no
# longer than it does for one float. This is called SIMD: a single instruction, multiple data.
#
# How many lanes there are depends on the *instruction set*: 4 with ARM's NEON, 8 with AVX2, and 16 with AVX-512. minirt
# calls that number `LANES` and the vector's type `vf`, so one source serves them all. You need only a handful of
# functions, which [the table of primitives](primitives.md) lists:
#
# - `vload(p)` reads `LANES` neighbouring floats from memory, and `vstore(p, v)` writes them.
# - `vsplat(x)` puts one float into every lane.
# - `+`, `*`, `vmaximum` and the like work lane by lane. `vfma(a, b, c)` is `a * b + c` in one instruction, a *fused
#   multiply-add*.
#
# This lesson's op is ReLU, `max(x, 0)`, which follows most convolutions. It is so simple that only one thing can go
# wrong. A tensor's size is seldom a multiple of `LANES`. What is left over is the *tail*, and most bugs in kernels live
# there. Here are 21 floats in vectors of 8.

# %%
import numpy as np
from workbench import LANES, bars, grids, mark

import minirt

size, lanes = 21, 8
index = np.arange(24).reshape(-1, lanes)
whole = size // lanes * lanes
careless, careful = (np.select([index < whole, index < size], [1, 2], beyond) for beyond in (4, 0))
panels = {"a full vector on the tail": careless, "vload_up_to": careful}
grids(panels, dict.fromkeys(panels, index))
assert (careless == 4).sum() == 3
print(f"On this machine LANES is {LANES}")

# %% [markdown]
# A full store on the tail overwrites another tensor. A full load seems harmless, since its spare lanes are dropped,
# until the tensor ends where a page of memory does, and the program crashes. The marking puts an unreadable page there.
# `vload_up_to` and `vstore_up_to` take a count, and touch nothing beyond it.
#
# A model would hide both bugs, because its layers nearly always have a multiple of 8 channels. That is why kernels are
# tested on sizes that no model has.
#
# ## Predict
#
# ReLU does the same to each element, whatever the size of the tensor. Will it handle as many bytes in a second for 100
# kB as for 100 MB?
#
# ## Measure
#
# Write `relu` in `02_vectors.pyx`. Cython can only loop in steps that are literal numbers, so count vectors and
# multiply by `LANES`. First try a plain `vload` on the tail, to see what the marking says. It also counts your loads,
# so a loop over single floats will not pass.

# %%
mark(2)

# %% [markdown]
# The next cell times minirt's own ReLU on tensors of growing size.

# %%
rates = {}
for kilobytes in (100, 400, 1_600, 6_400, 25_600, 102_400):
    x = np.ones(kilobytes * 250, np.float32)
    seconds = minirt.trace(minirt.ops.relu, x, threads=1).profile().to_dict()["seconds"]
    rates[f"{kilobytes / 1000:g} MB"] = 2 * x.nbytes / seconds / 1e9
bars(rates, "GB that ReLU reads and writes in a second")

# %% [markdown]
# ## Explain
#
# The rate falls several times over, although the instructions are the same. Main memory is far slower than a core, so
# copies of recent data are kept in *caches* close to it. The L1 cache holds some tens of kB and answers in about four
# cycles. L2 holds about a megabyte, and L3 tens of them, shared among cores. Main memory takes hundreds of cycles. Each
# step down in the chart is a cache that the tensor has outgrown.
#
# ReLU does one operation for each 8 bytes that it moves, so it always waits for data. The marking therefore measures it
# against the *bandwidth*, the bytes a second, of the cache that holds its tensor. Vectors brought it to that limit, and
# no cleverness in the arithmetic can take it further. A convolution uses each number hundreds of times, so there the
# limit is quite another.
#
# ## Read next
#
# The chapter on [SIMD parallelism](https://en.algorithmica.org/hpc/simd/) in Sergey Slotin's *Algorithms for Modern
# Hardware*.
