"""TensorFlow Lite files: bytes in, a Program out.

`reader` decodes the flatbuffer, `importer` and `scope` make an instruction of each operator, `conversion` holds what
all operators share (options, quantization, fused activations), and `operators` has a table for each family.
"""

from minirt.formats.tflite.importer import parse as parse
