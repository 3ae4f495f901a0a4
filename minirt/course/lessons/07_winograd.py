# %% [markdown]
# # 7. Winograd: fewer multiplications
#
# At the peak, the only way to go faster is to do less. Two outputs of a 3-tap filter take six multiplications.
# Winograd's algorithm takes four: it transforms the input `d` and the filter `g`, multiplies them point by point, and
# transforms back.
#
#     y = AT @ ((G @ g) * (BT @ d))

# %%
import numpy as np
from workbench import bars, grids, mark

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
# The last line does it along both axes: 16 multiplications for 2x2 outputs, and not 36. The filter is transformed once.
# An input's transform serves every output channel, and the sum over input channels comes before the way back. So each
# of the 16 points is a GEMM, and the transforms are cheap if there are many channels.
#
# Larger tiles save more, but their matrices have larger entries, which magnify rounding errors. They also mix pixels
# that no window shares, so minirt computes a tile directly where one pixel dwarfs the rest or is not finite.

# %%
products = {"direct": 9.0} | {f"F({n}x{n}, 3x3)": (n + 2) ** 2 / n**2 for n in (2, 4)}
assert list(products.values()) == [9, 4, 2.25]
bars(products, "Multiplications for each output and each input channel")

# %% [markdown]
# ## Your turn
#
# Write `to_points` and `from_points` in `07_winograd.pyx`, from BT and AT. They only add and subtract. The share counts
# the direct way's FLOPs, so it can pass 100%. minirt's `_kernels/winograd/winograd.pyx` uses F(4x4, 3x3).

# %%
mark(7)
