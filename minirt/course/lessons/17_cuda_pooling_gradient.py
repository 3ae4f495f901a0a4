# %% [markdown]
# # 17. CUDA: the gradient of pooling
#
# Training needs the way back. Each output's gradient goes to the input that won its window, and on a tie to the first.
# An input that wins several windows gets their sum.

# %%
import numpy as np
from workbench import grids, mark

from minirt import ops

x = np.array([[1, 2, 3, 0, 4], [5, 6, 9, 1, 2], [0, 3, 4, 2, 1], [8, 1, 2, 7, 3], [2, 0, 1, 5, 6]], np.float64)
dy = np.array([[1, 2], [3, 4]], np.float64)
dx = ops.max_pool_grad(x[None, ..., None], dy[None, ..., None], 3, stride=2).numpy()[0, ..., 0]
numbers = {"x, in 3x3 windows": x.astype(int), "dy": dy.astype(int), "dx": dx.astype(int)}
grids(dict(zip(numbers, (1 + (dx > 0), np.full((2, 2), 3), 3 * (dx > 0)), strict=True)), numbers)
assert dx[1, 2] == 1 + 2 and dx.sum() == dy.sum()

# %% [markdown]
# Any gradient can be checked by nudging each input, and seeing how far the result moves.


# %%
def loss(x: np.ndarray) -> float:
    return float((ops.max_pool(x[None, ..., None], 3, stride=2).numpy()[0, ..., 0] * dy).sum())


nudges = 1e-3 * np.eye(25).reshape(25, 5, 5)
np.testing.assert_allclose([(loss(x + nudge) - loss(x)) / 1e-3 for nudge in nudges], dx.ravel(), atol=1e-6)

# %% [markdown]
# A thread for each output could *scatter* its gradient. But two may then add to one input, which is the race of lesson
# 9. `atomicAdd` cures that, and makes the order of the sum, and so its rounding, differ from run to run. A thread for
# each input that *gathers* reads more, and always gives the same bits.
#
# ## Your turn
#
# Write the loops in `17_cuda_pooling_gradient.cu`. To cut the traffic, minirt first notes each window's winner, in a
# launch of its own.

# %%
mark(17)
