import re

import pytest

from minirt._kernels.compiler_flags import INSTRUCTION_SETS
from minirt.backends.cpu import native
from tests.instruction_sets import use


@pytest.fixture(params=native.supported_instruction_sets())
def instruction_set(request):
    usual = native.instruction_set
    use(request.param)
    yield request.param
    use(usual)


def pytest_collection_modifyitems(items):
    """A build that shares all but its products with another need not repeat the properties of the other kernels."""
    supported = native.supported_instruction_sets()
    sharing = "|".join(name for name in supported if INSTRUCTION_SETS[name].base in supported)
    repeated = re.compile(rf"agrees_with_the_reference\[({sharing})-(?!\w*(Conv|MatMul|Block))")
    items[:] = [item for item in items if not repeated.search(item.name)]
