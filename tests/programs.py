from minirt.graph.builder import Builder
from minirt.graph.ir import Value


def by_references(program, feeds):
    """The outputs with no pass and no plan: with constants for inputs, the builder folds everything."""
    builder = Builder(fold_weights=True)
    values = {name: Value.of(array) for name, array in feeds.items()}
    program.expand(builder, program.instructions, values)
    return {spec.name: builder.data(program.look_up(spec.name, values)) for spec in program.outputs}
