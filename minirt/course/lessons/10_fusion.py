# %% [markdown]
# # 10. Fusion, and the arena
#
# An activation or an addition does almost no arithmetic, yet alone it reads and writes a whole tensor. As the
# *epilogue* of the convolution before it, it works on sums that are still in registers. Here are two of MobileNetV2's
# blocks, with their elementwise ops pinned apart, and fused.

# %%
import numpy as np
from workbench import arena, bars, mark

import minirt
from minirt import ops

rng = np.random.default_rng(0)
shapes = (1, 1, 16, 64), (3, 3, 64, 1), (1, 1, 64, 16)
expand, depthwise, project = (rng.standard_normal(shape, np.float32) / 4 for shape in shapes)


def two_blocks(x: minirt.Tensor) -> minirt.Tensor:
    for _ in range(2):
        wide = ops.relu(ops.conv2d(x, expand))
        wide = ops.relu(ops.depthwise_conv2d(wide, depthwise, padding="same"))
        x = x + ops.conv2d(wide, project)
    return x


def plan(side: int, kernels: dict[str, str] | None = None) -> dict:
    image = np.zeros((1, side, side, 16), np.float32)
    return (
        minirt.trace(two_blocks, image, threads=1, kernels={"DepthwiseConv": "simd", **(kernels or {})})
        .explain()
        .to_dict()
    )


plans = {"apart": plan(8, {"Relu": "simd", "Add": "simd"}), "fused": plan(8)}
bars({name: sum(node["output_bytes"] for node in each["nodes"]) / 1e3 for name, each in plans.items()}, "kB written")
assert [len(each["nodes"]) for each in plans.values()] == [12, 6]

# %% [markdown]
# With all shapes known, so is the life of each tensor, from its writer to its last reader. Tensors that are never alive
# together can share memory, in one *arena*. Give each the lowest gap that fits, and you get minirt's own plan.

# %%
narrow, wide = 8 * 8 * 16 * 4, 8 * 8 * 64 * 4
lives = {"a": (wide, 0, 1), "b": (wide, 1, 2), "c": (narrow, 2, 5), "d": (wide, 3, 4), "e": (wide, 4, 5)}
placed: dict[str, tuple[int, int, int, int]] = {}
for name, (size, first, last) in lives.items():
    offset = 0
    for start, length, _, until in sorted(placed.values()):
        if until >= first and start < offset + size:
            offset = max(offset, start + length)
    placed[name] = offset, size, first, last
arena(["expand", "depthwise", "project, add"] * 2, placed)
assert max(offset + size for offset, size, _, _ in placed.values()) == plans["fused"]["arena_bytes"]

# %% [markdown]
# That holds while the maps are small. Where one would not fit the L2 cache, minirt lets neighbouring layers take turns
# row by row, and the wide maps never exist whole.

# %%
large, wide = plan(448), 448 * 448 * 64 * 4
print(f"One wide map would be {wide / 1e6:.0f} MB, and the arena is {large['arena_bytes'] / 1e6:.0f} MB")
assert large["nodes"][0]["pipeline"] is not None and large["arena_bytes"] < wide

# %% [markdown]
# ## Your turn
#
# Write `epilogue` in `10_fusion.pyx`. minirt's is `_kernels/gemm/float_tile.pxd`.

# %%
mark(10)
