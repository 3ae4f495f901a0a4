import csv
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from onnx import helper
from PIL import Image

import minirt
from minirt.cli import digits
from tests import tflite_models as lite
from tests.onnx_models import Net, ints
from tests.systems import needs_posix

ORANGE = np.array([255, 102, 51])
PIXELS = {
    "imagenet": (ORANGE / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225],
    "inception": ORANGE / 127.5 - 1,
    "caffe": ORANGE[::-1] - np.array([103.939, 116.779, 123.68]),
    "unit": ORANGE / 255,
    "raw": ORANGE,
}
UNIT = {"input_mean": "0", "input_std": "255"}


def rows(path="out.csv"):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def scores():
    return [float(row["score"]) for row in sorted(rows(), key=lambda row: int(row["class_index"]))]


def softmax(x):
    return np.exp(x - x.max()) / np.exp(x - x.max()).sum()


def write_colour_model(dims=(1, 3, 4, 6), axes=(2, 3), gain=1.0, dtype=np.float32, metadata=UNIT):
    """The logit of each class is the mean of a channel, times `gain`, plus 2."""
    net = Net()
    x = net.op("Cast", net.feed(np.zeros((), dtype), dims), to=1)
    means = net.op("ReduceMean", x, ints(*axes), keepdims=0)
    model = net.model(net.op("Add", net.op("Mul", means, np.float32(gain)), np.float32(2)))
    helper.set_model_props(model, metadata)
    Path("model.onnx").write_bytes(model.SerializeToString())


def write_quantized_model(dtype, scale, zero_point):
    x = lite.fed(np.zeros((1, 1, 1, 3), dtype), scale, zero_point)
    Path("model.onnx").write_bytes(lite.build(lite.operator("RESHAPE", x, [1, 3])))


@pytest.fixture
def classify(cli):
    write_colour_model()
    Image.new("RGB", (20, 10), tuple(ORANGE.tolist())).save("orange.png")
    return lambda *arguments: cli("classify", "model.onnx", *arguments)


def test_the_demos_model_reads_a_folder_of_digits(cli):
    images = np.uint8(255 * digits.held_out_samples()[0][:20])
    expected = minirt.load(digits.MODEL)(images / 255)
    Path("photos").mkdir()
    for index in range(20):
        Image.fromarray(images[index, 0]).save(f"photos/{index:02}.png")
    Path("labels.txt").write_text("\n".join(f"digit {n}" for n in range(10)))
    outcome = cli("classify", digits.MODEL, "photos", "--labels", "labels.txt", "--top", 1, "--csv", "out.csv")
    assert (outcome.status, outcome.err) == (0, "")
    assert list(rows()[0]) == ["path", "rank", "class_index", "label", "score"]
    assert [row["label"] for row in rows()] == [f"digit {n}" for n in expected.argmax(axis=1)]
    np.testing.assert_allclose([float(row["score"]) for row in rows()], expected.max(axis=1), rtol=1e-4)


@pytest.mark.parametrize("preset", PIXELS)
def test_presets(classify, preset):
    write_colour_model(gain=0.02)
    assert f"Preprocessing: {preset} " in classify("orange.png", "--preset", preset, "--csv", "out.csv").out
    np.testing.assert_allclose(scores(), softmax(0.02 * PIXELS[preset]), rtol=1e-4)


@pytest.mark.parametrize(
    "dims, axes, dtype, preset",
    [
        (("n", 3, "h", "w"), (2, 3), np.float32, "unit"),
        ((2, 4, 6, 3), (1, 2), np.float64, "unit"),
        ((1, 4, 6, 3), (1, 2), np.uint8, "raw"),
        ((1, 3, 4, 6), (2, 3), np.int8, "raw"),
    ],
)
def test_the_input_decides_the_layout_and_integers_are_raw(classify, dims, axes, dtype, preset):
    write_colour_model(dims, axes, 0.02, dtype)
    assert classify("orange.png", "--csv", "out.csv").status == 0
    np.testing.assert_allclose(scores(), softmax(0.02 * PIXELS[preset]), rtol=1e-4)


