# %% [markdown]
# # 11. CUDA: a thread for each element
#
# A CPU has a few cores, each of which works hard to keep one thread from waiting. A GPU has about a hundred simpler
# ones, called *multiprocessors*, and each holds a thousand threads or more. When some wait for memory, it runs others.
# So a GPU needs tens of thousands of threads to be busy, and the usual plan is one for each output.
#
# CUDA is C++ with a few more words. A function that is marked `__global__` is a kernel, and says what *one* thread
# does. It has no loop over the elements. The CPU starts it by a *launch*, which names two sizes: how many threads make
# a *block*, and how many blocks make the *grid*. In plain CUDA that is written
#
#     relu<<<blocks, 256>>>(x, y, count);
#
# Here minirt does the launch for you. All threads get the same arguments, and differ only in two built-in variables:
# `threadIdx.x`, their number within the block, and `blockIdx.x`, the block's number. `blockDim.x` is the size of a
# block. From those, each works out which element is its own.

# %%
import numpy as np
from workbench import grids, mark

import minirt

count, threads = 21, 8
element = np.arange(24).reshape(-1, threads)
title = "a block in each row: blockIdx * blockDim + threadIdx"
grids({title: np.where(element < count, 1, 4)}, {title: element})

# %% [markdown]
# The last block has threads to spare, shown in red. They are the tail of lesson 2, and must do nothing. Blocks run in
# any order, some at once and some later, and cannot wait for each other. They are the work items of lesson 4.
#
# The pointers lead into *global memory*, the GPU's own main memory. It delivers many bytes a second, and still far
# fewer than the arithmetic could use, so most kernels are as fast as their traffic is small.
#
# The threads of a block run in groups of 32, called *warps*. A warp does one instruction at a time for all its threads,
# much as a vector does for its lanes. When it loads or stores, the 32 addresses make one *request*, which is served in
# *sectors* of 32 bytes.
#
# You need no GPU. minirt's emulator compiles the same `.cu` file with g++, and runs its threads in turns. It sees every
# address, so it finds stray accesses and races, and names the thread. It cannot tell time, so it counts requests and
# sectors. If you do have a GPU, the marking times your kernel there too.
#
# ## Predict
#
# ReLU on 1,024 floats reads each once and writes each once. How many sectors is that? With a thread for each element,
# how many requests are there, and how many sectors in each?
#
# ## Measure
#
# The emulator is switched on only by this call, or by `minirt emulate -- COMMAND`. Here it counts minirt's own ReLU.

# %%
minirt.emulator.enable()
x = minirt.Tensor(np.ones(1024, np.float32), device="cuda")
before = minirt.emulator.traffic()
minirt.ops.relu(x).numpy()
moved = {name: count - before[name] for name, count in minirt.emulator.traffic().items()}
print(moved)
assert moved["loaded_bytes"] == moved["stored_bytes"] == 4096 and moved["sectors"] == 256

# %% [markdown]
# Now write `relu` in `11_cuda_map.cu`. Leave the test for the tail out at first, and read what the marking says.
# `printf` works in a kernel too. The mark is the least traffic that is possible, as a share of yours, and the picture
# shows what your own threads touched.

# %%
mark(11)

# %% [markdown]
# ## Explain
#
# There are 256 sectors, in 64 requests of 4, since 32 neighbouring floats are 128 bytes. Your kernel should be at 100%:
# every byte that it fetches is used, and none is fetched twice. minirt's own moves the same sectors in fewer requests,
# because each of its threads takes four floats at once.
#
# On a CPU you would give each thread a long run of neighbouring elements. Here that would be the worst choice, since at
# any moment a warp's threads would be far apart. It is neighbouring *threads* that must touch neighbouring addresses.
# The next lesson is about just that.
#
# ## Read next
#
# Mark Harris, [An even easier introduction to CUDA](https://developer.nvidia.com/blog/even-easier-introduction-cuda/),
# and Sasha Rush's [GPU Puzzles](https://github.com/srush/GPU-Puzzles), for many more small steps.
