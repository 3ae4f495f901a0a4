# %% [markdown]
# # 11. A whole network on your kernels
#
# MobileNetV2 needs four ops. You have written three: Conv in lesson 10, DepthwiseConv in lesson 6, and MatMul in lesson
# 4. The fourth is the mean over each channel, before the classifier.
#
# ## Your turn
#
# Write it in `11_network.pyx`. The next cell then registers each of the four that is right.

# %%
from collections import Counter
from collections.abc import Iterator

import numpy as np
from workbench import HERE, bars, marks

import minirt
from minirt import ops

yours = {}
for op, result in zip(("MatMul", "DepthwiseConv", "Conv", "ReduceMean"), marks(4, 6, 10, 11), strict=True):
    if result["right"]:
        module = minirt.build(HERE / f"{result['exercise']}.pyx")
        minirt.kernel(op).dtype("float32").label("yours").register_native(module.kernel)
        yours[op] = ["yours", "auto"]
    else:
        print(f"{result['exercise']} is not right yet, so minirt's own {op} stands in")

# %% [markdown]
# Here is the network, with random weights, since speed does not depend on them. For a trained one, such as an `.onnx`
# file from the ONNX Model Zoo, use `minirt.load(path, kernels=yours, threads=1)` in the place of `minirt.trace`.

# %%
STAGES = [(1, 16, 1, 1), (6, 24, 2, 2), (6, 32, 3, 2), (6, 64, 4, 2), (6, 96, 3, 1), (6, 160, 3, 2), (6, 320, 1, 1)]


def blocks() -> Iterator[tuple[int, int, int]]:
    for widening, channels, count, stride in STAGES:
        yield from ((widening, channels, 1 if index else stride) for index in range(count))


def mobilenet_v2(image: minirt.Tensor) -> minirt.Tensor:
    rng = np.random.default_rng(0)

    def weights(*shape: int, terms: int) -> np.ndarray:
        return rng.standard_normal(shape, np.float32) * (1.5 / terms) ** 0.5

    def conv(x: minirt.Tensor, outs: int, size: int = 1, stride: int = 1) -> minirt.Tensor:
        w = weights(size, size, x.shape[-1], outs, terms=size * size * x.shape[-1])
        return ops.conv2d(x, w, stride=stride, padding=size // 2)

    x = ops.relu(conv(image, 32, size=3, stride=2), clip=6)
    for widening, channels, stride in blocks():
        y = ops.relu(conv(x, widening * x.shape[-1]), clip=6) if widening > 1 else x
        y = ops.depthwise_conv2d(y, weights(3, 3, y.shape[-1], 1, terms=9), stride=stride, padding=1)
        y = conv(ops.relu(y, clip=6), channels)
        x = x + y if x.shape == y.shape else y
    return ops.global_avg_pool(ops.relu(conv(x, 1280), clip=6)) @ weights(1280, 1000, terms=1280)


image = np.random.default_rng(1).standard_normal((1, 224, 224, 3), np.float32)
models = {
    name: minirt.trace(mobilenet_v2, image, threads=1, kernels=k) for name, k in (("yours", yours), ("minirt's", None))
}
got, expected = (model(image) for model in models.values())
np.testing.assert_allclose(got, expected, atol=1e-4 * np.abs(expected).max())

profiles = {name: model.profile().to_dict() for name, model in models.items()}
layers = profiles["yours"]["nodes"]
print(f"{sum(node['kernel'] == 'yours' for node in layers)} of {len(layers)} nodes run on your kernels")
assert all(node["kernel"] == "yours" for node in layers if node["op"] in yours)
flops = sum(node["flops"] for node in layers)
shares = {name: 100 * flops / each["seconds"] / each["peak_flops_per_second"] for name, each in profiles.items()}
bars(shares, f"MobileNetV2 with {len(yours)} of your 4 kernels, in percent of the peak")

# %% [markdown]
# Where does the rest go? Look at the time by op, pick the largest loss, and go round again. To work on a model of your
# own, put the registrations in a file and run `minirt try model.onnx --plugin that_file.py`.

# %%
times = Counter[str]()
for name, profile in profiles.items():
    for node in profile["nodes"]:
        if node["flops"]:
            times[f"{node['op']}, {name}"] += 1e6 * node["seconds"]
bars(dict(sorted(times.items())), "Microseconds")
