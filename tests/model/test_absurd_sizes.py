import onnx
import pytest

import minirt


def test_a_size_that_no_address_holds_is_refused():
    text = f"""<ir_version: 10, opset_import: ["": 20]> huge (float[{2**62}, 20] x) => (y) {{ y = Identity(x) }}"""
    data = onnx.parser.parse_model(text).SerializeToString()
    with pytest.raises(MemoryError, match="too large") as caught:
        minirt.load(data).explain()
    assert isinstance(caught.value, minirt.MinirtError)
