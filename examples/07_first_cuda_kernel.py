"""Lesson 7: your first CUDA kernel, checked and swapped into a model. Read first_kernel.cu beside this.

A launch starts a grid of blocks, each with the same number of threads. With 10 elements and blocks of 4:

    block        0          1          2
    thread   [0 1 2 3]  [0 1 2 3]  [0 1 2 3]
    element   0 1 2 3    4 5 6 7    8 9 ? ?
                                        ^ some other tensor

The last block has threads to spare, and they run the same code as the rest. Forgetting them is the usual first bug.

With no GPU, a clone runs this on the tests' emulator:

    python -m tests.backends.cuda.emulator examples/07_first_cuda_kernel.py
"""

import math
import sys
from pathlib import Path
from typing import Any

import numpy as np

import minirt
from minirt.cli import digits
from minirt.testing import check_kernel

BLOCK = 64  # threads: a multiple of 32, since they run in warps of that many

try:
    x = minirt.Tensor([-1.0, 2.0, -3.0]).to("cuda")
except minirt.MinirtError as error:
    print(error, file=sys.stderr)
    sys.exit(77)

native = minirt.build(Path(__file__).with_name("first_kernel.cu"))
RELU = minirt.kernel("Relu").device("cuda").dtype("float32")


# These run once for each plan, not for each call. They see shapes but no data, and say what to launch.
@RELU.label("careless").register_native
def careless(bench: Any, x: Any) -> None:
    native.careless_relu(bench, x, bench.outputs[0], x.size, grid=math.ceil(x.size / BLOCK), block=BLOCK)


@RELU.label("careful").register_native
def careful(bench: Any, x: Any) -> None:
    native.relu(bench, x, bench.outputs[0], x.size, grid=math.ceil(x.size / BLOCK), block=BLOCK)


# The call only queues the launch. Printing the result is what waits for the GPU.
print(minirt.ops.relu(x, kernel="careful"))

# The kit tries awkward sizes, with guard bytes around each buffer, and shrinks what fails.
try:
    check_kernel("Relu", label="careless", device="cuda")
except AssertionError as failure:
    print(f"\n{failure}\n")
else:
    raise SystemExit("the bug was not found")
check_kernel("Relu", label="careful", device="cuda")

images, labels = (part[:8] for part in digits.held_out_samples())
model = minirt.load(digits.MODEL, device="cuda", kernels={"Relu": "careful"})
np.testing.assert_allclose(model(images), minirt.load(digits.MODEL)(images), atol=1e-4)
print(f"The careful one passes. It is now part of the model's CUDA Graph, which reads {model(images).argmax(axis=1)}")
print(f"for {labels}. Unpinned, each Relu would be fused into the layer before it, and cost no launch:\n")
print(model.explain())
