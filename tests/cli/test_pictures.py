import os
import struct
import subprocess
import sys
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, features
from PIL.ExifTags import Base as Tag

import minirt
from minirt.cli.pictures import find_pictures, fitted, read_picture
from tests.systems import needs_posix

COLOUR = np.uint8([[[255, 0, 0], [0, 128, 0], [0, 0, 255]], [[0, 0, 0], [51, 51, 51], [255, 255, 255]]])
GREY = np.uint8([[0, 1, 100], [128, 254, 255]])
# How a file of each orientation stores an upright picture.
STORED = {
    1: lambda rows: rows,
    2: np.fliplr,
    3: lambda rows: rows[::-1, ::-1],
    4: np.flipud,
    5: np.transpose,
    6: lambda rows: rows.T[::-1],
    7: lambda rows: rows.T[::-1, ::-1],
    8: lambda rows: rows.T[:, ::-1],
}
BLOCKS = GREY.repeat(16, axis=0).repeat(16, axis=1)  # which lossy formats keep
BYTE = 1
TEXT = 2
SHORT = 3
RATIONAL = 5


def directory(entries):
    """TIFF's and EXIF's table of tags, from a type, a count and four bytes for each."""
    rows = [struct.pack("<HHI4s", tag, *entries[tag]) for tag in sorted(entries)]
    return struct.pack("<H", len(rows)) + b"".join(rows) + bytes(4)


def tiff(pixels, **changes):
    """One row of four grey pixels, but for the changes. A tag of None is left out."""
    numbers = {"ImageWidth": 4, "ImageLength": 1, "BitsPerSample": 8, "PhotometricInterpretation": 1}
    numbers |= {"StripOffsets": 8, "StripByteCounts": len(pixels)} | changes
    data = pixels
    entries = {}
    for name, value in numbers.items():
        if value is not None:
            shorts = np.array(value, "<u2", ndmin=1)
            field = shorts.tobytes() if shorts.size <= 2 else struct.pack("<I", 8 + len(data))
            entries[Tag[name]] = (SHORT, shorts.size, field)
            data += shorts.tobytes()
    return b"II*\0" + struct.pack("<I", 8 + len(data)) + data + directory(entries)


def png(row, bits, colour_type, size=(4, 1), **chunks):
    header = struct.pack(">IIBBBBB", *size, bits, colour_type, 0, 0, 0)
    chunks = {"IHDR": header, **chunks, "IDAT": zlib.compress((b"\0" + row) * size[1], 1), "IEND": b""}
    bodies = [name.encode() + data for name, data in chunks.items()]
    framed = [struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body)) for body in bodies]
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


@pytest.fixture
def read(tmp_path):
    def read(data):
        (tmp_path / "picture").write_bytes(data)
        return np.asarray(read_picture(str(tmp_path / "picture")))

    return read


@pytest.fixture
def reread(tmp_path):
    def reread(picture, name, **options):
        picture.save(tmp_path / name, **options)
        return np.asarray(read_picture(str(tmp_path / name)))

    return reread


@pytest.mark.parametrize("mode, name", [("RGB", "a.bmp"), ("RGBA", "a.png"), ("CMYK", "a.tiff"), ("P", "a.gif")])
def test_colour(reread, mode, name):
    picture = Image.fromarray(COLOUR).convert(mode, palette=Image.Palette.ADAPTIVE)
    np.testing.assert_array_equal(reread(picture, name), COLOUR)


def test_a_cmyk_jpeg_is_not_inverted(reread):
    picture = Image.new("RGB", (8, 8), (200, 100, 0)).convert("CMYK")
    np.testing.assert_allclose(reread(picture, "a.jpg", quality=100)[0, 0], [200, 100, 0], atol=2)


@pytest.mark.parametrize("dtype, name", [("u1", "a.png"), ("<u2", "a.png"), (">u2", "a.tiff"), ("<i4", "a.pgm")])
def test_grey_of_any_depth(reread, dtype, name):
    levels = GREY if dtype == "u1" else (GREY.astype(int) * 257).astype(dtype)
    np.testing.assert_array_equal(reread(Image.fromarray(levels), name), np.dstack([GREY] * 3))


def test_transparent_pixels_are_white(reread):
    for picture in (Image.new("RGBA", (1, 1), (9, 9, 9, 0)), Image.new("LA", (1, 1))):
        assert reread(picture, "a.png").tolist() == [[[255] * 3]]
    assert reread(Image.new("P", (1, 1)), "a.png", transparency=0).tolist() == [[[255] * 3]]


