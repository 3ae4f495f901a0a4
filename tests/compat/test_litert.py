"""The same calls on LiteRT and on its stand-in."""

import random

import numpy as np
import pytest
from ai_edge_litert import interpreter as real
from ai_edge_litert import schema_py_generated as schema
from flatbuffers import flexbuffers

import minirt
from minirt.compat import litert
from tests.compat.differences import compare, failure
from tests.formats.tflite.test_control_flow import (
    branching,
    effect,
    handle,
    subgraphs,
    variable,
    with_signatures,
)
from tests.tflite_models import TANH, Tensor, build, constant, describe, fed, filled, noise, operator, pack


def opened(package, data):
    """With its reference kernels, LiteRT keeps every tensor and hands no part of the graph to a delegate."""
    kernels = package.OpResolverType.BUILTIN_REF
    return package.Interpreter(
        None, data, experimental_op_resolver_type=kernels, experimental_preserve_all_tensors=True
    )


def check(observe, data):
    compare(lambda package: observe(opened(package, data)), real, litert)


def signed(description, *keys):
    """A signature for each of the first subgraphs. Its ports are named against the alphabet."""

    def ports(indices, names):
        return [filled(schema.TensorMapT(), name=name, tensorIndex=i) for i, name in zip(indices, names, strict=False)]

    description.signatureDefs = []
    for index, key in enumerate(keys):
        graph = description.subgraphs[index]
        sides = {"inputs": ports(graph.inputs, "xwv"), "outputs": ports(graph.outputs, "yba")}
        description.signatureDefs.append(filled(schema.SignatureDefT(), signatureKey=key, subgraphIndex=index, **sides))
    return pack(description)


def run_on_noise(interpreter, seed=0):
    for x in interpreter.get_input_details():
        interpreter.set_tensor(x["index"], noise(*x["shape"], dtype=x["dtype"], seed=(seed, x["index"])))
    interpreter.invoke()
    return [interpreter.get_tensor(y["index"]) for y in interpreter.get_output_details()]


def chain():
    """The file declares no shape for one result, and a wrong one for another."""
    total = operator("ADD", operator("NEG", fed(noise(1, 3), signature=(-1, 3))), fed(noise(1, 3)))
    return describe(total, operator("MUL", total, noise(3), output=Tensor(shape=(9,))))


def two_lstms():
    def graph(seed):
        x = Tensor(shape=(2, 4, 3))
        gates = [noise(*shape, seed=(seed, gate)) for shape in ((5, 3), (5, 5), (5,)) for gate in range(4)]
        inputs = *gates[:8], None, None, None, *gates[8:], None, None, variable("h", 2, 5), variable("c", 2, 5)
        return [x], [operator("UNIDIRECTIONAL_SEQUENCE_LSTM", x, *inputs, fusedActivationFunction=TANH)]

    return signed(subgraphs(graph(0), graph(1)), "first", "second")


@pytest.mark.parametrize("seed", range(4))
def test_state_follows_any_sequence_of_calls(seed):
    def observe(interpreter):
        draws = random.Random(seed)
        state = [x["index"] for x in interpreter.get_tensor_details() if x["name"].startswith("variable")]
        interpreter.allocate_tensors()
        yield interpreter.get_signature_runner("second")(x=noise(2, 4, 3))  # LiteRT resets only what is allocated
        for step in range(60):
            shape = (2, draws.choice([3, 4, 4]), 3)
            match draws.choice(["first", "second", "first", "second", "resize", "invoke", "reset", "set"]):
                case "resize":
                    interpreter.resize_tensor_input(0, shape)
                    interpreter.allocate_tensors()
                case "invoke":
                    yield run_on_noise(interpreter, step)
                case "reset":
                    interpreter.reset_all_variables()
                case "set":
                    interpreter.set_tensor(state[0], noise(2, 5, seed=step))
                    interpreter.tensor(state[1])()[0] = 0.5
                case key:
                    yield interpreter.get_signature_runner(key)(x=noise(*shape, seed=step))
            yield [*map(interpreter.get_tensor, state)], interpreter.get_output_details()

    check(observe, two_lstms())


def test_shapes_are_the_computed_ones_from_each_allocation_on():
    def observe(interpreter):
        yield interpreter.get_tensor_details()
        for shape in ([1, 3], [2, 3], [3], [0, 3]):
            interpreter.resize_tensor_input(0, shape)
            yield interpreter.get_tensor_details()
            interpreter.allocate_tensors()
            yield interpreter.get_tensor_details(), interpreter.get_output_details()
            yield run_on_noise(interpreter)

    check(observe, pack(chain()))


