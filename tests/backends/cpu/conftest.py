import pytest

from minirt.backends.cpu import native


@pytest.fixture(params=native.supported_instruction_sets())
def instruction_set(request, monkeypatch):
    monkeypatch.setattr(native, "instruction_set", request.param)
    return request.param
