"""Subgraphs, state and signatures, run by run against LiteRT."""

import json
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter

import minirt
from minirt.cli import main
from tests import tflite_models as files
from tests.tflite_models import TANH, Tensor, assert_close, constant, fed, filled, noise, operator


def subgraphs(*graphs):
    """Each is its inputs, its outputs, and any effects. A tensor's name says if it is a handle or a variable."""
    model = filled(schema.ModelT(), version=3, subgraphs=[], operatorCodes=[], buffers=[schema.BufferT()])
    for inputs, outputs, *effects in graphs:
        tensors, operators = files.in_order([*inputs, *effects, *outputs])
        tables = [files.tensor_table(x, len(model.buffers) - 1 + index) for index, x in enumerate(tensors)]
        for table in tables:
            table.isVariable = table.name.startswith("variable")
            table.type = schema.TensorType.RESOURCE if table.name.startswith("handle") else table.type
        steps = [files.operator_table(op, len(model.operatorCodes) + i, tensors) for i, op in enumerate(operators)]
        ports = {"inputs": [*map(tensors.index, inputs)], "outputs": [*map(tensors.index, outputs)]}
        model.subgraphs.append(filled(schema.SubGraphT(), tensors=tables, operators=steps, **ports))
        model.operatorCodes += map(files.code_table, operators)
        contents = (None if x.data is None else np.frombuffer(x.data.tobytes(), np.uint8) for x in tensors)
        model.buffers += [filled(schema.BufferT(), data=data) for data in contents]
    return model


def effect(kind, *inputs, **options):
    return Tensor(source=files.Operator(kind, list(inputs), [], options))


def handle():
    return operator("VAR_HANDLE", output=Tensor(name="handle"), container="", sharedName="total")


def check_runs(description, *runs, **closeness):
    data = files.pack(description)
    model, interpreter = minirt.load(data), Interpreter(model_content=data)
    interpreter.allocate_tensors()
    for feeds in runs:
        for details, array in zip(interpreter.get_input_details(), feeds, strict=True):
            interpreter.set_tensor(details["index"], array)
        interpreter.invoke()
        expected = [interpreter.get_tensor(details["index"]) for details in interpreter.get_output_details()]
        results = model.run({spec.name: array for spec, array in zip(model.inputs, feeds, strict=True)})
        assert_close(list(results.values()), expected, **closeness)
    return model


def unary(kind):
    x = Tensor(shape=(3,))
    return [x], [operator(kind, x, output=Tensor(shape=(3,)))]


def branching():
    condition, x = Tensor("bool"), Tensor(shape=(3,))
    y = operator("IF", condition, x, output=Tensor(shape=(3,)), thenSubgraphIndex=1, elseSubgraphIndex=2)
    return subgraphs(([condition, x], [y]), unary("NEG"), unary("EXP"))


def test_if_follows_its_condition():
    check_runs(branching(), *([np.array(truth), noise(3)] for truth in (True, False, True)))


@pytest.mark.parametrize("is_fed", [False, True])
def test_while_runs_until_its_condition_fails(is_fed):
    def ports():
        return [Tensor("int32"), Tensor(shape=(3,))]

    (count, x), tested, (left, total) = ports(), ports(), ports()
    results = operator("WHILE", count if is_fed else 4, x, output=ports(), condSubgraphIndex=1, bodySubgraphIndex=2)
    condition = tested, [operator("GREATER", tested[0], 0, output=Tensor("bool"))]
    body = [left, total], [operator("SUB", left, 1), operator("ADD", total, total, output=Tensor(shape=(3,)))]
    runs = ([np.array(n, np.int32), noise(3)] for n in (3, 0, 7))
    check_runs(subgraphs(([count, x], results), condition, body), *runs)


def test_a_composite_runs_its_decomposition():
    x = Tensor(shape=(3,))
    description = subgraphs(([x], [operator("STABLEHLO_COMPOSITE", x)]), unary("NEG"))
    options = filled(schema.StableHLOCompositeOptionsT(), name="mine", decompositionSubgraphIndex=1)
    kind = schema.BuiltinOptions2.StableHLOCompositeOptions
    filled(description.subgraphs[0].operators[0], builtinOptions2=options, builtinOptions2Type=kind)
    np.testing.assert_array_equal(minirt.load(files.pack(description))(noise(3)), -noise(3))


