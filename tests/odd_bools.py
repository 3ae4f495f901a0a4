"""NumPy takes any byte but 0 for True, and Pillow's masks hold 255."""

import numpy as np

import minirt
from tests.onnx_models import Net


def check_any_byte_is_true(device):
    odd = np.uint8([0, 255, 2, 1, 128, 0, 64, 0] * 5).view(bool)
    clean, other = odd.view(np.uint8) != 0, np.arange(odd.size) % 3 == 0
    net = Net()
    x = net.feed(clean)
    outputs = [net.op("Cast", x, to=to) for to in (1, 2, 6, 10)]  # float32, uint8, int32, float16
    outputs += [net.op(op, *pair) for op in ("And", "Or", "Xor", "Equal") for pair in ((x, other), (other, x))]
    outputs += [net.op("Not", x), net.op("Where", x, np.float32(3), np.float32(5))]
    model = minirt.load(net.serialize(*outputs), device=device)
    for got, wanted in zip(model(odd), model(clean), strict=True):
        assert got.tobytes() == wanted.tobytes()
