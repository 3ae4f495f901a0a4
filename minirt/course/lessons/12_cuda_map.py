# %% [markdown]
# # 12. CUDA: a thread for each element
#
# A GPU has no loop over the elements. A kernel is what one *thread* does. Threads come in *blocks*, and a launch starts
# a *grid* of blocks. Each thread works out from its numbers which element is its own.
#
# You need no GPU. minirt's emulator compiles the same `.cu` file with g++, and runs its threads in turns. It finds
# wrong results, stray accesses and missing barriers. It cannot tell time, so it counts the bytes that go to and from
# *global memory*, the GPU's slow main memory. Most kernels are as fast as that count is small.

# %%
import numpy as np
from workbench import grids, mark

import minirt

count, threads = 21, 8
element = np.arange(24).reshape(-1, threads)
title = "a block in each row: blockIdx * blockDim + threadIdx"
grids({title: np.where(element < count, 1, 4)}, {title: element})

# %% [markdown]
# The last block has threads to spare, shown in red. They are the tail of lesson 2, and must do nothing.
#
# The emulator is switched on only by this call, or by `minirt emulate -- COMMAND`. Here it counts minirt's own ReLU,
# which reads and writes each element once. With a real GPU, leave this cell out: the marking then times your kernel
# there.

# %%
minirt.emulator.enable()
x = minirt.Tensor(np.ones(1024, np.float32), device="cuda")
before = minirt.emulator.traffic()
minirt.ops.relu(x).numpy()
moved = {name: count - before[name] for name, count in minirt.emulator.traffic().items()}
print(moved)
assert moved["loaded_bytes"] == moved["stored_bytes"] == 4096

# %% [markdown]
# ## Your turn
#
# Write `relu` in `12_cuda_map.cu`. The mark is the least traffic that is possible, as a share of yours.

# %%
mark(12)
