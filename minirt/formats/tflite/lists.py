"""Finds where a loop sets an entry of a list, which TensorFlow's converter spells as

    concatenate(list[:i], item, list[i + 1:])

Those slices have other shapes in each turn. As one operator, all the turns share a plan.
"""

from collections.abc import Sequence

from minirt.core.immutable import replace
from minirt.formats.tflite.options import read_options
from minirt.formats.tflite.schema import FileTensor, Operator

SET_ITEM = "CONCATENATION into a list"


def holds(tensor: FileTensor | None, number: int) -> bool:
    return bool(tensor and tensor.data is not None and (tensor.data == number).all())


def with_list_updates(operators: Sequence[Operator]) -> list[Operator]:
    makers = {tensor: operator for operator in operators for tensor in operator.outputs}

    def inputs_of(tensor: FileTensor | None, kind: str, count: int) -> Sequence[FileTensor | None]:
        maker = tensor and makers.get(tensor)
        return maker.inputs if maker and (maker.kind, len(maker.inputs)) == (kind, count) else [None] * count

    def first_entry(vector: FileTensor | None, rest: int) -> FileTensor | None:
        """The scalar that starts a vector whose other entries are all `rest`."""
        head, tail = inputs_of(vector, "CONCATENATION", 2)
        return inputs_of(head, "RESHAPE", 2)[0] if holds(tail, rest) else None

    def rewritten(operator: Operator) -> Operator:
        if operator.kind != "CONCATENATION" or len(operator.inputs) != 3:
            return operator
        before, item, after = operator.inputs
        whole, start, sizes = inputs_of(before, "SLICE", 3)
        same, later_start, later_sizes = inputs_of(after, "SLICE", 3)
        index = first_entry(sizes, -1)
        addend, one = inputs_of(following := first_entry(later_start, 0), "ADD", 2)
        is_next = index and following and addend is index and index.shape == () and holds(one, 1)
        if not (is_next and whole is same and holds(start, 0) and holds(later_sizes, -1)):
            return operator
        is_plain = not any(vars(read_options(operator, "ConcatenationOptions")).values())
        is_one = item and (item.signature or ())[:1] == (1,)
        return replace(operator, kind=SET_ITEM, inputs=(whole, item, index)) if is_plain and is_one else operator

    return [*map(rewritten, operators)]
