"""`minirt quantize`, `minirt.quantize` and `minirt compare` over samples, on small nets with planted difficulties."""

import json
import tracemalloc

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from PIL import Image

import minirt
from minirt.quantize.rounding import rounded_weights
from tests.formats.tflite.test_control_flow import with_signatures
from tests.onnx_models import run_onnxruntime

SAMPLES = np.random.default_rng(1).standard_normal((32, 3, 12, 12), np.float32)
HEAD = "pooled = GlobalAveragePool(last) flat = Flatten(pooled) y = Gemm<transB=1>(flat, head)"
PADDED = "pads=[1,1,1,1]"
BODIES = {
    "uneven channels": f"a = Conv<{PADDED}>(x, loud) b = Relu(a) last = Conv(b, quiet) {HEAD}",
    "squeeze and excite": f"""a = Conv<{PADDED}>(x, stem) b = HardSwish(a) c = Conv<{PADDED}, group=16>(b, depthwise)
        s = Sigmoid(c) d = Mul(c, s) e = GlobalAveragePool(d) f = Conv(e, mix) g = HardSigmoid(f) h = Mul(d, g)
        i = Conv(h, mix) last = Add(i, b) {HEAD}""",
    "segmenter": f"""a = Conv<{PADDED}>(x, stem) n = BatchNormalization(a, vector, vector, vector, vector) b = Relu(n)
        c = MaxPool<kernel_shape=[2,2], strides=[2,2]>(b) d = ConvTranspose<strides=[2,2]>(c, up)
        e = Concat<axis=1>(b, d) y = Conv(e, joined)""",
    "detector": f"""a = Conv<{PADDED}>(x, stem) b = Relu(a) c = Conv(b, mix) scores = Flatten(c)
        best, y = TopK(scores, five)""",
    "cancelling": f"""a = Conv<{PADDED}>(x, twins) b = Conv(a, difference) c = Relu(b) d = Conv<{PADDED}>(c, wide)
        e = Relu(d) y = Conv(e, wide)""",
}


def save(path, body, opset=17):
    random = np.random.default_rng(0)
    stem, other = random.standard_normal((2, 16, 3, 3, 3)) / 5
    mix = random.standard_normal((16, 16, 1, 1)) / 4
    spread = np.geomspace(0.01, 100, 16).reshape(16, 1, 1, 1)
    weights = {
        "stem": stem,
        "mix": mix,
        "loud": stem * spread,
        "quiet": mix / spread.reshape(1, 16, 1, 1),
        "depthwise": stem[:, :1] * 2,
        "vector": random.uniform(0.5, 1, 16),
        "up": random.standard_normal((16, 16, 2, 2)) / 4,
        "joined": random.standard_normal((2, 32, 1, 1)),
        "head": random.standard_normal((10, 16)),
        "wide": random.standard_normal((16, 16, 3, 3)) / 12,
        "twins": np.concatenate([stem[:8], stem[:8] + other[:8] / 300]),
        "difference": np.tile(np.hstack([np.eye(8), -np.eye(8)]), (2, 1))[..., None, None] * 300,
    }
    model = onnx.parser.parse_model(
        f"""<ir_version: 8, opset_import: ["": {opset}], metadata_props: ["labels": "a,b"]>
        net (float[batch,3,height,width] x) => (float y) <int64[1] five = {{5}}> {{ {BODIES[body]} }}"""
    )
    model.graph.output[0].CopyFrom(helper.make_tensor_value_info("y", 7 if body == "detector" else 1, None))
    used = {name for node in model.graph.node for name in node.input}
    model.graph.initializer.extend(
        numpy_helper.from_array(np.float32(weights[x]), x) for x in sorted(used & {*weights})
    )
    onnx.save(onnx.shape_inference.infer_shapes(model), path)
    return path


@pytest.fixture
def files(tmp_path):
    np.save(tmp_path / "samples.npy", SAMPLES)
    return save(tmp_path / "float.onnx", "uneven channels"), tmp_path / "samples.npy", tmp_path / "int8.onnx"


def error_of(got, wanted):
    return np.sqrt(np.mean((got - wanted) ** 2)) / wanted.std()


@pytest.mark.parametrize("body", ["uneven channels", "squeeze and excite", "segmenter"])
def test_the_answer_is_kept_with_every_layer_in_int8_here_and_in_onnxruntime(tmp_path, body):
    source, result = save(tmp_path / "float.onnx", body), tmp_path / "int8.onnx"
    assert minirt.quantize(source, SAMPLES, result).to_dict()["floats"] == []
    onnx.checker.check_model(result, full_check=True)
    original, quantized = minirt.load(source), minirt.load(result)
    assert (quantized.inputs, quantized.metadata) == (original.inputs, original.metadata)
    x = np.random.default_rng(2).standard_normal((3, 3, 10, 14), np.float32)
    assert 0 < error_of(quantized(x), original(x)) < 0.04
    assert error_of(run_onnxruntime(result.read_bytes(), {"x": x})["y"], original(x)) < 0.04
    layers = [node for node in quantized.explain({"x": x}).to_dict()["nodes"] if "Conv" in node["op"]]
    assert sum("integer" not in node["kernel"] for node in layers) == (body == "squeeze and excite")


def test_a_part_that_ruins_the_answer_stays_in_float_and_is_named(tmp_path):
    source, result = save(tmp_path / "float.onnx", "cancelling"), tmp_path / "int8.onnx"
    report = minirt.quantize(source, SAMPLES, result)
    assert "the map 'a'" in str(report)
    assert error_of(minirt.load(result)(SAMPLES), minirt.load(source)(SAMPLES)) < 0.15