@pytest.mark.parametrize(
    "dims, axes, dtype",
    [((1, 3, 4, 6), (2, 3), np.float32), ((1, 4, 6, 3), (1, 2), np.float16), ((1, 1, 4, 6), (1, 2), np.float32)],
)
def test_a_float_model_that_does_not_say_its_scaling_is_not_run(classify, dims, axes, dtype):
    write_colour_model(dims, axes, dtype=dtype, metadata={})
    outcome = classify("orange.png")
    assert (outcome.status, outcome.out) == (1, "")
    assert all(flag in outcome.err for flag in ("--preset", "--mean", "--std"))


@pytest.mark.parametrize(
    "flags, preset",
    [
        ("--mean 123.675,116.28,103.53 --std 58.395,57.12,57.375", "imagenet"),
        ("--mean 123.675 116.28 103.53 --std 58.395, 57.12, 57.375", "imagenet"),
        ("--mean '123.675 116.28 103.53' --std '[58.395, 57.12, 57.375]'", "imagenet"),
        ("--mean=127.5 --std 127.5 127.5 127.5", "inception"),
        ("--mean 0 --std 1", "raw"),
    ],
)
def test_mean_and_std_as_people_type_them_beat_the_metadata(classify, flags, preset):
    write_colour_model(gain=0.02)
    assert classify("orange.png", *shlex.split(flags), "--csv", "out.csv").status == 0
    np.testing.assert_allclose(scores(), softmax(0.02 * PIXELS[preset]), rtol=1e-4)


def test_an_int8_input_takes_centred_pixels_as_they_are(classify):
    write_colour_model(gain=0.02, dtype=np.int8)
    assert classify("orange.png", "--mean", 128, "--std", 1, "--csv", "out.csv").status == 0
    np.testing.assert_allclose(scores(), softmax(0.02 * (ORANGE - 128)), rtol=1e-4)


@pytest.mark.parametrize(
    "flags, message",
    [
        ("--mean 0", "give both --mean and --std"),
        ("--std 255", "give both --mean and --std"),
        ("--preset unit --std 255", "not both"),
        ("--mean 127,5 --std 255", "--mean must be 1 or 3 finite numbers, got '127,5'"),
        ("--mean '' --std 255", "--mean must be 1 or 3 finite numbers"),
        ("--mean nan --std 255", "--mean must be 1 or 3 finite numbers"),
        ("--mean 0 --std inf", "--std must be 1 or 3 finite numbers"),
        ("--mean 0 --std 255 other.png", "got '255 other.png'"),
        ("--mean 0 --std 58,0,58", "above 0, got 58,0,58"),
        ("--mean 0 --std -2", "above 0, got -2"),
        ("--mean 0.5 --std 0.2", "give --mean 127.5 --std 51"),
        ("--mean 0.5 --std 1", "give --mean 127.5 --std 255"),
        ("--mean 0.485 --std 58", "must be for pixels from 0 to 255"),
        ("--mean 104 --std 0.017", "must be for pixels from 0 to 255"),
        ("--mean -128 --std 128", "must be for pixels from 0 to 255"),
    ],
)
def test_a_bad_mean_or_std(classify, flags, message):
    outcome = classify("orange.png", *shlex.split(flags))
    assert outcome.status == 1
    assert message in outcome.err


@pytest.mark.parametrize(
    "metadata, preset",
    [
        ({"mean": "(0.485, 0.456, 0.406)", "std": "[0.229, 0.224, 0.225]"}, "imagenet"),
        ({"mean": "127.5", "std": "127.5"}, "inception"),
        ({"input_mean": "0.0", "input_std": "1.0"}, "raw"),
    ],
)
def test_metadata_on_either_scale(classify, metadata, preset):
    write_colour_model(gain=0.02, metadata=metadata)
    assert classify("orange.png", "--csv", "out.csv").status == 0
    np.testing.assert_allclose(scores(), softmax(0.02 * PIXELS[preset]), rtol=1e-4)


