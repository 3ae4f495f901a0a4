"""minirt's copy of the schema, against the classes that were generated from it."""

import inspect
import re

import pytest
import tflite

from minirt.formats.tflite import layouts
from minirt.formats.tflite.layouts import fields_of

FLAGS = {"?": "Bool", "b": "Int8", "B": "Uint8", "H": "Uint16", "i": "Int32", "I": "Uint32", "q": "Int64"}
FLAGS |= {"Q": "Uint64", "f": "Float32"}


def names_of(enum):
    return {number: name for name, number in vars(enum).items() if name[0] != "_"}


@pytest.mark.parametrize("kind", [kind for kind in layouts.LAYOUTS if hasattr(tflite, kind)])
def test_each_field_has_its_slot_its_type_and_its_default(kind):
    generated = getattr(tflite, kind)
    fields = {name: field for name, field in fields_of(kind).items() if not name.startswith("unused")}
    assert len(fields) == sum(hasattr(tflite, f"{kind}Add{name}") for name in vars(generated))
    for name, (slot, code, default) in fields.items():
        source = inspect.getsource(getattr(generated, name.title().replace("_", "")))
        assert f"Offset({4 + 2 * slot})" in source
        assert code.startswith("[") == ("self, j" in source)
        if code.strip("[]") in FLAGS:
            assert f"{FLAGS[code.strip('[]')]}Flags" in source
            assert eval(["0", *re.findall(r"return (-?[\d.]+|True|False)\n", source)][-1]) == default


def test_the_enumerations():
    assert names_of(tflite.BuiltinOperator) == layouts.OPERATOR_NAMES
    assert names_of(tflite.ActivationFunctionType) == layouts.ACTIVATION_NAMES
    assert {number: name.lower() for number, name in names_of(tflite.TensorType).items()} == layouts.TYPE_NAMES
    assert {number: name for number, (name, _) in layouts.OPTION_TABLES.items()}.items() <= names_of(
        tflite.BuiltinOptions
    ).items()
