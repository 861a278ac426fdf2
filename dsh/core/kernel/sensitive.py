"""How a plugin says which changes to its row need the user's consent."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Sensitive:
    """Marks a field of a `Config`, as in `Annotated[str, Sensitive("moves the endpoint")]`."""

    meaning: str
    """What a change does, in words that follow "This change"."""
