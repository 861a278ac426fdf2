import builtins
import os

import pytest

from tests.builtin.sandbox.support import confined, machine

__all__ = ["confined", "machine"]


@pytest.fixture(autouse=True)
def no_import_after_a_fork(monkeypatch):
    """Such an import hangs if another thread was importing that module. Make it always fail."""
    parent, real_import = os.getpid(), builtins.__import__

    def checked_import(name, *arguments, **options):
        assert os.getpid() == parent, f"{name} was imported between fork and exec"
        return real_import(name, *arguments, **options)

    monkeypatch.setattr(builtins, "__import__", checked_import)
