"""From a float ONNX model to an int8 one that keeps its answers. Call this package: `minirt.quantize(...)`.

network.py      finds the layers, and the maps between them that will be bytes
calibration.py  runs samples through the float model, and keeps each channel's range and each layer's moments
scaling.py      gives each channel a factor, so that one scale serves all the channels of a map
rounding.py     rounds weights so that their errors cancel
writer.py       spells all that as QuantizeLinear and DequantizeLinear nodes
guard.py        leaves in float what does most harm, until samples that were held back agree
"""

import sys
import types
from typing import Any


class CallablePackage(types.ModuleType):
    def __call__(self, *arguments: Any, **options: Any) -> Any:
        """`minirt.quantize(model, samples, output, *, max_error=..., weights_only=False)` gives a report."""
        return __import__(f"{__name__}.driver", fromlist=["quantize"]).quantize(*arguments, **options)


sys.modules[__name__].__class__ = CallablePackage