def test_a_detector_is_judged_by_the_scores_that_it_chooses_from(tmp_path):
    report = minirt.quantize(save(tmp_path / "float.onnx", "detector"), SAMPLES, tmp_path / "int8.onnx")
    assert [output["name"] for output in report.to_dict()["outputs"]] == ["scores"]


def test_an_old_opset_is_raised(tmp_path):
    source, result = save(tmp_path / "float.onnx", "uneven channels", opset=9), tmp_path / "int8.onnx"
    minirt.quantize(source, {"x": SAMPLES}, result)
    assert error_of(run_onnxruntime(result.read_bytes(), {"x": SAMPLES})["y"], minirt.load(source)(SAMPLES)) < 0.04


def test_rounding_with_a_covariance_beats_rounding_to_the_nearest():
    random = np.random.default_rng(0)
    x = random.standard_normal((500, 10)) @ random.standard_normal((10, 100))
    w = random.standard_normal((1, 8, 100))
    roundings = (rounded_weights(w, 0, np.zeros((1, 100)), each) for each in (None, np.cov(x.T)[None]))
    nearest, compensated = (np.linalg.norm((each.units * each.scales - w) @ x.T) for each in roundings)
    assert compensated < nearest / 2


def test_the_three_commands(cli, files):
    source, samples, result = files
    outcome = cli("quantize", source, samples, "-o", result)
    assert outcome.status == 0 and "8 samples that were held back" in outcome.out and "Calibrating" in outcome.err
    facts = json.loads(cli("compare", source, result, samples, "--json").out)
    wanted, got = minirt.load(source)(SAMPLES), minirt.load(result)(SAMPLES)
    assert facts["outputs"][0]["error"] == pytest.approx(error_of(got, wanted), rel=0.02)
    assert facts["outputs"][0]["same_class"] == np.mean(got.argmax(1) == wanted.argmax(1))
    assert facts["worst"][0]["sample"] == f"sample {np.square(got - wanted).sum(1).argmax()}"
    assert "On 32 sample(s)" in cli("compare", source, samples, "--precision", "fast").out


def test_compare_shows_a_ruined_model(cli, files, tmp_path):
    source, samples, _ = files
    facts = json.loads(cli("compare", source, save(tmp_path / "other.onnx", "cancelling"), samples, "--json").out)
    assert facts["outputs"][0]["error"] > 0.5


def test_samples_come_from_an_archive_or_from_pictures(cli, files, tmp_path):
    source, _, result = files
    np.savez_compressed(tmp_path / "samples.npz", x=SAMPLES)
    assert cli("quantize", source, "samples.npz", "-o", result).status == 0
    (tmp_path / "photos").mkdir()
    for index, x in enumerate(SAMPLES[:20]):
        Image.fromarray(np.uint8(np.clip(x.T * 60 + 128, 0, 255))).save(tmp_path / "photos" / f"{index}.png")
    (tmp_path / "photos" / "broken.png").write_bytes(b"")
    outcome = cli("quantize", source, "photos", "-o", "pictures.onnx", "--preset", "imagenet", "--shape", "1x3x12x12")
    assert outcome.status == 0 and "5 samples that were held back" in outcome.out, outcome.err
    assert outcome.err.count("broken.png") == 1


def test_weights_only_needs_no_samples(cli, tmp_path):
    source = save(tmp_path / "float.onnx", "segmenter")
    assert "nothing was checked" in cli("quantize", source, "--weights-only", "-o", "small.onnx").out
    assert "QuantizeLinear" not in {node.op_type for node in onnx.load("small.onnx").graph.node}
    assert 0 < error_of(minirt.load("small.onnx")(SAMPLES), minirt.load(source)(SAMPLES)) < 0.02


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("float.onnx samples.npy -o int8.onnx --max-error 0.00001", "cannot be quantized to an error"),
        ("float.onnx few.npy -o int8.onnx", "too few"),
        ("float.onnx same.npy -o int8.onnx", "1 different sample"),
        ("float.onnx nan.npy -o int8.onnx", "sample 0 holds NaN"),
        ("float.onnx turned.npy -o int8.onnx", "shape"),
        ("float.onnx cut.npy -o int8.onnx", "cut.npy is no array"),
        ("float.onnx lost.npy -o int8.onnx", "lost.npy"),
        ("float.onnx -o int8.onnx", "samples"),
        ("float.onnx samples.npy -o ./float.onnx", "float.onnx"),
        ("lite.tflite samples.npy -o int8.onnx", "TFLite"),
        ("done.onnx samples.npy -o int8.onnx", "quantized already"),
    ],
)
def test_a_refusal_names_its_cause_and_writes_nothing(cli, files, tmp_path, arguments, cause):
    source, samples, _ = files
    odd = {"few": SAMPLES[:3], "same": SAMPLES[[0] * 30], "nan": SAMPLES * np.nan, "turned": SAMPLES.swapaxes(1, 3)}
    for name, array in odd.items():
        np.save(tmp_path / name, array)
    (tmp_path / "cut.npy").write_bytes(samples.read_bytes()[:-100])
    (tmp_path / "lite.tflite").write_bytes(with_signatures())
    minirt.quantize(source, None, tmp_path / "done.onnx", weights_only=True)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    outcome = cli("quantize", *arguments.split())
    assert outcome.status and cause in outcome.err
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_samples_are_read_one_at_a_time(files):
    source, samples, result = files
    np.save(samples, np.random.default_rng(0).standard_normal((20000, 3, 12, 12), np.float32))
    minirt.quantize(source, SAMPLES, result)
    tracemalloc.start()
    try:
        minirt.quantize(source, samples, result)
        assert tracemalloc.get_traced_memory()[1] < samples.stat().st_size / 4
    finally:
        tracemalloc.stop()
