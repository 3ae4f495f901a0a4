"""The operators that minirt takes from TFLite files: a table for each family, by the names in the schema."""

from minirt.formats.tflite.operators import custom, elementwise, indexing, matrices, movement, reductions, windows

FAMILIES = (elementwise, indexing, matrices, movement, reductions, windows)
BUILTIN = {row.op_type: row for family in FAMILIES for row in family.TABLE}
CUSTOM = {row.op_type: row for row in custom.TABLE}