@pytest.mark.parametrize(
    "metadata, message",
    [
        ({"mean": "0", "std": "1"}, "up to 1 or up to 255"),
        ({"mean": "127", "std": "0.5"}, "for pixels from 0 to 255"),
        ({"mean": "0.5", "std": "58"}, "for pixels from 0 to 255"),
        ({"mean": "imagenet", "std": "58"}, "'mean' must be"),
        ({"input_mean": "127"}, "'input_std' must be"),
    ],
)
def test_unclear_metadata_needs_a_flag(classify, metadata, message):
    write_colour_model(metadata=metadata)
    outcome = classify("orange.png")
    assert outcome.status == 1
    assert message in outcome.err
    assert classify("orange.png", "--preset", "unit").status == 0


def test_a_free_size_is_said_to_be_assumed_unless_given(classify):
    write_colour_model(("n", 3, "h", "w"))
    assert "Input: 224x224 (assumed" in classify("orange.png").out
    assert "Input: 192x48 colour" in classify("orange.png", "--shape", "1x3x48x192").out


@pytest.mark.parametrize(
    "dtype, scale, zero_point, preset",
    [("uint8", 1 / 128, 128, "inception"), ("int8", 1 / 255, -128, "unit"), ("int8", 0.0187, -14, "imagenet")],
)
def test_a_quantized_input_tells_its_preset(classify, dtype, scale, zero_point, preset):
    write_quantized_model(dtype, scale, zero_point)
    assert f"Preprocessing: {preset} " in classify("orange.png", "--csv", "out.csv").out
    np.testing.assert_allclose(scores(), PIXELS[preset] if preset == "unit" else softmax(PIXELS[preset]), atol=scale)


@pytest.mark.parametrize(
    "quantization, flags, message",
    [
        (("uint8", 0.0125, 131), [], "range of -1.64 to 1.55 does not tell"),
        (("int8", 1 / 127, 0), [], "range of -1.01 to 1 does not tell"),
        (("uint8", 1 / 128, 128), ["--preset", "raw"], "only 2 of the 256 levels"),
        (("int8", 1.0, -128), ["--preset", "unit"], "only 2 of the 256 levels"),
    ],
)
def test_a_quantized_input_that_fits_no_preset_or_not_the_one_given(classify, quantization, flags, message):
    write_quantized_model(*quantization)
    outcome = classify("orange.png", *flags)
    assert outcome.status == 1
    assert message in outcome.err


def test_indices_are_not_taken_for_scores(classify):
    net = Net()
    x = net.op("ReduceMean", net.feed(np.zeros((), np.float32), (1, 3, 4, 6)), ints(3), keepdims=0)
    Path("model.onnx").write_bytes(net.serialize(net.op("ArgMax", x, axis=1, keepdims=0)))
    assert "could be indices or scores" in classify("orange.png", "--preset", "unit").err


def test_the_best_classes_are_printed_first_as_plain_text(classify):
    Path("labels.txt").write_text("[red]\x1b[2J\ngreen\nblue")
    lines = classify("orange.png", "--labels", "labels.txt", "--top", 2).out.splitlines()
    assert [line.split()[-1] for line in lines[-3:]] == ["orange.png", "[red]\\x1b[2J", "green"]


def test_an_unreadable_picture_is_reported_and_the_rest_go_on(classify):
    Path("broken.jpg").write_text("not a picture")
    outcome = classify("broken.jpg", "orange.png", "absent.png", "--top", 1, "--csv", "out.csv")
    assert outcome.status == 1
    assert [line.split()[2] for line in outcome.err.splitlines()[:2]] == ["broken.jpg:", "absent.png:"]
    assert [row["path"] for row in rows()] == ["orange.png"]