def test_the_outputs_of_ssd_post_processing_have_shapes_before_a_run():
    options = {"num_classes": 2, "max_detections": 3, "max_classes_per_detection": 1, "nms_score_threshold": 0.0}
    options |= {"nms_iou_threshold": 0.5} | {f"{letter}_scale": 10.0 for letter in "yxhw"}
    inputs = fed(noise(1, 6, 4)), fed(noise(1, 6, 3)), noise(6, 4, low=0.1)
    outputs = [Tensor() for _ in range(4)]
    operator("TFLite_Detection_PostProcess", *inputs, output=outputs, custom_options=flexbuffers.Dumps(options))

    def observe(interpreter):
        interpreter.allocate_tensors()
        yield interpreter.get_output_details()

    check(observe, build(*outputs))


def doubling():
    """A loop that runs while the largest number is small."""
    x = Tensor(shape=(3,))
    tested = Tensor(shape=(3,))
    carried = Tensor(shape=(3,))
    y = operator("WHILE", x, output=Tensor(shape=(3,)), condSubgraphIndex=1, bodySubgraphIndex=2)
    is_small = operator(
        "LESS", operator("REDUCE_MAX", operator("ABS", tested), [0]), np.float32(9), output=Tensor(bool)
    )
    return subgraphs(([x], [y]), ([tested], [is_small]), ([carried], [operator("ADD", carried, carried)]))


def selecting():
    """The shapes after WHERE depend on data."""
    x = fed(noise(3))
    negated = operator("NEG", x)
    indices = operator("WHERE", operator("RELU", negated), output=Tensor("int64", (1, 1), signature=(-1, 1)))
    return describe(negated, operator("CAST", indices, output=Tensor(shape=(7,))))


@pytest.mark.parametrize("model", [branching, doubling, selecting])
def test_shapes_around_what_depends_on_data(model):
    def observe(interpreter):
        for size in (3, 8):
            interpreter.resize_tensor_input(interpreter.get_input_details()[-1]["index"], [size])
            interpreter.allocate_tensors()
            yield interpreter.get_output_details()
            yield run_on_noise(interpreter), interpreter.get_tensor_details()

    check(observe, pack(model()))


def test_a_signature_runner_gives_its_ports_in_the_order_of_their_names():
    def observe(interpreter):
        runner = interpreter.get_signature_runner()
        yield runner(x=noise(2, 3), w=noise(1, 3)), runner.get_input_details(), runner.get_output_details()

    check(observe, signed(chain(), "only"))


def test_a_scalar_is_a_numpy_scalar_and_may_gain_axes():
    def observe(interpreter):
        for shape in ((), (1,), (1, 1), ()):
            yield (
                interpreter.get_signature_runner()(x=noise(*shape)),
                interpreter.get_tensor(1),
                interpreter.tensor(0)(),
            )

    check(observe, signed(describe(operator("NEG", fed(noise()))), "only"))


def test_an_inner_tensor_is_that_of_the_latest_run():
    def observe(interpreter):
        interpreter.allocate_tensors()
        run_on_noise(interpreter)
        interpreter.set_tensor(0, noise(1, 3) + 5)
        yield [interpreter.get_tensor(x["index"]) for x in interpreter.get_tensor_details()]

    check(observe, pack(chain()))


def test_an_inner_tensor_may_be_complex():
    spectrum = operator("RFFT2D", fed(noise(1, 2, 4)), [2, 4], output=Tensor("complex64"))

    def observe(interpreter):
        interpreter.allocate_tensors()
        yield interpreter.get_tensor_details()[2], run_on_noise(interpreter), interpreter.get_tensor(2)

    check(observe, build(operator("COMPLEX_ABS", spectrum, output=Tensor())))


def test_calls_out_of_turn_fail():
    def observe(interpreter):
        for rows in (1, 2):
            interpreter.resize_tensor_input(0, [rows, 3])
            yield failure(interpreter.set_tensor, 0, noise(rows, 3)), failure(interpreter.get_tensor, 0)
            yield failure(interpreter.invoke)
            interpreter.allocate_tensors()
        row = interpreter.tensor(0)()[0]
        yield failure(interpreter.invoke), failure(interpreter.resize_tensor_input, 0, [1, 3])
        del row
        yield failure(interpreter.invoke)
        interpreter.resize_tensor_input(0, [2, 4])
        yield failure(interpreter.allocate_tensors), failure(interpreter.invoke)

    check(observe, pack(chain()))


