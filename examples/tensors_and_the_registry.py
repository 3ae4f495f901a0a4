"""Tensors, devices and the registry.

An *op* says what to compute: Conv is a convolution, whoever runs it. A *kernel* is one way to compute it, on one
device, for some dtypes. The registry holds every kernel, and chooses one for each call:

    ops.conv2d(x, w) --> op Conv --> its kernels for x's device --> those that take these dtypes and shapes
                                                                --> the one asked for, else by priority, then cost
"""

import numpy as np

import minirt
from minirt import ops

# A Tensor is an array with a device. On the CPU it shares its memory with NumPy.
pixels = np.arange(6, dtype=np.float32).reshape(2, 3)
tensor = minirt.Tensor(pixels)
print(tensor.shape, tensor.dtype, tensor.device)
assert np.shares_memory(tensor.numpy(), pixels)

# An op runs where its inputs are. Data moves only when you say so.
for device in minirt.devices():
    result = ops.relu(tensor.to(device) - 2)
    print(f"on {result.device}:", result.numpy().tolist())

# Nor is a type ever promoted, since a quiet float64 would halve the speed.
try:
    ops.add(pixels, pixels.astype(np.float64))
except minirt.MinirtError as error:
    print(f"\n{error}\n")

# One op, several kernels. They agree up to rounding, and `reference` is the plain NumPy that defines the op.
rng = np.random.default_rng(0)
x = rng.standard_normal((1, 12, 12, 8), np.float32)  # [batch, height, width, channels]
w = rng.standard_normal((3, 3, 8, 8), np.float32)  # [height, width, in, out]
expected = ops.conv2d(x, w, kernel="reference").numpy()
for label in ("direct", "winograd"):
    difference = np.abs(ops.conv2d(x, w, kernel=label).numpy() - expected).max()
    print(f"{label:8} differs from the reference by {difference:.1e}")

# A kernel may refuse, and then says why. Unless you asked for it, the next best takes over.
try:
    ops.conv2d(x, w, stride=2, kernel="winograd")
except minirt.MinirtError as error:
    print(f"\n{error}\n")


# Your kernels go into the same registry, and models use it just as eager ops do.
@minirt.kernel("Relu").device("cpu").dtype("float32").label("talkative").register
def talkative_relu(x: np.ndarray) -> np.ndarray:
    print(f"a Relu of shape {x.shape}")
    return np.maximum(x, 0)


model = minirt.trace(lambda x: ops.relu(ops.conv2d(x, w)), x, kernels={"Relu": "talkative"})
np.testing.assert_allclose(model(x), np.maximum(expected, 0), atol=1e-3)
print(model.explain())