def test_scores_that_only_seemed_to_be_probabilities_are_not_shown_as_such(classify):
    net = Net()
    means = net.op("ReduceMean", net.feed(np.zeros((), np.float32), (1, 3, 8, 8)), ints(2, 3), keepdims=0)
    tint = net.op("Sub", means, net.op("ReduceMean", means))  # about 0 for noise, black and white
    Path("model.onnx").write_bytes(net.serialize(net.op("Abs", net.op("Mul", tint, np.float32(0.02)))))
    outcome = classify("orange.png", "--preset", "raw")
    assert outcome.status == 1
    assert "orange.png: the model's scores seemed to be probabilities" in outcome.err


@needs_posix
def test_cells_stay_text_in_a_spreadsheet(classify):
    names = ["=1+1.png", "@a.png", os.fsdecode(b"\xff.png"), 'a,"b"\n.png']
    for name in names:
        os.link("orange.png", name)
    Path("labels.txt").write_text("+cmd\n-2\nblue")
    assert classify(*names, "--labels", "labels.txt", "--csv", "out.csv").status == 0
    assert [row["path"] for row in rows()[::3]] == ["'=1+1.png", "'@a.png", "\\udcff.png", names[3]]
    assert [row["label"] for row in rows()[:3]] == ["'+cmd", "'-2", "blue"]


def test_a_terminal_gets_a_progress_bar(classify, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    outcome = classify("orange.png")
    assert "Classifying" in outcome.err
    assert "orange.png" in outcome.out


@pytest.mark.parametrize(
    "model, arguments, message",
    [
        ({}, ["--top", 0], "--top must be at least 1, got 0"),
        ({}, ["--labels", "absent.txt"], "absent.txt does not exist"),
        ({}, ["--labels", "two.csv"], "2 labels, but the model has 3 classes"),
        ({}, ["--labels", "out.csv"], "would overwrite out.csv"),
        ({}, ["--csv", "orange.png"], "would overwrite orange.png"),
        ({}, ["--csv", "other.png"], "must end in .csv"),
        ({}, ["--csv", "absent/out.csv"], "cannot write the output file"),
        ({"dims": (1, 4, 5, 5)}, [], "is no batch of pictures"),
        ({"dims": ("h", "w", 3), "axes": (1,)}, [], "is no batch of pictures"),
        ({"dims": (1, 1, 4, 5), "axes": (1, 2)}, ["--preset", "caffe"], "takes grey ones"),
        ({"dims": (1, 1, 4, 5), "axes": (1, 2)}, ["--mean", "1,2,3", "--std", 9], "--mean must be one finite number"),
        ({"axes": (3,)}, [], "one output with a score for each class"),
        ({"gain": np.nan}, [], "NaN"),
    ],
)
def test_a_failure_leaves_an_older_file_as_it_was(classify, model, arguments, message):
    write_colour_model(**model)
    Path("two.csv").write_text("a\nb")
    Path("out.csv").write_text("a\nb\nc")
    outcome = classify("orange.png", "--csv", "out.csv", *arguments)
    assert outcome.status == 1
    assert message in outcome.err
    assert Path("out.csv").read_text() == "a\nb\nc"


def test_a_folder_with_no_pictures(classify):
    Path("photos").mkdir()
    assert "there are no pictures in photos" in classify("photos").err


def test_names_in_any_script_reach_the_table_and_a_narrow_console(classify, tmp_path):
    os.mkdir("фото")
    os.link("orange.png", "фото/猫é.png")
    assert classify("фото", "--csv", "фото/表.csv", "--top", 1).status == 0
    assert "猫é.png" in Path("фото/表.csv").read_text(encoding="utf-8")
    shutil.copy(digits.MODEL, "фото/模型.onnx")
    command = [sys.executable, "-m", "minirt", "classify", "фото/模型.onnx", "фото"]
    process = subprocess.run(command, capture_output=True, env=os.environ | {"PYTHONIOENCODING": "cp1252"}, check=True)
    assert "\\u732bé.png" in process.stdout.decode("cp1252")
