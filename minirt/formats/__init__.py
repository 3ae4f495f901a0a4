"""Model files: bytes in, a Program out. Opset and format quirks end here."""

TFLITE_MAGIC = b"TFL3"  # at byte 4. An ONNX file has no such mark
