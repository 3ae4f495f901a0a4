"""Writes small .tflite files for tests, and runs them in minirt and in LiteRT.

    x = fed(noise(1, 8, 8, 3))
    y = operator("CONV_2D", x, constant(noise(4, 3, 3, 3)), constant(noise(4)), strideH=1, strideW=1)
    check(operator("RELU", y))

A tensor remembers the operator that made it, so a model is given by its outputs. Options have the names of LiteRT's
schema classes. LiteRT works out the shapes of results, so they need not be declared.
"""

import zlib
from dataclasses import dataclass, field

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

import minirt
from minirt.formats.tflite import parse
from tests.programs import by_references

SAME, VALID = schema.Padding.SAME, schema.Padding.VALID
NONE, RELU, RELU_N1_TO_1, RELU6, TANH = range(5)

# The tables that are not simply named after their operator.
OPTION_TABLES = {
    **dict.fromkeys(["AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D"], "Pool2DOptions"),
    **dict.fromkeys(["MEAN", "SUM"], "ReducerOptions"),
    **{f"REDUCE_{kind}": "ReducerOptions" for kind in ("MAX", "MIN", "PROD", "ANY", "ALL")},
    "BATCH_MATMUL": "BatchMatMulOptions",
    "L2_NORMALIZATION": "L2NormOptions",
    "LSTM": "LSTMOptions",
    "UNIDIRECTIONAL_SEQUENCE_LSTM": "UnidirectionalSequenceLSTMOptions",
    "UNIDIRECTIONAL_SEQUENCE_RNN": "SequenceRNNOptions",
}


@dataclass(eq=False)
class Tensor:
    dtype: object = "float32"
    shape: tuple = ()
    scale: object = None  # a number, or one for each index along `axis`
    zero_point: object = 0
    axis: int = 0
    name: str | None = None
    signature: tuple | None = None  # the shape, with -1 where a size is free
    data: np.ndarray | None = None  # stored in the file
    feed: np.ndarray | None = None  # given at run time
    sparsity: object = None
    source: "Operator | None" = None


@dataclass(eq=False)
class Operator:
    kind: str
    inputs: list
    outputs: list
    options: dict = field(default_factory=dict)
    custom_options: bytes | None = None  # makes it a custom operator


def noise(*shape, dtype="float32", low=None, high=None, seed=0):
    """Uniform numbers that depend only on the arguments: in [-1, 1), or over an integer type's whole range."""
    rng = np.random.default_rng(zlib.crc32(repr((shape, seed)).encode()))
    if np.dtype(dtype).kind == "b":
        return np.asarray(rng.random(shape) < 0.5)
    if np.dtype(dtype).kind == "f":
        return rng.uniform(-1 if low is None else low, 1 if high is None else high, shape).astype(dtype)
    limits = np.iinfo(dtype)
    return rng.integers(limits.min if low is None else low, limits.max + 1 if high is None else high, shape, dtype)


def fed(array, scale=None, zero_point=0, **fields):
    """An input of the model, with the array that `check` feeds it."""
    return Tensor(array.dtype, array.shape, scale, zero_point, feed=array, **fields)


def constant(array, scale=None, zero_point=0, **fields):
    """Python's integers become int32, as TFLite's shapes and axes are."""
    array = array if isinstance(array, np.ndarray | np.generic) else np.array(array, np.int32)
    return Tensor(array.dtype, array.shape, scale, zero_point, data=np.asarray(array), **fields)


def like(tensor):
    """A result with a tensor's type and quantization."""
    return Tensor(tensor.dtype, scale=tensor.scale, zero_point=tensor.zero_point)


def operator(kind, *inputs, output=None, custom_options=None, **options):
    """Returns `output`: a Tensor or a list of them, by default one like the first input.

    Inputs that are not Tensors become constants, and None stands for an absent one.
    """
    inputs = [x if x is None or isinstance(x, Tensor) else constant(x) for x in inputs]
    output = like(inputs[0]) if output is None else output
    source = Operator(kind, inputs, output if isinstance(output, list) else [output], options, custom_options)
    for tensor in source.outputs:
        tensor.source = source
    return output


def in_order(outputs):
    """The tensors and the operators that the outputs depend on, each after all that it needs."""
    tensors, operators = [], []

    def visit(tensor):
        if tensor is None or tensor in tensors:
            return
        if tensor.source:
            for x in tensor.source.inputs:
                visit(x)
            operators.append(tensor.source)
        tensors.extend(tensor.source.outputs if tensor.source else [tensor])

    for tensor in outputs:
        visit(tensor)
    return tensors, operators


def filled(table, **fields):
    for name, value in fields.items():
        assert hasattr(table, name), f"{type(table).__name__} has no field {name}"
        setattr(table, name, value)
    return table


def tensor_table(tensor, index):
    table = filled(
        schema.TensorT(),
        name=f"t{index}" if tensor.name is None else tensor.name,
        type=getattr(schema.TensorType, np.dtype(tensor.dtype).name.upper()),
        shape=list(tensor.shape),
        shapeSignature=tensor.signature,
        buffer=index + 1,
        sparsity=tensor.sparsity,
    )
    if tensor.scale is not None:
        scales = np.ravel(tensor.scale)
        zero_points = np.broadcast_to(tensor.zero_point, scales.shape)
        table.quantization = filled(
            schema.QuantizationParametersT(),
            scale=scales.tolist(),
            zeroPoint=zero_points.tolist(),
            quantizedDimension=tensor.axis,
        )
    return table


