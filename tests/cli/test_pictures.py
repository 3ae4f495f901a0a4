import os

import numpy as np
import pytest
from PIL import Image

import minirt
from minirt.cli.pictures import find_pictures, fitted, read_picture

COLOUR = np.uint8([[[255, 0, 0], [0, 128, 0], [0, 0, 255]], [[0, 0, 0], [51, 51, 51], [255, 255, 255]]])
GREY = np.uint8([[0, 1, 100], [128, 254, 255]])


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


@pytest.mark.parametrize("name", ["a.png", "a.tiff"])
@pytest.mark.parametrize("orientation, turns", [(1, 0), (3, 2), (6, -1), (8, 1)])
def test_exif_rotation(reread, name, orientation, turns):
    exif = Image.Exif()
    exif[0x0112] = orientation
    np.testing.assert_array_equal(reread(Image.fromarray(COLOUR), name, exif=exif), np.rot90(COLOUR, turns))


def test_what_cannot_be_read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 5000)
    Image.effect_noise((64, 64), 50).save("cut.png")
    os.truncate("cut.png", 1000)
    Image.new("F", (1, 1)).save("float.tiff")
    Image.new("1", (200, 200)).save("huge.png")
    Image.new("L", (1, 1)).save("program.png", "EPS")
    os.mkfifo("pipe.png")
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
    assert list(found) == ["named", "photos/a.png", "photos/b.JPG", "photos/inner/c.webp"]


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
