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
        if os.getpid() != parent:  # reporting an exception would import too
            os.write(2, f"{name} was imported between fork and exec\n".encode())
            os._exit(99)
        return real_import(name, *arguments, **options)

    monkeypatch.setattr(builtins, "__import__", checked_import)
