import numpy as np
import pytest

from minirt.core.dtypes import INTEGERS, Quantization


@pytest.mark.parametrize("dtype", INTEGERS)
def test_the_ends_of_each_integer_type_dequantize_without_wrapping(dtype):
    ends = np.iinfo(dtype).min, np.iinfo(dtype).max
    assert Quantization(0.5, 3).dequantize(np.array(ends, dtype)).tolist() == [0.5 * (end - 3) for end in ends]
