# %% [markdown]
# # 10. The project: a photo through your own kernel
#
# This time the file is empty. You write a convolution from nothing, and it runs a trained network on a real photo.
#
# The network removes noise. It has four 3 x 3 convolutions, from 1 channel to 16, 16, 16 and back to 1. A ReLU follows
# each of the first three, and the result of the last is added to the noisy picture. It learnt on pictures of random
# discs, and has never seen a photo. This one is of Grace Hopper, and comes with Matplotlib.

# %%
import numpy as np
from matplotlib import cbook, image
from workbench import HERE, bars, latest_mark, mark, photos

import minirt
from minirt.course import DENOISER

path = str(cbook.get_sample_data("grace_hopper.jpg", asfileobj=False))
photo = image.imread(path).mean(2, dtype=np.float32) / 255 - 0.5
noisy = photo + np.random.default_rng(0).normal(0, 0.1, photo.shape).astype(np.float32)
feeds = {"noisy": noisy[None, None]}
built_in = minirt.load(DENOISER, threads=1)
expected = built_in.run(feeds)["clean"][0, 0]

face = np.s_[100:340, 140:380]
photos({"the photo": photo[face], "with noise": noisy[face], "through minirt's kernels": expected[face]})
assert (expected - photo).std() < 0.5 * (noisy - photo).std()

# %% [markdown]
# ## The task
#
# In `10_project.pyx`, write
#
#     def kernel(bench, x, w, bias, padding, *, clamp, residual)
#
# for a 3 x 3 convolution with a stride of 1. `x` is `[images, height, width, ins]`, and `w` is `[3, 3, ins, outs]`. The
# weights and the bias are constants, so you can pack their `.constant` arrays. The bias and the residual may be `None`.
# `padding` has a (before, after) pair for the rows and for the columns. You may include `layer.pxi` and `tiles.pxi`,
# and take what you like from your earlier files and from [the primitives](primitives.md).
#
# There are three goals, in rising order:
#
# - It is right for any sizes, and not only for this network's.
# - It passes the count: over the network's four layers, the lanes of your `vfma` calls may do at most 15% more
#   multiply-adds than are needed.
# - It beats the clock. The time to beat is that of lesson 9's solution on the same four layers. The two take turns on
#   your machine. This goal does not change the mark, since a busy machine could.
#
# ## Predict
#
# Lesson 9's kernel would be right here as it is. Its tile is `2 * LANES` output channels wide. What share of its lanes
# do useful work in each of the four layers? Count each layer's multiply-adds, too. Which layer has the fewest, and how
# long will that one take?
#
# ## Measure
#
# Start with the simplest thing that could be right, and mark it. Then change one thing at a time.

# %%
mark(10)

# %% [markdown]
# Once it is right, this cell gives your kernel to minirt under a label, and loads the model with it. The same two lines
# work for any `.onnx` or `.tflite` file of your own, where `["yours", "auto"]` leaves to minirt the layers that you
# refuse.

# %%
if latest_mark(10):
    minirt.kernel("Conv").dtype("float32").label("yours").register_native(minirt.build(HERE / "10_project.pyx").kernel)
    yours = minirt.load(DENOISER, threads=1, kernels={"Conv": "yours"})
    result = yours.run(feeds)["clean"][0, 0]
    np.testing.assert_allclose(result, expected, atol=1e-3)
    photos({"with noise": noisy, "through your kernel": result})

    times: dict[str, float] = {}
    for name, model in (("yours", yours), ("minirt's", built_in)):
        layers = [node for node in model.profile(feeds).to_dict()["nodes"] if node["flops"]]
        times |= {f"layer {n}, {name}": 1e3 * node["seconds"] for n, node in enumerate(layers, 1)}
    bars(dict(sorted(times.items())), "Milliseconds for the whole photo")

# %% [markdown]
# ## Explain
#
# Go through the chart layer by layer, and name what limits each. These questions may help.
#
# The last layer has one output channel, so a tile across the outputs leaves all its lanes but one idle. What else lies
# side by side in memory, and could fill them? What must then happen at the end of each sum?
#
# The first layer has only nine products for each output, and writes 20 MB. Where is it on the roofline of lesson 6, and
# is its arithmetic worth any effort?
#
# The middle layers have 16 inputs. How much of lesson 5's pointer work does a tap of 16 channels repay? Would Winograd
# gain, with so few channels? If minirt's layers are quicker than the peak seems to allow, that is why, or because they
# take turns row by row and keep their maps in the cache.
#
# A good report has your prediction, the chart, and a sentence for each layer on why the two differ.
#
# ## Read next
#
# Zhang and others, [Beyond a Gaussian denoiser](https://arxiv.org/abs/1608.03981), of which this network is a small
# copy.
