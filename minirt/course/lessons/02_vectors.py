# %% [markdown]
# # 2. Vectors, and their tails
#
# One instruction can work on `LANES` floats: 4 on ARM, 8 with AVX2, 16 with AVX-512. minirt calls such a vector `vf`,
# and has a few primitives that build for all three: `vload`, `vstore`, `vsplat` (one float into every lane) and `vfma`.
#
# A tensor's size is seldom a multiple of `LANES`. What is left over is the *tail*, and most bugs in kernels live there.

# %%
import numpy as np
from workbench import grids, mark

size, lanes = 21, 8
index = np.arange(24).reshape(-1, lanes)
whole = size // lanes * lanes
careless, careful = (np.select([index < whole, index < size], [1, 2], beyond) for beyond in (4, 0))
panels = {"a full vector on the tail": careless, "vload_up_to": careful}
grids(panels, dict.fromkeys(panels, index))
assert (careless == 4).sum() == 3

# %% [markdown]
# A full store on the tail overwrites another tensor. A full load seems harmless, since its spare lanes are dropped,
# until the tensor ends where a page of memory does, and the program crashes. The marking puts an unreadable page there.
#
# A model would hide both bugs, because its layers nearly always have a multiple of 8 channels. That is why kernels are
# tested on sizes that no model has.
#
# ## Your turn
#
# Finish `relu` in `02_vectors.pyx`. First try it with a plain `vload` on the tail, to see what the marking says. ReLU
# does one operation for each 8 bytes that it moves, so it is measured against the speed of the cache.

# %%
mark(2)