def code_table(source):
    is_custom = source.custom_options is not None
    code = getattr(schema.BuiltinOperator, "CUSTOM" if is_custom else source.kind)
    return filled(
        schema.OperatorCodeT(),
        builtinCode=code,
        deprecatedBuiltinCode=min(code, 127),
        customCode=source.kind if is_custom else None,
        version=2 if source.kind == "BROADCAST_TO" else 1,  # the lowest that LiteRT has
    )


def operator_table(source, index, tensors):
    table = filled(
        schema.OperatorT(),
        opcodeIndex=index,
        inputs=[tensors.index(x) if x else -1 for x in source.inputs],
        outputs=[tensors.index(y) for y in source.outputs],
        customOptions=list(source.custom_options) if source.custom_options else None,
    )
    if source.options:
        name = OPTION_TABLES.get(source.kind, source.kind.title().replace("_", "") + "Options")
        table.builtinOptionsType = getattr(schema.BuiltinOptions, name)
        table.builtinOptions = filled(getattr(schema, f"{name}T")(), **source.options)
    return table


def describe(*outputs):
    """The model as LiteRT's schema objects, for a test to alter before `pack`. Tensor `i` has buffer `i + 1`."""
    tensors, operators = in_order(outputs)
    graph = filled(
        schema.SubGraphT(),
        tensors=[tensor_table(tensor, index) for index, tensor in enumerate(tensors)],
        operators=[operator_table(source, index, tensors) for index, source in enumerate(operators)],
        inputs=[index for index, tensor in enumerate(tensors) if tensor.feed is not None],
        outputs=[tensors.index(tensor) for tensor in outputs],
    )
    contents = [None if x.data is None else np.frombuffer(x.data.tobytes(), np.uint8) for x in tensors]
    buffers = [filled(schema.BufferT(), data=data) for data in (None, *contents)]
    codes = list(map(code_table, operators))
    return filled(schema.ModelT(), version=3, subgraphs=[graph], operatorCodes=codes, buffers=buffers)


def pack(model):
    builder = flatbuffers.Builder(0)
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def build(*outputs):
    """The bytes of the file."""
    return pack(describe(*outputs))


def feeds_of(*outputs):
    """The arrays for the model's inputs, in their order."""
    return [tensor.feed for tensor in in_order(outputs)[0] if tensor.feed is not None]


def run_minirt(data, feeds, **options):
    """Every end-to-end test goes through here. Arrays in the order of the inputs, and of the outputs."""
    results = minirt.load(data, **options)(*feeds)
    return list(results) if isinstance(results, tuple) else [results]


def run_references(data, feeds):
    """The same by the ops' references alone, with no pass and no plan."""
    program = parse(data)
    results = by_references(program, {spec.name: array for spec, array in zip(program.inputs, feeds, strict=True)})
    return [results[spec.name] for spec in program.outputs]


def run_litert(data, feeds, kernels=OpResolverType.BUILTIN_REF):
    interpreter = Interpreter(model_content=data, experimental_op_resolver_type=kernels)
    inputs = interpreter.get_input_details()
    for details, array in zip(inputs, feeds, strict=True):
        interpreter.resize_tensor_input(details["index"], array.shape)
    interpreter.allocate_tensors()
    for details, array in zip(inputs, feeds, strict=True):
        interpreter.set_tensor(details["index"], array)
    interpreter.invoke()
    return [interpreter.get_tensor(details["index"]) for details in interpreter.get_output_details()]


def run(*outputs):
    """What minirt gives for the arrays that the inputs were made with."""
    return run_minirt(build(*outputs), feeds_of(*outputs))


def assert_close(got, want, steps=0, tolerance=1e-5):
    """Floats may differ by `tolerance` of the largest value, integers by `steps`."""
    assert [(y.shape, y.dtype) for y in got] == [(y.shape, y.dtype) for y in want]
    for have, expected in zip(got, want, strict=True):
        largest = np.abs(expected[np.isfinite(expected)].astype(np.float64)).max(initial=0)
        allowed = tolerance * largest if expected.dtype.kind == "f" else steps
        np.testing.assert_allclose(have.astype(np.float64), expected.astype(np.float64), rtol=0, atol=allowed)


def check(*outputs, steps=0, tolerance=1e-5, kernels=OpResolverType.BUILTIN_REF):
    """Assert that minirt and its references agree with LiteRT's reference kernels."""
    data, feeds = build(*outputs), feeds_of(*outputs)
    expected = run_litert(data, feeds, kernels)
    assert_close(run_references(data, feeds), expected, steps, tolerance)
    assert_close(run_minirt(data, feeds), expected, steps, tolerance)
    free = {spec.name: [None] * len(spec.shape) for spec in parse(data).inputs}
    assert_close(run_minirt(data, feeds, shapes=free), expected, steps, tolerance)
