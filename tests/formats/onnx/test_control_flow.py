"""If, Loop, Scan and local functions, against onnxruntime."""

import signal

import numpy as np
import onnx
import pytest

import minirt
from minirt.graph.control import MOST_NESTING
from tests.closeness import assert_close
from tests.onnx_models import run_onnxruntime
from tests.systems import needs_posix

X = np.float32([[1, -2, 3], [4, 5, -6]])


def serialized(text):
    header = '<ir_version: 10, opset_import: ["": 21, "local": 1]>'
    text = text.replace("FUNCTION", '<domain: "local", opset_import: ["": 21, "local": 1]>')
    return onnx.parser.parse_model(header + text).SerializeToString()


def check(text, *runs):
    model = minirt.load(serialized(text))
    for feeds in runs:
        feeds = {name: np.asarray(x) for name, x in feeds.items()}
        got, expected = model.run(feeds), run_onnxruntime(serialized(text), feeds)
        for name, want in expected.items():
            assert_close(got[name], want)
    return model


def ops_of(model, **feeds):
    return [node["op"] for node in model.explain(feeds).to_dict()["nodes"]]


BRANCH = """y = If(c) <then_branch = a () => (float[?,?] p) { p = Exp(x) },
                       else_branch = b () => (float[?,?] q) { q = Concat<axis=0>(x, x) }>"""


def test_a_condition_from_data_chooses_on_each_run():
    text = f"g (bool c, float[?,3] x) => (float[?,?] z) {{ {BRANCH} z = Neg(y) }}"
    model = check(text, *({"c": c, "x": X} for c in (True, False, True)))
    assert ops_of(model, c=np.array(True), x=X) == ["Exp", "Neg"]


def test_a_condition_from_shapes_is_settled_when_planning():
    text = f"""g (float[?,3] x) => (float[?,?] z) <int64 nine = {{9}}>
        {{ n = Size(x) c = Less(n, nine) {BRANCH} z = Neg(y) }}"""
    model = check(text, *({"x": np.ones((rows, 3), np.float32)} for rows in (2, 4, 1, 5, 3, 2)))
    assert "If" not in ops_of(model, x=X) and len(model._runner.walk({"x": X})) == 1


def test_a_branch_that_is_not_taken_may_be_impossible():
    check(
        """g (bool c, float[2,3] x) => (float[?,?] y) <int64[2] odd = {5, 5}> {
        y = If(c) <then_branch = a () => (float[?,?] p) { p = Identity(x) },
                   else_branch = b () => (float[?,?] q) { q = Reshape(x, odd) }> }""",
        {"c": True, "x": X},
    )


def counting(limit):
    return f"""g ({"" if limit else "int64 n, "}float[2,3] x) => (float[2,3] y, float[?] all)
        <bool go = {{1}}{f", int64 n = {{{limit}}}" if limit else ""}> {{
        y, all = Loop(n, go, x) <body = b (int64 i, bool c, float[2,3] t) => (bool d, float[2,3] u, float s) {{
            d = Identity(c) s = Cast<to=1>(i) u = Add(t, x) }}> }}"""


def test_a_loop_with_a_count_from_data():
    check(counting(None), *({"n": n, "x": X} for n in (3, 1, 5)))
    y, stacked = minirt.load(serialized(counting(None)))(np.array(0), X)
    assert y.tolist() == X.tolist() and stacked.shape == (0,)


@pytest.mark.parametrize("count", [4, 50, 20_000])
def test_a_short_loop_is_unrolled_and_a_long_one_is_not(count):
    model = check(counting(count), {"x": X})
    assert ("Loop" not in ops_of(model, x=X)) == (count == 4)


@pytest.mark.parametrize("is_fed", [False, True])
@pytest.mark.parametrize("rows", [0, 4])
def test_a_loop_of_no_trips_stacks_what_a_trip_would(is_fed, rows):
    text = f"""g (int32[?,3] x{", int64 n" * is_fed}) => (int32[?,3] y) {"" if is_fed else "<int64 n = {0}>"} {{
        y = Loop(n, "") <body = b (int64 i, bool c) => (bool d, s) {{ d = Identity(c) s = Gather(x, i) }}> }}"""
    y = minirt.load(serialized(text))(np.ones((rows, 3), np.int32), *[np.array(0)] * is_fed)
    assert (y.shape, y.dtype) == ((0, 3), np.int32)


@pytest.mark.parametrize("count", ["int64 n, ", ""])
def test_a_body_gets_its_counter_and_condition_as_it_declares_them(count):
    constant = "" if count else ", int64 n = {3}"
    text = f"""g ({count}float[2,3] x) => (int64[?,?] y, bool[?,?] z) <bool[1] go = {{1}}{constant}> {{
        y, z = Loop(n, go) <body = b (int64[1] i, bool[1] c) => (bool[1] d, int64[2] s, bool[1] t) {{
            d = Identity(c) s = Concat<axis=0>(i, i) t = Not(c) }}> }}"""
    check(text, {"x": X} | ({"n": 3} if count else {}))


def test_what_is_unrolled_does_not_depend_on_earlier_requests():
    text = """g (float[?,3] x) => (float[?,3] y) <int64 zero = {0}> { s = Shape(x) n = Gather(s, zero)
        y = Loop(n, "", x) <body = b (int64 i, bool c, float[?,3] t) => (bool d, float[?,3] u) {
            d = Identity(c) u = Sin(t) }> }"""
    model = check(text, {"x": X})
    assert "Loop" in ops_of(model, x=X) and ops_of(model, x=X[:1]) == ["Sin"]


