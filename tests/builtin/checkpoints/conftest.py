from tests.builtin.sandbox.support import confined, machine

__all__ = ["confined", "machine"]
