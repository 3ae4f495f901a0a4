"""Finds pictures, and reads each as a viewer would show it."""

import collections
import contextlib
import math
import os
import struct
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
from PIL import Image, ImageOps, ImagePalette, TiffTags, UnidentifiedImageError
from PIL.ExifTags import Base as Tag
from PIL.JpegImagePlugin import JpegImageFile
from PIL.PngImagePlugin import PngImageFile
from PIL.TiffImagePlugin import TiffImageFile

from minirt.core.errors import FileError, InputError
from minirt.core.system import usable_cores

# Pillow knows more, but opens some of them by running other programs.
FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "AVIF")
# What counts as a picture in a folder. Pillow cannot read HEIC, but to say so is better than to pass over it.
SUFFIXES = tuple(".jpg .jpeg .jfif .png .bmp .gif .tif .tiff .webp .ppm .pgm .pbm .avif .heic .heif".split())  # noqa: SIM905
MOST_PIXELS = 256_000_000
LONGEST_SIDE = 65535  # as in JPEG; memory also goes by the row
MOST_BYTES = 4 * MOST_PIXELS
MOST_READERS = 4
DECODER_COPIES = {"TIFF": 2, "WEBP": 4, "AVIF": 4}  # of the whole picture, at their peak; the others hold one
KEPT_PIXELS = 2_000_000  # a large picture is reduced to no fewer, which is far more than a model sees
STRIP_ROWS = 16  # of the reduced picture, converted at a time
WHITE_IS_ZERO = 0  # this and the next are photometric interpretations of TIFF
YCBCR = 6
NO_AGREED_WHITE = "signed, float and 32-bit pixels have no agreed white; save it with 8 or 16 unsigned bits"
ONE_LARGE_PICTURE = threading.Lock()

Image.MAX_IMAGE_PIXELS = MOST_PIXELS // 2  # Pillow warns above this, and refuses above twice as much
# Pillow would refuse a JPEG for a mistyped resolution, which is of no use here.
JpegImageFile._read_dpi_from_exif = lambda self: None  # type: ignore[method-assign]


def find_pictures(paths: Iterable[str], complain: Callable[[str, str], None]) -> Iterator[str]:
    """Each path that is no folder, and by name the pictures in and below each folder, other than hidden ones."""
    for path in paths:
        if not os.path.isdir(path):
            yield path
            continue
        seen = set[str]()  # a link may lead in a circle, or to a folder that was searched already
        walk = os.walk(path, onerror=lambda error: complain(error.filename, str(error.strerror)), followlinks=True)
        for folder, inner, names in walk:
            if os.path.realpath(folder) in seen:
                inner.clear()
                continue
            seen.add(os.path.realpath(folder))
            inner[:] = visible(inner)
            yield from (os.path.join(folder, name) for name in visible(names) if name.lower().endswith(SUFFIXES))


def visible(names: Iterable[str]) -> list[str]:
    return sorted(name for name in names if not name.startswith("."))


def read_ahead(read: Callable[[str], np.ndarray], paths: Iterable[str]) -> Iterator[Future[np.ndarray]]:
    """Decoders release the GIL, so the next pictures are read while the model runs."""
    waiting = collections.deque[Future[np.ndarray]]()
    with ThreadPoolExecutor(readers := min(usable_cores(), MOST_READERS)) as pool:
        for path in paths:
            waiting.append(pool.submit(read, path))
            if len(waiting) > readers:
                yield waiting.popleft()
        yield from waiting


def read_picture(path: str, least_side: int = LONGEST_SIDE) -> Image.Image:
    """Upright, and as 8-bit RGB. A large picture is reduced, as far as that leaves `least_side`."""
    if not os.path.isfile(path):  # opening a pipe could wait for ever
        raise FileError("it is not a regular file" if os.path.exists(path) else "it does not exist")
    warnings.filterwarnings("ignore", module=r"PIL\.")  # `catch_warnings` is not for threads
    Image.init()
    formats = [name for name in FORMATS if name in Image.OPEN]
    try:
        # Given a path, Pillow maps a rotated TIFF into memory with its sides swapped.
        with open(path, "rb") as file:
            picture = Image.open(file, formats=formats)
            with room_for(picture, least_side), contextlib.closing(picture):
                flat = flattened(picture, least_side)
                flat.getexif()[Tag.Orientation] = orientation(picture)
        ImageOps.exif_transpose(flat, in_place=True)
        return flat
    except UnidentifiedImageError:
        kinds = f"{', '.join(formats)}, with an intact header and a usual kind of pixel"
        raise InputError(f"it is not a picture that can be read: {kinds}") from None
    except Image.DecompressionBombError:
        raise InputError(f"it has more than the limit of {MOST_PIXELS // 10**6} megapixels; scale it down") from None
    except InputError:
        raise
    except Exception as error:  # a damaged file can raise nearly anything in a decoder
        cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
        raise InputError(f"it cannot be decoded: {cause}") from None


def room_for(picture: Image.Image, least_side: int) -> contextlib.AbstractContextManager[object]:
    """A small file can hold a huge picture. Such ones are refused, or take turns among the readers."""
    if max(picture.size) > LONGEST_SIDE:
        raise InputError(f"it has a side of more than the limit of {LONGEST_SIDE} pixels; scale it down")
    # A progressive JPEG keeps all its 16-bit coefficients, even when it is decoded at a reduced size.
    needed = 2 * len(picture.getbands()) * math.prod(picture.size) if "progressive" in picture.info else 0
    picture.draft(None, (least_side, least_side))
    pixel_bytes = 1 if picture.mode in ("1", "L", "P") else 4
    needed += pixel_bytes * math.prod(picture.size) * DECODER_COPIES.get(picture.format or "", 1)
    if needed > MOST_BYTES:
        raise InputError(f"decoding it would take {needed / 1e9:.1f} GB, and the limit is 1 GB; scale it down")
    return ONE_LARGE_PICTURE if needed > MOST_BYTES / 16 else contextlib.nullcontext()


