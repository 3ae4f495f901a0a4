"""Finds pictures, and reads each as a viewer would show it."""

import collections
import os
import warnings
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from minirt.core.errors import FileError, InputError
from minirt.runtime.threads import usable_cores

# Pillow knows more, but opens some of them by running other programs.
FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "AVIF")
# What counts as a picture in a folder. Pillow cannot read HEIC, but to say so is better than to pass over it.
SUFFIXES = tuple(".jpg .jpeg .jfif .png .bmp .gif .tif .tiff .webp .ppm .pgm .pbm .avif .heic .heif".split())  # noqa: SIM905
WHITE_IN_16_BITS = 65535
MOST_PIXELS = 256_000_000
MOST_READERS = 4

Image.MAX_IMAGE_PIXELS = MOST_PIXELS // 2  # Pillow warns above this, and refuses above twice as much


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


def read_picture(path: str, least_side: int | None = None) -> Image.Image:
    """Upright, and as 8-bit RGB. A JPEG is decoded at up to an eighth of its size, if that leaves `least_side`."""
    if not os.path.isfile(path):  # opening a pipe could wait for ever
        raise FileError("it is not a regular file" if os.path.exists(path) else "it does not exist")
    warnings.filterwarnings("ignore", module=r"PIL\.")  # `catch_warnings` is not for threads
    Image.init()
    formats = [name for name in FORMATS if name in Image.OPEN]
    try:
        with Image.open(path, formats=formats) as picture:
            if least_side:
                picture.draft(None, (least_side, least_side))
            ImageOps.exif_transpose(picture, in_place=True)
            return on_white(in_8_bits(picture))
    except UnidentifiedImageError:
        raise InputError(f"it is not a picture in any of these formats: {', '.join(formats)}") from None
    except Image.DecompressionBombError:
        raise InputError(f"it has more than the limit of {MOST_PIXELS // 10**6} megapixels; scale it down") from None
    except Exception as error:  # a damaged file can raise nearly anything in a decoder
        raise InputError(getattr(error, "strerror", None) or str(error) or type(error).__name__) from None


def in_8_bits(picture: Image.Image) -> Image.Image:
    """Pillow's own conversion of deep grey clips at 255, which leaves a white picture."""
    if not picture.mode.startswith(("I", "F")):
        return picture
    levels = np.asarray(picture)
    is_32_bits = picture.mode == "F" or (picture.mode, picture.format) == ("I", "TIFF")
    if is_32_bits or levels.min() < 0 or levels.max() > WHITE_IN_16_BITS:
        raise InputError("float and 32-bit pixels have no agreed white; save the picture with 8 or 16 bits")
    levels = np.where(levels == picture.info.get("transparency", -1), WHITE_IN_16_BITS, levels)
    return Image.fromarray(np.rint(levels * (255 / WHITE_IN_16_BITS)).astype(np.uint8))


def on_white(picture: Image.Image) -> Image.Image:
    """The colour of a transparent pixel is arbitrary, so dropping the alpha channel would not do."""
    if picture.has_transparency_data:
        picture = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture.convert("RGBA"))
    return picture.convert("RGB")


def fitted(picture: Image.Image, size: tuple[int, int], crop: float | None) -> Image.Image:
    """With a `crop`, that share of the largest centred box in the proportions of `size`. Otherwise all, stretched."""
    if crop is None or picture.size == size:  # one that fits already was prepared by its owner
        return picture.resize(size, Image.Resampling.BILINEAR)
    return ImageOps.fit(picture, size, Image.Resampling.BILINEAR, bleed=(1 - crop) / 2)
