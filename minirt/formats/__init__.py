"""Model files: bytes in, a Program out. Opset and format quirks end here."""

TFLITE_MAGIC = b"TFL3"  # at byte 4. An ONNX file has no such mark
Pieces = dict[tuple[str, int, int], bytes]  # a model's external data, by location, offset and size
LFS_OPENING = b"version https://git-lfs"
LFS_POINTER = "a Git LFS pointer; fetch the real file with `git lfs pull`"