@pytest.mark.parametrize("orientation", STORED)
@pytest.mark.parametrize(
    "name, mode, options",
    [
        *(("a.tiff", mode, {}) for mode in ("L", "P", "RGB", "RGBA", "CMYK")),
        ("a.tiff", "L", {"compression": "tiff_lzw"}),
        ("a.png", "LA", {}),
        *((name, "RGB", {"quality": 100}) for name in ("a.jpg", "a.webp", "a.avif")),
    ],
)
def test_every_orientation(reread, orientation, name, mode, options):
    if name == "a.avif" and "avif" not in features.get_supported():
        pytest.skip("this Pillow has no AVIF")
    exif = Image.Exif()
    exif[Tag.Orientation] = orientation
    picture = Image.fromarray(STORED[orientation](BLOCKS)).convert(mode)
    np.testing.assert_allclose(reread(picture, name, exif=exif, **options)[..., 0], BLOCKS, atol=3)


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.webp"])
@pytest.mark.parametrize(
    "tag, entry",
    [
        (Tag.XResolution, (TEXT, 4, b"300")),
        (Tag.XResolution, (BYTE, 1, b"H")),
        (Tag.ExifOffset, (TEXT, 2, b"x")),
        (Tag.Make, (RATIONAL, 9, b"\xff\xff")),  # beyond the end, and before the orientation
    ],
)
def test_a_bad_exif_tag_costs_neither_the_picture_nor_its_orientation(reread, name, tag, entry):
    entries = {Tag.Orientation: (SHORT, 1, b"\x08"), Tag.ResolutionUnit: (SHORT, 1, b"\x02"), tag: entry}
    exif = b"Exif\0\0II*\0\x08\0\0\0" + directory(entries)
    upright = reread(Image.fromarray(STORED[8](BLOCKS)), name, exif=exif, quality=100)
    np.testing.assert_allclose(upright[..., 0], BLOCKS, atol=3)


def test_exif_data_that_is_rubbish_is_passed_over(reread):
    np.testing.assert_array_equal(reread(Image.fromarray(COLOUR), "a.png", exif=b"no tags in here"), COLOUR)


LEVELS = {
    "12 bits": tiff(bytes.fromhex("000555aaafff"), BitsPerSample=12),
    "16 bits, white is zero": tiff(bytes.fromhex("ffffaaaa55550000"), BitsPerSample=16, PhotometricInterpretation=0),
    "8 bits, white is zero": tiff(bytes.fromhex("ffaa5500"), PhotometricInterpretation=0),
    "4 bits, white is zero": tiff(bytes.fromhex("fa50"), BitsPerSample=4, PhotometricInterpretation=0),
    "8-bit palette": tiff(b"\x1b", BitsPerSample=2, PhotometricInterpretation=3, ColorMap=[0, 85, 170, 255] * 3),
    "10-bit PGM": b"P5 4 1 1023\n" + struct.pack(">4H", 0, 341, 682, 1023),
}


@pytest.mark.parametrize("kind", LEVELS)
def test_levels(read, kind):
    assert read(LEVELS[kind])[0, :, 0].tolist() == [0, 85, 170, 255]


SECOND_IS_CLEAR = {
    "2-bit grey": png(b"\x1b", 2, 0, tRNS=b"\0\x01"),
    "4-bit grey": png(b"\x05\xaf", 4, 0, tRNS=b"\0\x05"),
    "8-bit grey": png(b"\x00\x55\xaa\xff", 8, 0, tRNS=b"\0\x55"),
    "16-bit grey": png(bytes.fromhex("00000001aaaaffff"), 16, 0, tRNS=b"\0\x01"),
    "RGB": png(bytes.fromhex("000000 000001 aaaaaa ffffff"), 8, 2, tRNS=bytes.fromhex("000000000001")),
    "palette with alphas": png(b"\x1b", 2, 3, PLTE=bytes(12), tRNS=bytes([255, 0, 85, 0])),
}


@pytest.mark.parametrize("kind", SECOND_IS_CLEAR)
def test_a_transparent_colour(read, kind):
    assert read(SECOND_IS_CLEAR[kind])[0, :, 0].tolist() == [0, 255, 170, 255]


PLANES = {"PlanarConfiguration": 2, "PhotometricInterpretation": 2, "SamplesPerPixel": 3, "StripOffsets": [8, 16, 24]}
MISREAD = {
    "signed 8 bits": (tiff(bytes(4), SampleFormat=2), "no agreed white"),
    "signed 16 bits": (tiff(bytes(8), BitsPerSample=16, SampleFormat=2), "no agreed white"),
    "float PFM": (b"Pf 1 1 -1.0\n" + bytes(4), "no agreed white"),
    "64 bits": (tiff(bytes(32), BitsPerSample=64, SampleFormat=3), "usual kind of pixel"),
    "no photometric": (tiff(bytes(4), PhotometricInterpretation=None), "tags are damaged or incomplete"),
    "16-bit planes": (tiff(bytes(24), BitsPerSample=16, **PLANES), "separate planes"),
    "negative plane": (tiff(bytes(4), PlanarConfiguration=2, PhotometricInterpretation=0), "separate planes"),
    "turned YCbCr": (
        tiff(zlib.compress(bytes(12)), Compression=8, PhotometricInterpretation=6, SamplesPerPixel=3, Orientation=3),
        "YCbCr",
    ),
    "16-bit RGB with a key": (png(bytes(24), 16, 2, tRNS=bytes(6)), "transparent colour"),
    "a thread": (png(b"\0", 1, 0, size=(1, 70_000)), "limit of 65535 pixels"),
    "two copies": (tiff(b"", ImageWidth=15_000, ImageLength=15_000, BitsPerSample=16), "would take 1.8 GB"),
}


