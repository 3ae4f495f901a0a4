import json
import re
from html.parser import HTMLParser

import numpy as np
import pytest

import minirt
from minirt import ops
from minirt.dispatch.registry import kernels_of
from minirt.reports import profile, roofline, table_text
from tests.onnx_models import Net
from tests.ops.support import noise

X, W = noise(1, 26, 26, 32), noise(3, 3, 32, 32)


@pytest.fixture(autouse=True)
def few_runs(monkeypatch):
    monkeypatch.setattr(profile, "SECONDS", 0)
    monkeypatch.setattr(roofline, "SECONDS", 0)


def conv_model(w=W, **options):
    return minirt.trace(lambda x: ops.conv2d(x, w), X, threads=1, **options)


def nodes(report):
    return json.loads(json.dumps(report.to_dict(), allow_nan=False))["nodes"]


def test_flops_and_memory():
    (node,) = nodes(conv_model(kernels="direct").explain())
    assert (node["flops"], node["output_bytes"]) == (2 * 24 * 24 * W.size, 4 * 24 * 24 * 32)
    assert W.nbytes <= node["weight_bytes"] < 1.6 * W.nbytes  # the widest panel has 48 columns for these 32


def test_shared_weights_count_once_and_inner_tensors_fill_the_arena():
    model = minirt.trace(lambda x: ops.conv2d(ops.conv2d(x, W), W), X, kernels="direct")
    facts = model.explain().to_dict()
    assert W.nbytes <= facts["weight_bytes"] < 2 * W.nbytes
    assert facts["arena_bytes"] >= facts["nodes"][0]["output_bytes"]


@pytest.mark.parametrize(
    "w, pin, loser, reason",
    [
        (W, None, "direct", "times as long"),
        (W, None, "reference", "lower priority"),
        (W, "direct", "winograd", "direct was asked for"),
        (W[:1, :1], None, "winograd", "needs a 3x3 window"),
        (W, None, "integer", "not float32"),
    ],
)
def test_every_other_kernel_has_its_reason(w, pin, loser, reason):
    report = conv_model(w, kernels=pin).explain()
    (node,) = nodes(report)
    assert {node["kernel"], *node["rejected"]} == set(kernels_of("Conv", "cpu"))
    assert reason in node["rejected"][loser]
    assert f"{loser}: {node['rejected'][loser]}" in str(report)


def test_a_model_in_several_sections():
    net = Net()
    found = net.op("NonZero", net.op("Relu", net.feed(np.float32([1, -1, 2]))))
    model = minirt.load(net.serialize(net.op("Cast", found, to=1)))
    for report in (model.explain(net.feeds), model.profile(net.feeds)):
        assert [node["op"] for node in nodes(report)] == ["Relu", "NonZero", "Cast"]
        assert nodes(report)[-1]["outputs"] == [{"shape": [1, 2], "dtype": "float32"}]


def test_reports_on_an_empty_batch():
    model = minirt.trace(ops.relu, X[:0])
    for report in (model.explain(), model.profile()):
        assert nodes(report)[0]["flops"] == 0
        assert str(report)
        assert report._repr_html_()


def test_executed_and_nominal_counts():
    (direct,), (winograd,) = (nodes(conv_model(kernels=label).profile()) for label in ("direct", "winograd"))
    assert direct["executed_flops"] == direct["flops"] == winograd["flops"]
    assert winograd["flops"] / 4 <= winograd["executed_flops"] < winograd["flops"] / 2
    assert direct["bytes_moved"] >= X.nbytes + W.nbytes + 4 * 24 * 24 * 32
    assert direct["seconds"] == pytest.approx(sum(direct["step_seconds"]))


@pytest.mark.parametrize("peak, stream, bound", [(1e9, 1e15, "compute"), (1e15, 1e9, "memory")])
def test_the_lower_roof_counts(monkeypatch, peak, stream, bound):
    monkeypatch.setattr(profile, "peak_rate", lambda *_: peak)
    monkeypatch.setattr(profile, "bandwidth", lambda *_: stream)
    (node,) = nodes(conv_model().profile())
    work = node["executed_flops" if bound == "compute" else "bytes_moved"]
    assert (node["bound"], node["roofline_share"]) == (bound, pytest.approx(work / 1e9 / node["seconds"]))


def test_the_roofs_are_measured_on_native_kernels(monkeypatch):
    plans, make_plan = [], roofline.lower
    monkeypatch.setattr(roofline, "lower", lambda *arguments: plans.append(make_plan(*arguments)) or plans[-1])
    for on_bytes in (False, True):
        assert roofline.peak_rate.__wrapped__("cpu", 1, on_bytes) > 0
    assert roofline.stream_rate.__wrapped__("cpu", 1, 1 << 16) > 0
    assert len(plans) == 3
    assert all(node.steps and node.kernel.label != "reference" for plan in plans for node in plan.nodes)


def test_a_long_name_is_cut_only_in_the_table():
    name, net = "start" + 300 * "-" + "end", Net()
    report = minirt.load(net.serialize(net.op("Relu", net.input(3), name=name))).explain()
    assert re.search(r"^start-{1,30}\.\.\.-{1,30}end ", str(report), re.MULTILINE)
    assert nodes(report)[0]["name"] == name


def test_a_column_of_numbers_goes_to_the_right():
    rows = [{"name": "1st", "size": "1,024.5 MB", "gain": ""}, {"name": "2", "size": "7 B", "gain": "2x"}]
    assert table_text(rows).splitlines() == ["name        size  gain", "1st   1,024.5 MB", "2            7 B    2x"]


def parsed(page):
    tags, texts, parser = set(), [], HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, attributes: tags.add(tag), texts.append
    parser.feed(page)
    return tags, texts


@pytest.mark.parametrize("method", ["explain", "profile"])
def test_names_stay_text_in_a_terminal_and_in_a_notebook(method):
    name, net = "<script>&amp;[red]\x1b[2J\n\u202e", Net()
    net.op("Relu", net.input(3), name=name)
    net.inputs[0].name = net.nodes[0].input[0] = "<img src=x>\x1b"
    report = getattr(minirt.load(net.serialize("relu0")), method)()
    shown = "<script>&amp;[red]\\x1b[2J\\n\\u202e"
    tags, texts = parsed(report._repr_html_())
    assert tags == {"div", "pre", "table", "thead", "tbody", "tr", "th", "td"}
    assert shown in texts
    assert shown in str(report)
    assert str(report).replace("\n", "").isprintable()
    assert nodes(report)[0]["name"] == name


def test_a_profile_names_a_numpy_reference_that_takes_the_time():
    assert "Conv 'conv2d_0' runs as NumPy" in str(conv_model(kernels="reference").profile())
    assert "NumPy" not in str(conv_model().profile())
