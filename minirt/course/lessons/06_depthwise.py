# %% [markdown]
# # 6. Depthwise convolution, and the roofline
#
# A depthwise convolution filters each channel alone. It has few FLOPs, and yet takes a large part of a MobileNet's
# time.
#
# What counts is the *intensity*: FLOPs for each byte moved. A kernel is no faster than the core's peak, and no faster
# than its intensity times the bandwidth. The two limits together are the *roofline*.

# %%
import timeit

import numpy as np
from workbench import mark, roofline

import minirt
from minirt import ops

pixels, channels = 56 * 56, 64
weights = {"depthwise 3x3": 9 * channels, "1x1": channels**2, "3x3": 9 * channels**2}
intensities = {name: 2 * pixels * count / (4 * (2 * pixels * channels + count)) for name, count in weights.items()}
intensities["ReLU"] = 1 / 8
assert intensities["depthwise 3x3"] < 9 / 4 < 15 < intensities["1x1"] < intensities["3x3"]

large = np.ones(1 << 25, np.float32)  # 134 MB, which is more than a cache holds
total = minirt.trace(ops.reduce_sum, large, threads=1)
assert total.explain().to_dict()["flops"] == large.size  # one pass, so each byte does come from memory
bandwidth = large.nbytes / min(timeit.repeat(lambda: total(large), number=1, repeat=3))
peak = minirt.trace(ops.relu, large[:64], threads=1).profile().to_dict()["peak_flops_per_second"]
roofline(peak, bandwidth, intensities)

# %% [markdown]
# So a depthwise layer must find its input in a cache. Even then it cannot reuse its loads as a GEMM does: each
# multiply-add needs a vector of the input and a vector of weights. Several vectors of channels at once at least keep
# several sums under way.
#
# ## Your turn
#
# Write the loop in `06_depthwise.pyx`. minirt's `_kernels/depthwise/depthwise.pyx` goes further: its tile has
# neighbouring pixels, whose windows overlap, so each load serves several sums.

# %%
mark(6)
