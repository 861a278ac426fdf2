from tests.builtin.sandbox.support import machine

__all__ = ["machine"]
