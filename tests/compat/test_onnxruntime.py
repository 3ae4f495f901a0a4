"""The same calls on onnxruntime and on its stand-in."""

import numpy as np
import onnx
import onnxruntime as real
import pytest

import minirt
from minirt.compat import onnxruntime as stand_in
from tests.compat.differences import compare, failure
from tests.tflite_models import noise


def parsed(graph, ir_version=10, opset=21):
    return onnx.parser.parse_model(f'<ir_version: {ir_version}, opset_import: ["": {opset}]> graph {graph}')


TWO_OUTPUTS = "(float[n,3] x) => (float[n,3] y, float[n,3] z) { y = Neg(x) z = Abs(x) }"


def opened(ort, graph=TWO_OUTPUTS, options=None):
    return ort.InferenceSession((parsed(graph) if isinstance(graph, str) else graph).SerializeToString(), options)


def ports(arguments):
    return [(each.name, each.type, each.shape, str(each)) for each in arguments]


def test_an_input_that_is_declared_a_scalar_keeps_the_axes_that_it_is_given():
    def observe(ort):
        session = opened(ort, "(float x) => (float y) { y = Neg(x) }")
        for x in (noise(1), noise(), noise(1, 1), noise(2, 3)):
            value = ort.OrtValue.ortvalue_from_numpy(x)
            yield session.run(None, {"x": x}), session.run_with_ort_values(None, {"x": value})[0].numpy()
        yield session.run(None, {"x": [2.0]}), ports(session.get_inputs())

    compare(observe, real, stand_in)


@pytest.mark.parametrize("x", ["[2,3]", "[n,3]", "[?,3]", "[n,m]"])
@pytest.mark.parametrize("y", ["[]", "[?,?]", "[a,b]", "[3,1]", "[4,n]", "[6]"])
def test_an_outputs_shape_is_inferred_and_merged_with_the_declared_one(x, y):
    graph = f"(float{x} x) => (float{y} y) {{ y = Transpose(x) }}"
    compare(lambda ort: ports(opened(ort, graph).get_outputs()), real, stand_in)


@pytest.mark.parametrize(
    "nodes",
    [
        "y = Concat<axis=0>(x, x)",
        "y = ArgMax<axis=1>(x)",
        "y = MaxPool<kernel_shape=[400], strides=[160]>(x)",
        "s = Constant<value_ints=[0]>() e = Constant<value_ints=[5000]>() y = Slice(x, s, e, s)",
        "y = If(c) <then_branch=a () => (float[] p) { p = Neg(x) }, else_branch=b () => (float[] q) { q = Abs(x) }>",
    ],
)
def test_an_output_without_a_type_has_no_size_fixed_that_may_vary(nodes):
    model = parsed(f"(float[n,3,t] x, bool c) => (float[] y) {{ {nodes} }}")
    model.graph.output[0].ClearField("type")
    compare(lambda ort: ports(opened(ort, model).get_outputs()), real, stand_in)


@pytest.mark.parametrize(("method", "key"), [("name", "n"), ("denotation", "data_batch")])
def test_an_override_fixes_a_free_size(method, key):
    model = parsed(TWO_OUTPUTS)
    model.graph.input[0].type.tensor_type.shape.dim[0].denotation = "DATA_BATCH"

    def observe(ort):
        options = ort.SessionOptions()
        override = getattr(options, f"add_free_dimension_override_by_{method}")
        override(key, 4)
        session = opened(ort, model, options)
        override(key, 5)
        yield ports(session.get_inputs() + session.get_outputs()), session.run(None, {"x": noise(4, 3)})
        with pytest.raises(Exception, match=r"Expected: 4|expects shape \(4, 3\)"):
            session.run(None, {"x": noise(1, 3)})

    compare(observe, real, stand_in)


@pytest.mark.parametrize("ir_version", [3, 4])
def test_weights_that_are_inputs_too_are_listed(ir_version):
    model = parsed("(float[2] x, float[2] w) => (float[2] y) <float[2] w = {1, 2}> { y = Add(x, w) }", ir_version, 8)
    compare(lambda ort: [ports(opened(ort, model).get_overridable_initializers())], real, stand_in)


def test_a_value_is_an_array_to_numpy_and_shares_only_dense_memory():
    def observe(ort):
        for array in (noise(2, 3), noise(3, 2).T):
            value = ort.OrtValue.ortvalue_from_numpy(array)
            yield np.asarray(value), np.asarray(value, np.float64)
            array[0] = 7
            np.asarray(value)[1, 0] = 8
            np.array(value)[1, 1] = 9
            yield array, value.numpy()
            value.update_inplace(ort.OrtValue.ortvalue_from_numpy(noise(2, 3, seed=1)))
            yield array, value.numpy()
        yield ort.OrtValue.ortvalue_from_shape_and_type([2], onnx.TensorProto.INT64).data_type()

    compare(observe, real, stand_in)


def test_a_binding_gives_the_values_that_are_bound_now():
    def observe(ort):
        session = opened(ort)
        binding = session.io_binding()
        binding.bind_cpu_input("x", noise(1, 3))
        yield failure(session.run_with_iobinding, binding)
        binding.bind_output("z")
        binding.bind_output("y")
        session.run_with_iobinding(binding)
        first = binding.get_outputs()
        copies = binding.copy_outputs_to_cpu()
        binding.bind_cpu_input("x", noise(1, 3, seed=1))
        session.run_with_iobinding(binding)
        yield [value.numpy() for value in first], copies
        binding.bind_cpu_input("x", noise(2, 3))
        yield failure(session.run_with_iobinding, binding)
        binding.bind_output("y")
        binding.bind_ortvalue_output("z", ort.OrtValue.ortvalue_from_numpy(noise(2, 3)))
        session.run_with_iobinding(binding)
        yield [value.numpy() for value in first], binding.copy_outputs_to_cpu()
        binding.bind_ortvalue_output("z", ort.OrtValue.ortvalue_from_numpy(noise(2, 3, seed=2)))
        yield binding.copy_outputs_to_cpu(), failure(opened(ort).run_with_iobinding, binding)
        binding.clear_binding_outputs()
        yield binding.get_outputs(), binding.copy_outputs_to_cpu()

    compare(observe, real, stand_in)


def test_an_address_is_bound_with_either_kind_of_type():
    def observe(ort):
        session = opened(ort)
        binding = session.io_binding()
        for x in (noise(2, 3), noise(0, 3)):
            y = np.zeros_like(x)
            binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data if x.size else 0)
            binding.bind_output("y", "cpu", 0, onnx.TensorProto.FLOAT, y.shape, y.ctypes.data)
            session.run_with_iobinding(binding)
            yield y, failure(binding.bind_output, "y", shape=y.shape, buffer_ptr=y.ctypes.data)

    compare(observe, real, stand_in)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda binding: binding.bind_output("y") or binding.get_outputs(), "'y' has no value until"),
        (lambda binding: binding.bind_cpu_input("x", [0.1]), "NumPy array, got list"),
        (lambda binding: binding.bind_ortvalue_output("y", noise(1, 3)), "expected an OrtValue, got ndarray"),
    ],
)
def test_a_misused_binding_says_so(call, cause):
    with pytest.raises(minirt.MinirtError, match=cause):
        call(opened(stand_in).io_binding())
