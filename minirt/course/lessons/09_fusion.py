# %% [markdown]
# # 9. Fusion
#
# A network is more than its convolutions. Nearly each is followed by an activation such as ReLU, and many by the
# addition of an earlier map, which is called a *residual*. These ops do almost no arithmetic. Yet on its own each reads
# a whole tensor and writes another, and lesson 2 showed that this is all that its time depends on.
#
# Their inputs were in registers a moment earlier, as the sums of a tile. If the convolution adds the residual and
# clamps before it stores, the two extra ops vanish, and so do the two tensors between them. Such a last part of a
# kernel is its *epilogue*, and merging ops in this way is *fusion*.

# %%
import numpy as np
from workbench import bars, grids, mark

import minirt
from minirt import ops

tensors = ["x", "sums", "resid.", "total", "y"]
apart = np.array([[1, 3, 0, 0, 0], [0, 1, 1, 3, 0], [0, 0, 0, 1, 3]])
panels = {"apart: Conv, Add, Relu": apart, "fused: one kernel": np.array([[1, 0, 1, 0, 3]])}
labels = {title: np.where(cells, tensors, "") for title, cells in panels.items()}
grids(panels, labels, "A row for each kernel. Blue tensors are read, and orange ones written")
assert [np.count_nonzero(cells) for cells in panels.values()] == [7, 3]

# %% [markdown]
# No kernel could be written for every chain of ops, so runtimes keep a short list of what an epilogue can do. A *clamp*
# to a lower and an upper bound covers ReLU, ReLU6, and no activation at all. Some ops need no epilogue: a batch
# normalization multiplies each channel by a constant and adds another, which can be worked into the weights and the
# bias beforehand.
#
# The kernel does not decide what is fused. A *graph pass* does, before anything runs. It looks for an elementwise op
# whose input nothing else reads, and asks whether the kernel before it can take that op on. Your kernel says yes by
# naming `clamp` and `residual` among its parameters.
#
# ## Predict
#
# Take a 1 x 1 convolution from 24 channels to 144, on 56 x 56 pixels, with a residual and a ReLU. The convolution has
# 48 FLOPs for each output, and the other two ops have one each, or 4% of the total. What share of the time do they take
# when they run apart?
#
# ## Measure
#
# The next cell runs that layer twice with minirt's own kernels. Asking for a certain kernel for an op keeps that op
# from being fused.

# %%
rng = np.random.default_rng(0)
w = rng.standard_normal((1, 1, 24, 144), np.float32)
inputs = rng.standard_normal((1, 56, 56, 24), np.float32), rng.standard_normal((1, 56, 56, 144), np.float32)


def layer(x: minirt.Tensor, residual: minirt.Tensor) -> minirt.Tensor:
    return ops.relu(ops.conv2d(x, w) + residual)


times: dict[str, float] = {}
for name, kernels in (("apart", {"Add": "simd", "Relu": "simd"}), ("fused", None)):
    profile = minirt.trace(layer, *inputs, threads=1, kernels=kernels).profile().to_dict()
    times |= {f"{name}: {node['op']}": 1e6 * node["seconds"] for node in profile["nodes"]}
bars(times, "Microseconds")
assert len(times) == 3 + 1

# %% [markdown]
# Now write `epilogue` in `09_fusion.pyx`, with `vclamp` and `vload_up_to` from [the primitives](primitives.md). The
# rest of the file is the kernel of lesson 5. A tile at the edge has rows and columns that do not exist, and the
# residual must not be read there.

# %%
mark(9)

# %% [markdown]
# ## Explain
#
# The two small ops take far more than 4%, often as long as the convolution. Each output tensor has 1.8 MB, so by the
# time that Add starts, the first sums have left the nearest caches. FLOPs are a poor guide to time for anything under
# the slope of the roofline.
#
# Fused, the clamp is all but free. The residual is not, since it still has to be read, and so the fused kernel can take
# longer than the bare convolution.
#
# The same thought goes further. If a wide map between two convolutions is too large for the cache, they can take turns,
# a few rows at a time, so that the map never exists whole. minirt runs the three layers of a MobileNet's block as one
# step in that way. `model.explain()` shows what was fused in a model of your own.
#
# ## Read next
#
# Horace He, [Making deep learning go brrrr from first principles](https://horace.io/brrr_intro.html). minirt's epilogue
# is `_kernels/gemm/float_tile.pxd`, and its pass is `graph/passes/fusion.py`.
