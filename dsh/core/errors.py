"""The one base class of errors that users are meant to read."""

from collections.abc import Iterable


class DshError(Exception):
    """What went wrong and where, with a hint that says what to do about it."""

    def __init__(self, message: str, hint: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.hint = hint


def describe(error: BaseException) -> str:
    """Describe an exception in one phrase, with its type unless it was written for users."""
    if isinstance(error, DshError):
        return error.message
    if isinstance(error, SystemExit):
        return f"it called sys.exit({error.code!r})"
    if isinstance(error, BaseExceptionGroup):
        return "; ".join(describe(each) for each in error.exceptions)
    return f"{type(error).__name__}: {error}".removesuffix(": ")


def did_you_mean(name: str, candidates: Iterable[str]) -> str:
    """Return ` (did you mean 'x'?)` for the nearest candidate, or "" if none is near."""
    import difflib

    nearest = difflib.get_close_matches(name, list(candidates), n=1, cutoff=0.5)
    return f" (did you mean {nearest[0]!r}?)" if nearest else ""


def indent(text: str) -> str:
    """Set another program's output off, below the first line of a message."""
    return "\n".join(f"  {line}".rstrip() for line in text.strip().splitlines())