@pytest.mark.parametrize("kind", MISREAD)
def test_what_would_be_misread_or_too_large_is_refused(read, kind):
    data, cause = MISREAD[kind]
    with pytest.raises(minirt.MinirtError, match=cause):
        read(data)


def test_a_large_picture_is_reduced_without_seams(tmp_path):
    picture = Image.effect_noise((3001, 2999), 60)
    picture.save(tmp_path / "a.bmp")
    np.testing.assert_array_equal(read_picture(str(tmp_path / "a.bmp"), 256), picture.reduce(2).convert("RGB"))


@pytest.mark.skipif(not Path("/proc/self/status").exists(), reason="needs Linux's record of the peak memory")
def test_large_transparent_pictures_take_the_memory_of_one_as_it_is_stored(tmp_path):
    side = 9000
    (tmp_path / "a.png").write_bytes(png(bytes(side // 8), 1, 3, size=(side, side), PLTE=bytes(6), tRNS=b"\x80"))
    script = """
import re, sys
from minirt.cli.pictures import read_ahead, read_picture
def peak():
    return 1024 * int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
before = peak()
pixels = list(read_ahead(lambda path: read_picture(path, 256).getpixel((0, 0)), [sys.argv[1]] * 2))
assert [pixel.result() for pixel in pixels] == [(127, 127, 127)] * 2
print(peak() - before)
"""
    command = [sys.executable, "-c", script, tmp_path / "a.png"]
    assert int(subprocess.check_output(command, cwd=Path(minirt.__file__).parent.parent)) < 1.8 * side**2


def test_what_cannot_be_read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 5000)
    Image.effect_noise((64, 64), 50).save("cut.png")
    os.truncate("cut.png", 1000)
    Image.new("F", (1, 1)).save("float.tiff")
    Image.new("1", (200, 200)).save("huge.png")
    Image.new("L", (1, 1)).save("program.png", "EPS")
    getattr(os, "mkfifo", os.mkdir)("pipe.png")
    causes = {"cut.png": "truncated", "float.tiff": "no agreed white", "huge.png": "limit of 256 megapixels"}
    causes |= {"program.png": "not a picture", "pipe.png": "not a regular file", "absent.png": "does not exist"}
    for name, cause in causes.items():
        with pytest.raises(minirt.MinirtError, match=cause):
            read_picture(name)


def test_folders_are_searched_in_order(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("b.JPG", "a.png", "notes.txt", "._a.png", "inner/c.webp", ".cache/d.png"):
        (tmp_path / "photos" / name).parent.mkdir(exist_ok=True)
        (tmp_path / "photos" / name).touch()
    os.symlink("..", "photos/inner/loop")
    found = find_pictures(["named", "photos"], pytest.fail)
    assert [name.replace(os.sep, "/") for name in found] == [
        "named",
        "photos/a.png",
        "photos/b.JPG",
        "photos/inner/c.webp",
    ]


@needs_posix
def test_a_linked_folder_is_searched(tmp_path):
    (tmp_path / "photos").mkdir(), (tmp_path / "elsewhere").mkdir(), (tmp_path / "elsewhere" / "a.png").touch()
    os.symlink("../elsewhere", tmp_path / "photos" / "linked")
    assert list(find_pictures([str(tmp_path / "photos")], pytest.fail)) == [str(tmp_path / "photos/linked/a.png")]


def test_a_jpeg_is_decoded_no_larger_than_needed(tmp_path):
    Image.new("RGB", (1920, 1080), "red").save(tmp_path / "a.jpg")
    assert [read_picture(str(tmp_path / "a.jpg"), side).size for side in (256, 600)] == [(480, 270), (1920, 1080)]


def test_a_crop_keeps_the_centre_and_the_proportions():
    picture = Image.new("L", (300, 100))
    picture.paste(255, (110, 10, 190, 90))
    assert np.asarray(fitted(picture, (40, 40), 0.75)).min() == 255
    assert np.asarray(fitted(picture, (40, 40), None)).mean() == pytest.approx(255 * 80 * 80 / 30_000, abs=1)
    np.testing.assert_array_equal(fitted(picture, picture.size, 0.75), picture)


def test_deep_grey_keeps_its_transparency_and_32_bits_are_refused(reread):
    assert reread(Image.fromarray(np.zeros((1, 1), "<u2")), "a.png", transparency=0).tolist() == [[[255] * 3]]
    with pytest.raises(minirt.MinirtError, match="no agreed white"):
        reread(Image.fromarray(np.full((1, 1), 255, "<i4")), "a.tiff")
