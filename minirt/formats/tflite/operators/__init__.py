"""The operators that minirt takes from TFLite files: a table for each family, by the names in the schema."""

from minirt.formats.tflite.operators import (
    custom,
    elementwise,
    indexing,
    matrices,
    movement,
    recurrent,
    reductions,
    shapes,
    signal,
    slicing,
    windows,
)

BUILTIN = {
    kind: converter
    for family in (elementwise, indexing, matrices, movement, recurrent, reductions, shapes, signal, slicing, windows)
    for kind, converter in family.CONVERTERS.items()
}
CUSTOM = custom.CONVERTERS
