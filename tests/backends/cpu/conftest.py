import pytest

from minirt.backends.cpu import native
from tests.instruction_sets import use


@pytest.fixture(params=native.supported_instruction_sets())
def instruction_set(request):
    usual = native.instruction_set
    use(request.param)
    yield request.param
    use(usual)