def test_a_subgraph_that_calls_itself_is_refused():
    condition, x = Tensor("bool"), Tensor(shape=(3,))
    y = operator("IF", condition, x, output=Tensor(), thenSubgraphIndex=0, elseSubgraphIndex=0)
    with pytest.raises(ValueError, match="subgraph 0 calls itself"):
        minirt.load(files.pack(subgraphs(([condition, x], [y]))))


def accumulator():
    """A total that starts at 10. An index out of range fails the run after the assignment."""
    x, index, total = Tensor(shape=(3,)), Tensor("int32", (1,)), handle()
    new = operator("ADD", operator("READ_VARIABLE", total, output=Tensor(shape=(3,))), x, output=Tensor(shape=(3,)))
    effects = effect("CALL_ONCE", initSubgraphIndex=1), effect("ASSIGN_VARIABLE", total, new)
    start = effect("ASSIGN_VARIABLE", handle(), constant(np.full(3, 10, np.float32)))
    return subgraphs(([x, index], [operator("GATHER", new, index, axis=0)], *effects), ([], [], start))


ONES, FIRST = np.ones(3, np.float32), np.zeros(1, np.int32)


def test_state_lasts_until_it_is_reset():
    model = check_runs(accumulator(), *[[ONES, FIRST]] * 3)
    assert model(ONES, FIRST) == 14
    model.reset()
    assert model(ONES, FIRST) == 11


def test_a_failed_run_a_report_and_a_copy_leave_the_state_alone():
    model = minirt.load(files.pack(accumulator()))
    assert model(ONES, FIRST) == 11
    with pytest.raises(minirt.MinirtError, match="out of range"):
        model(ONES, FIRST + 3)
    model.profile({spec.name: x for spec, x in zip(model.inputs, (ONES, FIRST), strict=True)})
    assert pickle.loads(pickle.dumps(model))(ONES, FIRST) == 11
    assert model(ONES, FIRST) == 12


def test_runs_with_state_take_turns():
    model = minirt.load(files.pack(accumulator()))
    with ThreadPoolExecutor(4) as pool:
        totals = pool.map(lambda _: model(ONES, FIRST).item(), range(300))
    assert sorted(totals) == list(range(11, 311))


def variable(name, *shape, dtype="float32", scale=None):
    return Tensor(dtype, shape, scale, name=f"variable {name}")


def sequence_lstm(time_major, is_coupled, peeps, clip):
    def gates(count, *shape):
        return [None if is_coupled and not gate else noise(*shape, seed=(count, gate)) for gate in range(count)]

    x = fed(noise(4, 2, 3) if time_major else noise(2, 4, 3))
    weights = *gates(4, 5, 3), *gates(4, 5, 5), *(gates(3, 5) if peeps else [None] * 3), *gates(4, 5), None, None
    options = {"fusedActivationFunction": TANH, "cellClip": clip, "timeMajor": time_major}
    y = operator("UNIDIRECTIONAL_SEQUENCE_LSTM", x, *weights, variable("h", 2, 5), variable("c", 2, 5), **options)
    return subgraphs(([x], [y])), x.feed


@pytest.mark.parametrize("time_major", [False, True])
@pytest.mark.parametrize(("is_coupled", "peeps", "clip"), [(False, False, 0), (True, False, 0.3), (False, True, 10)])
def test_a_sequence_lstm_keeps_its_state(time_major, is_coupled, peeps, clip):
    description, x = sequence_lstm(time_major, is_coupled, peeps, clip)
    check_runs(description, [x], [-x], [x])


