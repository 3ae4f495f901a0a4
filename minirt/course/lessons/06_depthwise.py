# %% [markdown]
# # 6. Depthwise convolution, and the roofline
#
# Networks for phones split a convolution in two. A *depthwise* layer filters each channel alone, with a 3 x 3 window of
# its own. A 1 x 1 convolution then mixes the channels. Together they need about a ninth of the multiplications. The
# depthwise layers have only a few percent of a MobileNet's FLOPs, and yet can take a third of its time.
#
# What counts is the *intensity*: the FLOPs for each byte that must be moved. A full convolution uses each input once
# for every output channel. A depthwise one uses it nine times, however many channels there are.
#
# A kernel is no faster than the core's peak. It is also no faster than its intensity times the bandwidth, since it
# cannot compute with bytes that have not arrived. Drawn over the intensity, those two limits look like a roof, and are
# called the *roofline*. A kernel under the slope is *bound by memory*, and one under the flat part is *bound by
# arithmetic*. The cell below measures your machine's roof, and puts four layers of 64 channels under it.

# %%
import timeit

import numpy as np
from workbench import bars, gflops, mark, roofline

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
# The roofline tells you what to work on before you write a line. Under the slope, better arithmetic is wasted, and only
# moving fewer bytes helps. Each cache has a higher slope of its own, so a depthwise layer must above all find its input
# in a cache. The marked layer is small enough for that.
#
# The kernel itself is simpler than a GEMM. The lanes are neighbouring channels, and no lane ever needs another, so
# nothing is broadcast. Each tap is one `vfma` of a vector of inputs and a vector of weights. Taps in the padding are
# just left out.
#
# ## Predict
#
# Each multiply-add needs two loads, and a core does about two loads and two multiply-adds in a cycle. What share of the
# peak does that allow? The kernel works on `CHAINS` vectors of channels at once. Lesson 3 gained a lot from more sums:
# will going from 1 chain to 4 and to 8 do the same here?
#
# ## Measure
#
# Write the loop in `06_depthwise.pyx`. [`vload_up_to`](primitives.md) costs nothing extra when its count is the
# constant `LANES`.

# %%
mark(6)
bars(gflops(6, {f"CHAINS = {count}": {"CHAINS": count} for count in (1, 2, 4, 8)}), "GFLOP/s")

# %% [markdown]
# ## Explain
#
# The loads allow half of the peak, and you will see well under that. More chains help less than more rows did in lesson
# 3, for two reasons. They share no load, so the ratio of two to one stays. And a sum has only nine terms, so the core,
# which looks a few hundred instructions ahead, already overlaps the end of one with the start of the next. What chains
# do save is the overhead of the loop over the taps and its pointers.
#
# A short sum also means that everything around it counts: finding the window, loading the bias, clamping and storing.
#
# To do better, a load must serve several sums. minirt's `_kernels/depthwise/depthwise.pyx` takes a tile of neighbouring
# pixels, whose windows overlap, and keeps the weights in registers. Its `_kernels/blocks` go further, and make the
# input a few rows at a time in the L1 cache.
#
# ## Read next
#
# Williams, Waterman and Patterson, [Roofline](https://doi.org/10.1145/1498765.1498785), and
# [MobileNetV2](https://arxiv.org/abs/1801.04381) by Sandler and others.