GROWING = """g (float[?] x, float most) => (float[?] y) <bool go = {1}> {
    y = Loop("", go, x) <body = b (int64 i, bool c, float[?] t) => (bool d, float[?] u) {
        u = %s s = ReduceSum<keepdims=0>(u) d = Less(s, most) }> }"""


def test_what_a_loop_carries_may_change_its_shape():
    check(GROWING % "Concat<axis=0>(t, x)", *({"x": X[0], "most": np.float32(most)} for most in (9, 0, 30)))


@needs_posix
def test_a_signal_stops_an_endless_loop():
    def interrupt(*_):
        raise KeyboardInterrupt

    model, before = minirt.load(serialized(GROWING % "Identity(t)")), signal.signal(signal.SIGVTALRM, interrupt)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.1)
    try:
        with pytest.raises(KeyboardInterrupt):
            model(X[0], np.float32(np.inf))
    finally:
        signal.signal(signal.SIGVTALRM, before)
    assert model(X[0], np.float32(0)).tolist() == X[0].tolist()


def test_what_a_loop_stacks_counts_towards_the_memory_limit():
    with pytest.raises(MemoryError, match="memory_bytes"):
        minirt.load(serialized(counting(None)), limits={"memory_bytes": 100_000})(np.array(2**40), X)


@pytest.mark.parametrize("backwards", [0, 1])
def test_scan_along_a_free_axis(backwards):
    text = f"""g (float[2] first, float[2,?] x) => (float[2] last, float[2,?] y) {{
        last, y = Scan(first, x) <num_scan_inputs = 1, scan_input_axes = [1], scan_output_axes = [-1],
            scan_input_directions = [{backwards}],
            body = b (float[2] t, float[2] e) => (float[2] u, float[2] v) {{ u = Add(t, e) v = Tanh(u) }}> }}"""
    check(text, *({"first": X[0, :2], "x": x} for x in (X, np.tile(X, 3), X[:, :1])))


def test_functions_take_attributes_and_call_each_other():
    text = """g (float[2,3] x) => (float[2,3] y) { t = local.Twice<slope = 0.5>(x) y = local.Twice<slope = 3.0>(t) }
        FUNCTION Twice <slope> (x) => (y) { t = local.Once<a: float = @slope>(x) y = local.Once<a: float = @slope>(t) }
        FUNCTION Once <a> (x) => (y) { y = LeakyRelu<alpha: float = @a>(x) }"""
    check(text, {"x": X})


def chain(depth, last, calls="y = local.F{0}(x)"):
    functions = "".join(f"FUNCTION F{i} (x) => (y) {{ {calls.format(i + 1)} }}" for i in range(depth))
    return f"g (float x) => (float y) {{ y = local.F0(x) }} {functions} FUNCTION F{depth} (x) => (y) {{ {last} }}"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (chain(2, "y = local.F1(x)"), "calls itself"),
        (chain(MOST_NESTING, "y = Neg(x)"), f"at most {MOST_NESTING} deep"),
        (chain(20, "y = Neg(x)", "t = local.F{0}(x) y = local.F{0}(t)"), "nodes"),
        ("g (bool c) => (float y) { y = If(c) <then_branch = a () => (bool p) { p = Not(c) }> }", "else_branch"),
    ],
)
def test_what_cannot_be_inlined_is_refused(text, cause):
    with pytest.raises(ValueError, match=cause):
        minirt.load(serialized(text), limits={"nodes": 1000})


def test_a_missing_op_in_a_body_is_named_at_load():
    with pytest.raises(NotImplementedError, match=r"Det\. minirt\.define_op"):
        minirt.load(serialized(f"g (bool c, float[3,3] x) => (float y) {{ {BRANCH.replace('Exp', 'Det')} }}"))


def test_a_loop_whose_turns_differ_in_shape_is_unrolled():
    text = """g (float[2,3] x) => (float[?,3] y) <bool go = {1}, int64 n = {40}> {
        y = Loop(n, go, x) <body = b (int64 i, bool c, float[?,3] t) => (bool d, float[?,3] u) {
            d = Identity(c) u = Concat<axis=0>(t, x) }> }"""
    assert "Loop" not in ops_of(check(text, {"x": X}), x=X)


@pytest.mark.parametrize(
    ("results", "nodes"),
    [
        ("t, s, s", ""),
        ("u, u, u", "u = Sub(s, t)"),
        ("s, u, t", "u = Atan(t)"),
        ("u, v, u", "u = Add(s, t) v = Neg(s)"),
    ],
)
def test_a_body_may_swap_repeat_and_hand_back_what_it_carries(results, nodes):
    names = [f"r{index}" for index in range(3)]
    copies = " ".join(f"{new} = Identity({old})" for new, old in zip(names, results.split(", "), strict=True))
    text = f"""g (int64 n, float[2,3] x, float[2,3] w) => (float[2,3] y, float[2,3] z, float[?,2,3] all) {{
        y, z, all = Loop(n, "", x, w) <body = b (int64 i, bool c, float[2,3] s, float[2,3] t) => (bool d, r0, r1, r2) {{
            d = Identity(c) {nodes} {copies} }}> }}"""
    x = X.copy()
    check(text, *({"n": n, "x": x, "w": -2 * X} for n in (1, 2, 7, 3000)))
    np.testing.assert_array_equal(x, X)


def test_a_body_may_list_its_weights_as_inputs():
    text = """g (bool c, float[2,3] x) => (float[2,3] y) { y = If(c) <
        then_branch = a (float w = {2}) => (float[2,3] p) { p = Mul(x, w) },
        else_branch = b () => (float[2,3] q) { q = Neg(x) }> }"""
    np.testing.assert_array_equal(minirt.load(serialized(text))(np.array(True), X), 2 * X)
