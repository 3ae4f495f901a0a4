from pathlib import Path

import minirt

native = minirt.build(Path(__file__).with_name("depthwise.c"))


def register(bug=0):
    @minirt.kernel("DepthwiseConv").dtype("float32").label("mine").register_native
    def depthwise(bench, x, w, bias, stride, padding, *, clamp, residual):
        (y,) = bench.outputs
        if x.ndim != 4 or x.shape[3] != y.shape[3] or stride != (1, 1):
            raise NotImplementedError("takes only images with stride 1")
        sizes = *x.shape[1:], *y.shape[1:3], *w.shape[:2], padding[0][0], padding[1][0]
        items = y.shape[0] * y.shape[1]
        native.depthwise(bench, x, w, bias, residual, y, *sizes, *clamp, bug, items=items, scratch_bytes=64)


register()
