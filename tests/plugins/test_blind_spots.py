"""Right kernels that the kit must not trip up, and a failure that it must be able to shrink."""

import numpy as np
import pytest

import minirt
from minirt.opdefs.conv import Conv
from minirt.testing import check_kernel


def test_python_indexing_in_a_pyx_file_is_pythons(tmp_path):
    (tmp_path / "last.pyx").write_text("def size(x, int axis):\n    return x.shape[-1], (<tuple>x.shape)[axis]")
    module = minirt.build(tmp_path / "last.pyx")
    assert module.size(np.zeros((2, 3)), -2) == (3, 2)
    with pytest.raises(IndexError):
        module.size(np.zeros((2, 3)), 2)


def test_a_numpy_kernel_gets_the_usual_strides():
    @minirt.kernel("Neg").dtype("float32").label("strict").register
    def neg(x):
        assert not x.size or x.strides == np.empty(x.shape, x.dtype).strides
        return -x

    check_kernel("Neg", label="strict", cases=300)
    assert minirt.ops.neg(np.ones((1, 3), np.float32)[::-1], kernel="strict").tolist() == [[-1, -1, -1]]


@pytest.mark.parametrize("seed", range(0, 4000, 1000))
def test_groups_shrink(seed):
    @minirt.kernel("Conv").dtype("float32").label("ungrouped").register
    def conv(x, w, bias, **attributes):
        return Conv(**attributes).evaluate([x, w, bias])[0] + np.float32(attributes["groups"] > 1)

    with pytest.raises(AssertionError, match=r"groups=2\) of float32\[(\d+, )+2\], .*float32\[(\d+, )+1, 2\]"):
        check_kernel("Conv", label="ungrouped", seed=seed)