def test_a_quantized_sequence_lstm_is_within_a_few_steps():
    def gates(*shape, dtype="int8", scale=0.004):
        return [constant(noise(*shape, dtype=dtype, low=-127, high=127, seed=gate), scale) for gate in range(4)]

    x, states = fed(noise(1, 4, 3, dtype="int8"), 0.02, 3), variable("h", 1, 5, dtype="int8", scale=1 / 128)
    weights = *gates(5, 3), *gates(5, 5), None, None, None, *gates(5, dtype="int32", scale=0.02 * 0.004), None, None
    cell, output = variable("c", 1, 5, dtype="int16", scale=2**-12), Tensor("int8", scale=1 / 128)
    y = operator("UNIDIRECTIONAL_SEQUENCE_LSTM", x, *weights, states, cell, output=output, fusedActivationFunction=TANH)
    description = subgraphs(([x], [y]))
    graph = description.subgraphs[0]
    graph.operators[0].intermediates = list(range(len(graph.tensors), len(graph.tensors) + 5))
    graph.tensors += [files.tensor_table(Tensor("int8", scale=1 / 128, name=f"sum{i}"), -1) for i in range(5)]
    check_runs(description, [x.feed], [~x.feed], [x.feed], steps=2)


def test_a_sequence_rnn_keeps_its_state():
    x, weights = fed(noise(2, 4, 3)), (noise(5, 3), noise(5, 5), noise(5))
    y = operator("UNIDIRECTIONAL_SEQUENCE_RNN", x, *weights, variable("h", 2, 5), fusedActivationFunction=TANH)
    check_runs(subgraphs(([x], [y])), [x.feed], [-x.feed])


def test_a_basic_lstm_keeps_a_state_that_is_in_variable_tensors():
    x = fed(noise(2, 3))
    inputs = x, variable("h", 2, 5), noise(20, 8), noise(20), variable("c", 2, 5)
    y, *_ = operator("LSTM", *inputs, output=[Tensor() for _ in range(4)], kernelType=1, fusedActivationFunction=TANH)
    check_runs(subgraphs(([x], [y])), [x.feed], [-x.feed], [x.feed])


def with_signatures(keys=("negate", "serving_default")):
    def port(name, index):
        return filled(schema.TensorMapT(), name=name, tensorIndex=index)

    description = subgraphs(unary("NEG"), unary("EXP"))
    description.signatureDefs = [
        filled(schema.SignatureDefT(), signatureKey=key, subgraphIndex=i, inputs=[port("x", 0)], outputs=[port("x", 1)])
        for i, key in enumerate(keys)
    ]
    return files.pack(description)


@pytest.mark.parametrize("key", ["negate", "serving_default"])
def test_a_signature_has_its_own_subgraph_and_names(key):
    expected = Interpreter(model_content=with_signatures()).get_signature_runner(key)(x=noise(3))
    model = minirt.load(with_signatures(), signature=key)
    for each in (model, pickle.loads(pickle.dumps(model))):
        np.testing.assert_allclose(each.run({"x": noise(3)})["x"], expected["x"], 1e-6)


@pytest.mark.parametrize(
    ("keys", "function", "names"),
    [
        (("negate", "serving_default"), np.exp, ["x", "x"]),
        (("serving_default", "exp"), np.negative, ["t0", "t1"]),
        (("negate",), np.negative, ["t0", "t1"]),
    ],
)
def test_without_a_signature_the_default_one_runs(keys, function, names):
    model = minirt.load(with_signatures(keys))
    for each in (model, pickle.loads(pickle.dumps(model))):
        assert [spec.name for spec in each.inputs + each.outputs] == names
        np.testing.assert_allclose(each(noise(3)), function(noise(3)), 1e-6)


def test_the_default_signature_loads_whatever_the_first_subgraph_needs():
    description = schema.ModelT.InitFromPackedBuf(with_signatures())
    description.operatorCodes[0] = files.code_table(files.Operator("SVDF", [], []))
    np.testing.assert_allclose(minirt.load(files.pack(description))(noise(3)), np.exp(noise(3)), 1e-6)


@pytest.mark.parametrize("signature", [None, "other"])
def test_a_signature_is_never_guessed(signature):
    with pytest.raises(ValueError, match="'negate', 'exp'"):
        minirt.load(with_signatures(("negate", "exp")), signature=signature)


