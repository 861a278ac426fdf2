import pytest

from tests.builtin.sandbox.support import machine

__all__ = ["machine"]


@pytest.fixture
def files(machine):
    return machine.boot()
