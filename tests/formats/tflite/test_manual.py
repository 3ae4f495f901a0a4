import re
from pathlib import Path

from minirt.formats.tflite.lists import SET_ITEM
from minirt.formats.tflite.operators import BUILTIN, CUSTOM
from minirt.formats.tflite.scope import OWN_OPERATORS


def test_the_manual_lists_exactly_the_operators_that_exist():
    page = (Path(__file__).parents[3] / "docs" / "tflite.md").read_text()
    table = page.split("## Operators")[1].split("\n\n")[1]
    assert set(re.findall(r"`(\w+)`", table)) == {*BUILTIN, *CUSTOM, *OWN_OPERATORS} - {SET_ITEM}
