"""Names the files that are often taken for a model. Only their first bytes are looked at, and nothing is unpacked."""

import re

LFS_OPENING = b"version https://git-lfs"
LFS_POINTER = "a Git LFS pointer; fetch the real file with `git lfs pull`"
EXPORT = "which minirt never unpickles; export the model with torch.onnx.export"
UNPACK = "unpack it, and load the .onnx or .tflite file inside"
CONVERT = "convert the model to ONNX or TFLite"

# The first pattern that matches counts.
MISTAKEN_FILES = {
    re.escape(LFS_OPENING): LFS_POINTER,
    rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype html|html|head|body|!--)": "an HTML page; download the raw file instead",
    rb"(\xef\xbb\xbf)?\s*<\?xml": "an XML document, such as a server's error message or an OpenVINO model",
    rb"PK\x03\x04.{26,1000}(data\.pkl|/version|/archive_format)": f"a PyTorch checkpoint, {EXPORT}",
    rb"\x80[\x02-\x05]": f"a pickle, such as a PyTorch checkpoint, {EXPORT}",
    rb"PK\x03\x04": f"a zip archive; {UNPACK}",
    rb"\x1f\x8b": f"a gzip archive; {UNPACK}",
    rb"BZh\d|\xfd7zXZ|7z\xbc\xaf|\x28\xb5\x2f\xfd|Rar!": f"a compressed archive; {UNPACK}",
    rb".{257}ustar": f"a tar archive; {UNPACK}",
    rb"\x89HDF": f"an HDF5 file, such as a Keras model; {CONVERT}",
    rb".{4}\x00{4}\{\s*\"": f"a safetensors file, which holds only weights; {CONVERT}",
    rb".{4}ORTM": "in onnxruntime's own format; load the .onnx file that it was made from",
    rb"\x93NUMPY": "a NumPy array",
    rb"\x89PNG|\xff\xd8\xff": "a picture",
    rb"(\xef\xbb\xbf)?\s*\{\s*\"": "JSON text",
}
OPENING_BYTES = 2048


def identify(data: bytes) -> str | None:
    """What the file is and what to do about it, to follow "it is"."""
    opening = data[:OPENING_BYTES]
    return next((kind for pattern, kind in MISTAKEN_FILES.items() if re.match(pattern, opening, re.DOTALL)), None)
