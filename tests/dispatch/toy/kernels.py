from minirt.dispatch.registry import built_in


@built_in("Relu").device("toy").label("masked").dtype("float32").register
def relu(node, bench):
    bench.add_python(lambda inputs: [inputs[0] * (inputs[0] > 0)], node)