@pytest.mark.parametrize("keys", [("negate", "serving_default"), ("negate", "exp")])
@pytest.mark.parametrize("number", [1, 2])
def test_a_pickle_without_a_signature_runs_the_first_subgraph(keys, number):
    state = minirt.load(with_signatures(keys), signature="negate").__getstate__()
    model = object.__new__(minirt.Model)
    model.__setstate__(state | {"format": number, "source": {"file": with_signatures(keys), "external": {}}})
    for each in (model, pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(each.run({"t0": noise(3)})["t1"], -noise(3))


@pytest.mark.parametrize(
    ("flags", "listing", "op"),
    [
        ([], "negate, serving_default (shown here)", "Exp"),
        (["--signature", "negate"], "negate (shown here), serving_default", "Neg"),
    ],
)
def test_info_says_which_signature_it_shows(tmp_path, capsys, flags, listing, op):
    (path := tmp_path / "two.tflite").write_bytes(with_signatures())
    assert main(["info", str(path), *flags]) == 0
    text = capsys.readouterr().out
    assert f"signatures: {listing}\n" in text and op in text


def test_with_no_default_info_lists_the_signatures_and_run_asks_for_one(tmp_path, capsys):
    (path := tmp_path / "two.tflite").write_bytes(with_signatures(("negate", "exp")))
    assert main(["info", str(path)]) == 0
    assert "signatures: negate, exp\n" in capsys.readouterr().out
    assert main(["info", str(path), "--json"]) == 0
    assert json.loads(capsys.readouterr().out) == {"signatures": ["negate", "exp"]}
    np.save(tmp_path / "x.npy", noise(3))
    run = ["run", str(path), "-i", str(tmp_path / "x.npy")]
    assert main(run) == 1
    assert "--signature" in capsys.readouterr().err
    assert main([*run, "--signature", "exp"]) == 0


def test_a_signature_with_no_outputs_runs():
    description = schema.ModelT.InitFromPackedBuf(with_signatures(), 0)
    description.signatureDefs[0].outputs = description.subgraphs[0].outputs = []
    assert minirt.load(files.pack(description), signature="negate").run({"x": noise(3)}) == {}


def set_by_slices(entries, item, index, following):
    def vector(first, rest):
        return operator("CONCATENATION", operator("RESHAPE", first, [1]), [rest], axis=0)

    before = operator("SLICE", entries, [0, 0], vector(index, -1))
    after = operator("SLICE", entries, vector(following, 0), [-1, -1])
    return operator("CONCATENATION", before, item, after, axis=0, output=Tensor(shape=(40, 3)))


def set_by_an_update(entries, item, index, following):
    starts = operator("PACK", index, 0, valuesCount=2, axis=0)
    return operator("DYNAMIC_UPDATE_SLICE", entries, item, starts, output=Tensor(shape=(40, 3)))


@pytest.mark.parametrize("set_item", [set_by_slices, set_by_an_update])
def test_a_loop_that_fills_a_list_has_one_plan_for_all_its_turns(set_item, monkeypatch, unchecked_replays):
    def ports():
        return [Tensor("int32"), Tensor(shape=(1, 3)), Tensor(shape=(40, 3))]

    x, tested, (index, state, entries) = Tensor(shape=(1, 3)), ports(), ports()
    start = 0, x, np.zeros((40, 3), np.float32)
    results = operator("WHILE", *start, output=ports(), condSubgraphIndex=1, bodySubgraphIndex=2)
    following, item = operator("ADD", index, 1), operator("SIN", state, output=Tensor(shape=(1, 3)))
    body = [index, state, entries], [following, item, set_item(entries, item, index, following)]
    condition = tested, [operator("LESS", tested[0], 39, output=Tensor("bool"))]
    monkeypatch.setattr("minirt.compiler.bodies.ArrayMachine.call", None)
    model = check_runs(subgraphs(([x], results), condition, body), [noise(1, 3)], [-noise(1, 3)])
    assert "Sin" not in {node["op"] for node in model.explain().to_dict()["nodes"]}
