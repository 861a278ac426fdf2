"""What `--verbose` adds to a message."""

import sys

from dsh.core.errors import DshError
from dsh.core.secrets import without_passwords
from dsh.core.terminal import show, warn


def show_traceback(error: BaseException) -> None:
    """With `--verbose`, print the error's traceback, or the one that a trial left in its notes."""
    if "--verbose" in sys.argv:
        import traceback

        from dsh.core.redaction import redact

        notes = getattr(error, "__notes__", [])
        parts = traceback.format_exception(error) if error.__traceback__ else notes
        show(redact(without_passwords("".join(parts))), end="")


def warn_of(problem: DshError) -> None:
    show_traceback(problem)
    warn(problem.message, problem.hint)
