import pytest

from minirt.backends.cpu import native


@pytest.fixture(params=native.supported_instruction_sets())
def instruction_set(request):
    usual = native.instruction_set
    native.use(request.param)
    yield request.param
    native.use(usual)