def orientation(picture: Image.Image) -> int:
    """Pillow gives up on EXIF data at the first bad tag, so this looks for the one tag that matters."""
    if picture.format == "TIFF":  # turned as it was decoded
        return 1
    with contextlib.suppress(struct.error, TypeError):
        exif = picture.info.get("exif", b"").removeprefix(b"Exif\0\0")
        order = "<" if exif.startswith(b"II") else ">"
        (start,) = struct.unpack_from(order + "I", exif, 4)
        (count,) = struct.unpack_from(order + "H", exif, start)
        for entry in range(count):
            tag, kind, _, value = struct.unpack_from(order + "HHIH", exif, start + 2 + 12 * entry)
            if tag == Tag.Orientation and kind == TiffTags.SHORT:
                return value
    with contextlib.suppress(Exception):  # it may be in XMP, or in a PNG's text
        return int(picture.getexif()[Tag.Orientation])
    return 1


def flattened(picture: Image.Image, least_side: int) -> Image.Image:
    """As 8-bit RGB over white. Converting takes several copies, so it goes strip by strip."""
    if picture.mode == "F":
        raise InputError(NO_AGREED_WHITE)
    black, white = tiff_levels(picture) if isinstance(picture, TiffImageFile) else (0, 65535)
    if isinstance(picture, PngImageFile) and "transparency" in picture.info:
        scale_transparent_colour(picture)
    factor = max(1, min(math.isqrt(math.prod(picture.size) // KEPT_PIXELS), min(picture.size) // least_side))
    picture.load()
    flat = Image.new("RGB", (math.ceil(picture.width / factor), math.ceil(picture.height / factor)))
    for top in range(0, picture.height, factor * STRIP_ROWS):
        strip = picture.crop((0, top, picture.width, min(top + factor * STRIP_ROWS, picture.height)))
        flat.paste(on_white(in_8_bits(strip, black, white)).reduce(factor), (0, top // factor))
    return flat


def tiff_levels(picture: TiffImageFile) -> tuple[int, int]:
    """Black and white in deep grey. The kinds of TIFF that Pillow would misread are refused."""
    tags = picture.tag_v2
    bits = tags.get(Tag.BitsPerSample, (1,))[0]
    photometric = tags.get(Tag.PhotometricInterpretation)
    is_raw = picture.info["compression"] == "raw"
    if bits > 16 or set(tags.get(Tag.SampleFormat, ())) - {1}:
        raise InputError(NO_AGREED_WHITE)
    if photometric is None or not tags.keys() & {Tag.StripOffsets, Tag.TileOffsets}:
        raise InputError("its TIFF tags are damaged or incomplete")
    has_odd_planes = len(picture.getbands()) == 2 or (is_raw and (bits != 8 or photometric == WHITE_IS_ZERO))
    if tags.get(Tag.PlanarConfiguration) == 2 and has_odd_planes:
        raise InputError("its kind of pixel cannot be read from separate planes; save it interleaved, or as PNG")
    is_converted = photometric == YCBCR and picture.mode == "RGB" and picture.info["compression"] != "jpeg"
    if is_converted and (is_raw or tags.get(Tag.Orientation, 1) != 1):
        raise InputError("its YCbCr pixels cannot be read; save it as RGB")
    if picture.mode in ("P", "PA") and max(tags[Tag.ColorMap]) < 256:  # as old programs wrote it, in 8 bits
        picture.palette = ImagePalette.raw("RGB;L", bytes(tags[Tag.ColorMap]))
    return (2**bits - 1, 0) if photometric == WHITE_IS_ZERO else (0, 2**bits - 1)


def scale_transparent_colour(picture: PngImageFile) -> None:
    """Pillow brings these pixels to 8 bits, but not the colour that stands for transparent."""
    stored_as = picture.tile[0][3]
    if stored_as == "RGB;16B":
        raise InputError("a transparent colour cannot be matched in 16-bit RGB; save it with an alpha channel")
    if stored_as in ("L;2", "L;4"):
        picture.info["transparency"] *= 255 // (3 if stored_as == "L;2" else 15)


def in_8_bits(picture: Image.Image, black: int, white: int) -> Image.Image:
    """Pillow's own conversion of deep grey clips at 255, which leaves a white picture."""
    if not picture.mode.startswith("I"):
        return picture
    levels = np.asarray(picture, np.float32)
    levels = np.where(levels == picture.info.get("transparency", -1), white, levels)
    return Image.fromarray(np.rint((levels - black) * (255 / (white - black))).astype(np.uint8))


def on_white(picture: Image.Image) -> Image.Image:
    """The colour of a transparent pixel is arbitrary, so dropping the alpha channel would not do."""
    if picture.mode == "La":  # premultiplied, which converts to nothing else
        picture = picture.convert("LA")
    if picture.has_transparency_data:
        picture = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture.convert("RGBA"))
    return picture.convert("RGB")


def fitted(picture: Image.Image, size: tuple[int, int], crop: float | None) -> Image.Image:
    """With a `crop`, that share of the largest centred box in the proportions of `size`. Otherwise all, stretched."""
    if crop is None or picture.size == size:  # one that fits already was prepared by its owner
        return picture.resize(size, Image.Resampling.BILINEAR)
    return ImageOps.fit(picture, size, Image.Resampling.BILINEAR, bleed=(1 - crop) / 2)
