"""Text for the user and the model that several plugins write alike."""

from dsh import printable, warn


class Warnings:
    """Gives each warning once, for a check that runs again at every turn."""

    def __init__(self) -> None:
        self._given: set[str] = set()

    def once(self, message: str, hint: str | None = None) -> None:
        if message not in self._given:
            self._given.add(message)
            warn(message, hint)


def list_entry(name: str, description: str, chars: int) -> str:
    """Return `- name: description`, with the description cut to `chars` characters."""
    if not chars:
        return f"- {name}"
    text = description[: chars + 1]
    text = text if text.isprintable() else printable(text)
    if len(text) > chars:
        # Cut at a space if possible: half a secret would not be recognised, and so not redacted.
        text = f"{text[: chars - 1].rsplit(' ', 1)[0]}…"
    return f"- {name}: {text}"
