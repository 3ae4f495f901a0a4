# %% [markdown]
# # 7. Winograd: fewer multiplications
#
# At the peak, the only way to go faster is to do less. Neighbouring windows overlap, and so far that has only saved
# loads. It can save multiplications too.
#
# Take one axis first. Two outputs of a filter with three taps read four inputs, and take six multiplications.
# Winograd's algorithm takes four. It transforms the inputs `d` and the filter `g` into four *points* each, multiplies
# those point by point, and transforms back:
#
#     y = AT @ ((G @ g) * (BT @ d))
#
# The idea is that a convolution is a product of two polynomials, and that a polynomial is known from its values at a
# few points. Here they are 0, 1, -1 and infinity, which is why `BT` and `AT` only add and subtract. Only `G` has
# fractions, and the filter is transformed once, in advance.

# %%
import numpy as np
from workbench import bars, grids, ladder, mark

BT = np.array([[1, 0, -1, 0], [0, 1, 1, 0], [0, -1, 1, 0], [0, 1, 0, -1]])
G = np.array([[1, 0, 0], [0.5, 0.5, 0.5], [0.5, -0.5, 0.5], [0, 0, 1]])
AT = np.array([[1, 1, 1, 0], [0, 1, -1, -1]])
matrices = {"BT": BT, "G": G, "AT": AT}
grids({name: np.select([m > 0, m < 0], [1, 3]) for name, m in matrices.items()}, matrices)

rng = np.random.default_rng(0)
d, g = rng.standard_normal((4, 4)), rng.standard_normal((3, 3))
direct = [[(d[i : i + 3, j : j + 3] * g).sum() for j in range(2)] for i in range(2)]
np.testing.assert_allclose(AT @ ((G @ g @ G.T) * (BT @ d @ BT.T)) @ AT.T, direct)

# %% [markdown]
# The last line does it along both axes. A *patch* of 4 x 4 inputs gives 2 x 2 outputs for 16 multiplications, and not
# 36. This is written F(2x2, 3x3).
#
# For one channel that would be no bargain, since the transforms add more than they save. But an input's transform
# serves every output channel, and the sum over the input channels can be taken before the way back. So each of the 16
# points is a GEMM of its own, from input channels to output channels, with a row for each patch. The GEMMs grow with
# the square of the channels, and the transforms only in proportion.

# %%
products = {"direct": 9.0} | {f"F({n}x{n}, 3x3)": (n + 2) ** 2 / n**2 for n in (2, 4, 6)}
assert list(products.values())[:3] == [9, 4, 2.25]
bars(products, "Multiplications for each output and each input channel")

# %% [markdown]
# ## Predict
#
# The share counts the FLOPs of the direct way. What would it be if the GEMMs ran at the peak, and the transforms were
# free? How large are the transformed weights, when the layer's own have 2.4 MB? Now guess again.
#
# ## Measure
#
# Write `to_points` and `from_points` in `07_winograd.pyx`, from the rows of `BT` and `AT`. Plain `+` and `-` work on
# [vectors](primitives.md). Take care not to overwrite a value that you still need. The marking counts your
# multiply-adds, so the kernel of lesson 5 will not pass for this one.

# %%
mark(7)
ladder()

# %% [markdown]
# ## Explain
#
# The limit is 225%, and a share above 100% breaks no law: the core does no more FLOPs than before, but each is worth
# 2.25 of the direct way's.
#
# You will be well short of that. The weights have grown by 16 to 9, to 4.2 MB, and each work item of six patches reads
# them all. Fewer multiplications on more bytes is a lower intensity, so Winograd moves a layer towards the slope of the
# roofline. On a map this small it may even lose to lesson 5. There is also waste: 49 patches fill eight strips and a
# sixth of a ninth.
#
# Larger patches save more, but their matrices have larger entries, which magnify rounding errors. They also mix pixels
# that no window shares, so one NaN could spoil outputs that never see it. minirt's `_kernels/winograd` uses F(4x4, 3x3)
# where it expects a gain, and computes a patch directly if one pixel dwarfs the rest.
#
# That is the top of the ladder. Look back at how much each rung gave, and at how little of it came from doing less
# arithmetic.
#
# ## Read next
#
# Lavin and Gray, [Fast algorithms for convolutional neural networks](https://arxiv.org/abs/1509.09308).