def test_details_are_the_files_even_where_minirt_has_no_use_for_them():
    inputs = fed(noise(2), 0.5, 3), fed(noise(2, dtype="int32"), 0.0, 5), fed(noise(1, 2, dtype="int8"), 0.5, axis=1)
    description = describe(operator("NEG", inputs[0]), *inputs[1:])
    for kind in ("STRING", "RESOURCE"):
        description.subgraphs[0].tensors.append(
            filled(schema.TensorT(), name=kind, type=getattr(schema.TensorType, kind))
        )
    check(lambda interpreter: [interpreter.get_tensor_details()], pack(description))


def test_details_tell_how_a_tensor_is_sparse():
    def indices(*numbers):
        return filled(schema.Int32VectorT(), values=list(numbers))

    kind = schema.SparseIndexVector.Int32Vector
    rows = filled(schema.DimensionMetadataT(), format=schema.DimensionType.DENSE, denseSize=2)
    columns = filled(schema.DimensionMetadataT(), format=schema.DimensionType.SPARSE_CSR)
    filled(
        columns,
        arraySegmentsType=kind,
        arraySegments=indices(0, 1, 2),
        arrayIndicesType=kind,
        arrayIndices=indices(2, 0),
    )
    sparsity = filled(schema.SparsityParametersT(), traversalOrder=[0, 1], dimMetadata=[rows, columns])
    weights = operator("DENSIFY", Tensor(shape=(2, 3), data=noise(2), sparsity=sparsity))
    check(lambda interpreter: [interpreter.get_tensor_details()], build(operator("ADD", fed(noise(2, 3)), weights)))


def test_a_variable_is_set_up_by_the_first_signature_that_calls_for_it():
    def adding(*effects):
        x = Tensor(shape=(3,))
        total = handle()
        new = operator("ADD", operator("READ_VARIABLE", total, output=Tensor(shape=(3,))), x)
        return [x], [new], *effects, effect("ASSIGN_VARIABLE", total, new)

    x = Tensor(shape=(3,))
    unrelated = [x], [operator("NEG", x)], effect("CALL_ONCE", initSubgraphIndex=3)
    start = [], [], effect("ASSIGN_VARIABLE", handle(), constant(np.full(3, 10, np.float32)))
    description = subgraphs(unrelated, adding(), adding(effect("CALL_ONCE", initSubgraphIndex=3)), start)

    def observe(interpreter):
        for key in ("unrelated", "add", "set up and add", "unrelated", "add"):
            yield interpreter.get_signature_runner(key)(x=noise(3))
        yield interpreter.get_tensor_details(3)

    check(observe, signed(description, "unrelated", "add", "set up and add"))


@pytest.mark.parametrize("is_variable", [False, True])
def test_a_basic_lstm_writes_its_state_back(is_variable):
    x = Tensor(shape=(2, 3))
    states = [variable(name, 2, 5) if is_variable else Tensor(shape=(2, 5)) for name in "hc"]
    inputs = x, states[0], noise(20, 8), noise(20), states[1]
    y, *_ = operator("LSTM", *inputs, output=[Tensor() for _ in range(4)], kernelType=1, fusedActivationFunction=TANH)
    data = pack(subgraphs(([x] if is_variable else [x, *states], [y])))

    def observe(interpreter):
        interpreter.allocate_tensors()
        yield run_on_noise(interpreter)
        for _ in range(2):
            interpreter.invoke()
            yield interpreter.get_tensor(interpreter.get_output_details()[0]["index"])

    check(observe, data)


def test_the_interpreter_runs_the_first_subgraph_whatever_the_signatures():
    def observe(interpreter):
        interpreter.allocate_tensors()
        yield run_on_noise(interpreter)

    for keys in (("negate", "serving_default"), ("negate", "exp")):
        check(observe, with_signatures(keys))


def test_a_bodys_tensors_are_refused():
    interpreter = opened(litert, pack(branching()))
    interpreter.allocate_tensors()
    run_on_noise(interpreter)
    with pytest.raises(minirt.MinirtError, match="is a body"):
        interpreter.get_tensor(1, subgraph_index=1)


def test_a_runner_outlives_its_interpreter():
    def observe(package):
        runner = opened(package, two_lstms()).get_signature_runner("second")
        yield runner(x=noise(2, 4, 3)), runner(x=noise(2, 4, 3))

    compare(observe, real, litert)
