"""Handle `[redacted: NAME]` marks in a model's arguments: restore their secrets, or refuse them."""

import itertools
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from dsh.core.frozen import freeze
from dsh.core.llm.messages import to_json
from dsh.core.redaction import REDACTOR, marks_in, masked
from dsh.core.secret_files import has_key_header, is_secret_file
from dsh.core.secrets import in_any_text, in_secret_file
from dsh.core.session.log import Session
from dsh.core.tools.calls import ToolCall, ToolError

_MARK = r"\[redacted: ([\w.-]+)\]"


class MaskedFile:
    """A file's text with marks for its secrets, which can be restored after an edit.

    A tool that edits `text`, and not the raw file, can neither split a secret nor probe for it.
    """

    def __init__(self, call: ToolCall, path: Path, text: str) -> None:
        self._session, self._path = call.session, path
        workspace = call.workspace.resolve()
        place = path.relative_to(workspace) if path.is_relative_to(workspace) else path
        self._is_secret = is_secret_file(place)
        self._values = self._learn(text)
        spans = REDACTOR.spans(text, lines=self._values)
        self.text = masked(text, spans)
        # The originals of each mark, in order. The file may also contain a mark literally.
        hidden = [(start, mark, text[start:end]) for start, end, mark in spans]
        literal = [(each.start(), each[0], each[0]) for each in re.finditer(_MARK, text)]
        self._originals: dict[str, list[str]] = {}
        for _, mark, original in sorted(hidden + literal):
            self._originals.setdefault(mark, []).append(original)
        self.marks = {mark for _, mark, _ in hidden}
        """The marks in `text` that hide a secret."""

    def note_shown(self) -> None:
        """Record that the model was shown `text`, and so knows what its marks stand for."""
        REDACTOR.files_shown.add(self._path)

    def restored(self, revised: str, given: str) -> str:
        """Return `revised` with the secrets restored. `given` is the part that the model wrote."""
        foreign = re.sub(_MARK, lambda each: "" if each[0] in self._originals else each[0], given)
        refuse_marks(foreign, self._session)
        used = marks_in(given) & marks_in(list(self.marks))
        if used and self._path not in REDACTOR.files_shown and used & _inherited(self._session):
            raise ToolError("marks were given anew when this session resumed; read the file again")
        originals = {mark: self._in_order(mark, revised) for mark in self.marks}
        parts, places, size = [], {}, 0
        for part in re.split(r"(\[redacted: [\w.-]+\])", revised):
            original = next(originals[part]) if part in originals else part
            if original != part:
                places[size] = part, original
            parts.append(original)
            size += len(original)
        text = "".join(parts)
        if places:
            self._check_hidden(text, places)
        return text

    def _in_order(self, mark: str, revised: str) -> Iterator[str]:
        if len(set(originals := self._originals[mark])) == 1:
            return itertools.repeat(originals[0])
        if revised.count(mark) != len(originals):
            raise ToolError(f"{mark} is both a secret and plain text in this file; keep each one")
        return iter(originals)

    def _check_hidden(self, text: str, places: dict[int, tuple[str, str]]) -> None:
        """Raise unless each restored secret stays hidden, even in a run that sees only `text`."""
        values = {value for _, value in places.values()}
        kept = self._learn(text, only=values)
        lost = {
            value
            for value, was_sure in self._values.items()
            if (value not in kept or (was_sure and not kept[value])) and not REDACTOR.is_key(value)
        }
        hidden = bytearray(len(text))
        for start, end, _ in REDACTOR.spans(text, lines=kept):
            hidden[start:end] = b"\1" * (end - start)
        for start, (mark, value) in places.items():
            if value in lost or 0 in hidden[start : start + len(value)]:
                raise ToolError(
                    f"this change would reveal the secret that {mark} stands for; keep it whole, "
                    "after a name that says that it is one, such as PASSWORD or TOKEN",
                    "INVALID_ARGS",
                )

    def _learn(self, text: str, only: set[str] | None = None) -> dict[str, bool]:
        """Learn the secrets in `text`. Returns each value, and whether it is certainly a secret."""
        if self._is_secret or has_key_header(self._path, text):
            held = in_secret_file(self._path.name, text)
            held = {x: is_sure for x, is_sure in held.items() if not only or x.value in only}
            REDACTOR.learn_from(text, held)
            return {x.value: held[x] for x in sorted(held, key=held.__getitem__)}
        REDACTOR.guess(guessed := [x for x in in_any_text(text) if not only or x.value in only])
        return {each.value: True for each in guessed}


def with_real_paths(args: dict[str, Any], takes_marks: Mapping[str, str], workspace: Path) -> Any:
    """Replace each path that holds a mark with the existing path that redacts to it, if any."""
    paths = {
        name: _real_path(given, workspace)
        for name, given in args.items()
        if takes_marks.get(name) == "path" and isinstance(given, str) and marks_in(given)
    }
    return freeze({**args, **paths}) if paths else args


def _real_path(given: str, workspace: Path) -> str:
    parts: list[str] = []
    for part in given.split("/"):
        real = {}
        directory = workspace / os.path.expanduser("".join(f"{each}/" for each in parts))
        with suppress(OSError, ValueError):
            names = os.listdir(directory) if marks_in(part) else []
            real = dict(zip(REDACTOR.redact(names), names, strict=True))
        parts.append(real.get(part, part))
    return "/".join(parts)


def refuse_marks(value: Any, session: Session | None) -> None:
    """Refuse a value that holds a mark: a tool would write the mark in the secret's place."""
    if (names := marks_in(value)) and (ours := names & (REDACTOR.marked | _inherited(session))):
        raise ToolError(
            f"[redacted: {min(ours)}] stands for a secret that you have not seen. Only write and "
            "edit can put it back, in the file that holds it, as read shows it now. Elsewhere, "
            "leave it out, or have a command read the secret from where it is",
            "INVALID_ARGS",
        )


def _inherited(session: Session | None) -> set[str]:
    """Return the marks in the messages from earlier processes. Which were real is not recorded."""
    return marks_in(to_json(list(session.inherited))) if session else set()
