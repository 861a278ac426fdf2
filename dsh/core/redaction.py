"""Track the secrets that this process has seen, and redact them from its output.

A secret is replaced by a mark, `[redacted: NAME]`, wherever it occurs, with two exceptions that
keep other text readable. A secret that is an ordinary word is hidden only after its name. A value
that the project already shows is hidden only in the form that its file of secrets has.
"""

import json
import os
import re
import threading
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

from dsh.core.secret_files import is_fixture, is_secret_file
from dsh.core.secrets import (
    Secret,
    in_any_text,
    in_secret_file,
    in_setting,
    in_settings,
    in_settings_file,
    is_distinctive,
    is_random,
    looks_secret,
)
from dsh.core.substrings import Substrings

# A mark, allowing for the backslashes that a model adds for a shell or a regular expression.
_MARK = r"\[redacted:\\? ?([\w.-]+)\\*\]"
# Longer than any token. A run that goes on beyond it is data, and may be cut anywhere.
_WORD_REACH = 256
# Matches the reversed text before a value: punctuation and quotes, then the value's name.
_LEAD = re.compile(r"""([ \t"'\\:=>,(]{1,40})((?:[\w.-](?!\\))*)""")
# What read, grep, a diff and the key of a JSON value put before a line, and then its indentation.
_LINE_START = re.compile(
    r"""(\A|[\r\n])([-+]|[ \d]*\d\t|.*[:-]\d+[:-]|\w+: ")?[ \t]*+(- )?["']?\Z"""
)

Witness = Callable[[Collection[str]], Iterable[tuple[str, str | None]]]


class Span(NamedTuple):
    start: int
    end: int
    mark: str


@dataclass
class _Known:
    name: str
    is_global: bool = False
    """Whether it is certain and distinctive enough to be hidden wherever it occurs."""
    names: set[str] = field(default_factory=set)
    leads: set[str] = field(default_factory=set)
    """The prefixes that it has in its source, such as `DB_PASSWORD=`. "" means a whole line."""
    is_key: bool = False
    """Whether it is a random value that dsh was given. No project file can make it public."""


class Redactor:
    def __init__(self) -> None:
        self._lock = threading.RLock()
        self.tell: Callable[[str, str], None] = lambda name, value: None
        """In an isolated plugin's process, passes on to dsh each secret that it is given."""
        self.forget()

    def forget(self) -> None:
        self.keys: set[str] = set()
        """The variables that plugins use as keys. They are secrets, whatever their values."""
        self.marked: set[str] = set()
        """The names that marks have used."""
        self.sources: dict[object, Callable[[], Iterable[Secret]]] = {}
        """Called before each redaction, since a key may be stored at any time."""
        self.files_shown: set[Path] = set()
        """The files that a model has seen with this process's marks."""
        self._known: dict[str, _Known] = {}
        self._finder = Substrings()
        self._marks: dict[str, str] = {}
        self._name_counts: Counter[str] = Counter()
        self._witnesses: list[Witness] = []
        self._public: dict[str, bool] = {}
        self._given: set[tuple[str, str]] = set()
        self._variables: set[tuple[str, str]] = set()
        self._model_written: set[str] = set()

    def learn(self, secrets: Iterable[Secret]) -> None:
        if found := list(secrets):
            self._refresh()  # first, since a mark keeps the first name, and a key's is best
            self._add_given(found)
            for name, value in found:
                self.tell(name, value)

    def learn_from(self, text: str, found: dict[Secret, bool]) -> None:
        """Learn a file's secrets and their prefixes. Only certain secrets are hidden everywhere."""
        with self._lock:
            self._refresh()
            named: dict[str, set[str]] = {}
            for secret, is_sure in found.items():
                self._add(secret, is_sure)
                named.setdefault(secret.value, {"value", "default"}).add(secret.name.lower())
                if is_sure:
                    self.tell(*secret)
            for start, value in Substrings(named.keys() & self._known.keys()).find(text):
                lead, name = _lead(before := text[max(start - 120, 0) : start])
                if typed := re.search(r"([\w.-]++): [^=\n]++= ?[\"']\Z", before):  # NAME: str = "
                    name = typed[1].lower()
                end = start + len(value)
                is_password = text.startswith("@", end)
                if _is_whole_line(text, start, end):
                    self._known[value].leads.add("")
                elif name in named[value] or is_password:
                    self._known[value].leads.add(lead)

    def guess(self, secrets: Iterable[Secret]) -> None:
        """Learn values that only look secret. Any that the project shows stay visible."""
        with self._lock:
            self._refresh()
            for secret in secrets:
                self._add(secret)

    def add_witness(self, witness: Witness) -> Callable[[], None]:
        def change(witnesses: list[Witness]) -> None:
            with self._lock:
                self._witnesses, self._public = witnesses, {}

        change([*self._witnesses, witness])
        return lambda: change([each for each in self._witnesses if each is not witness])

    def excuse(self, value: Any) -> None:
        """Exempt secrets that the model wrote itself, such as a test's password."""
        with self._lock:
            found = in_settings("\n".join(_texts(value)))
            self._model_written |= {each.value for each in found if each.value not in self._known}

    def is_key(self, value: str) -> bool:
        return value in self._known and self._known[value].is_key

    def secret_variables(self) -> set[str]:
        with self._lock:
            self._refresh()
            return {
                name
                for name, value in os.environ.items()
                if name in self.keys or looks_secret(name, value) or self._hidden(value)
            }

    def redact(self, value: Any) -> Any:
        """Return text or JSON with each secret replaced by `[redacted: NAME]`."""
        with self._lock:
            self.guess(in_any_text(whole := "\n".join(_texts(value))))
            if not self._finder.find(whole):
                return value
            self._hidden(whole)  # so that a witness is asked once, about all of them
            return _mapped(value, lambda text, key: masked(text, self.spans(text, key)))

    def spans(self, text: str, key: str = "", lines: Collection[str] = ()) -> list[Span]:
        """Find the secrets in `text`.

        `key` is the JSON key of `text`, if any. `lines` are the secrets of the file that `text`
        came from, which are hidden when they fill a line.
        """
        with self._lock:
            prefix = f'{key}: "' if key else ""
            places: list[tuple[int, int, str]] = []
            for start, value in self._hidden(prefix + text, lines):
                start, end = start - len(prefix), start - len(prefix) + len(value)
                # Merge overlaps, or part of a secret would show.
                if places and start < places[-1][1]:
                    places[-1] = places[-1][0], max(end, places[-1][1]), places[-1][2]
                elif start >= 0:
                    places.append((start, end, self._known[value].name))
            return [
                Span(start + line.start(), start + line.end(), self._mark(line[0], name))
                for start, end, name in places
                for line in re.finditer(r"[^\r\n]+", text[start:end])  # lines keep their numbers
            ]

    def _hidden(self, text: str, lines: Collection[str] = ()) -> list[tuple[int, str]]:
        found, surely = [], []
        for start, value in self._finder.find(text):
            known, end = self._known[value], start + len(value)
            before, after = text[max(start - 120, 0) : start], text[end : end + 2]
            stands_alone = not re.match(r"[\w(\[-]|\.\w", after)
            lead, name = _lead(before) if stands_alone else ("", "")
            is_line = "" in known.leads and _is_whole_line(text, start, end)
            if known.is_key or (lead and lead in known.leads) or (is_line and value in lines):
                surely.append((start, value))
            elif (
                known.is_global or is_line or (stands_alone and _follows(known, lead, name, after))
            ):
                found.append((start, value))
        self._judge({value for _, value in found})
        return sorted(surely + [each for each in found if not self._public[each[1]]])

    def _judge(self, values: set[str]) -> None:
        """Ask the witnesses which values are public.

        A random value in a committed file stays hidden, since it is a leak, unless the file is a
        fixture.
        """
        if new := {each for each in values if each not in self._public}:
            self._public |= dict.fromkeys(new, False)
            for witness in self._witnesses:
                for value, file in witness(new):
                    if file is None or not is_secret_file(file):
                        self._public[value] |= not (file and is_random(value)) or is_fixture(file)

    def _mark(self, text: str, name: str) -> str:
        """Return a distinct mark for each spelling of each secret, so that it can be restored."""
        while text not in self._marks:
            self._name_counts[name] += 1
            label = name if (number := self._name_counts[name]) == 1 else f"{name}.{number}"
            if label not in self.marked:
                self.marked.add(label)
                self._marks[text] = f"[redacted: {label}]"
        return self._marks[text]

    def _add(self, secret: Secret, is_sure: bool = True) -> list[_Known]:
        name, value = re.sub(r"[^\w.-]+", "_", secret.name) or "secret", secret.value.strip()
        if not value or value in self._model_written or value == name:
            return []
        is_global = is_sure and is_distinctive(value)
        added = []
        for spelling in _spellings(value) if is_global else [value]:
            added.append(known := self._known.setdefault(spelling, _Known(name)))
            known.is_global |= is_global
            known.names.add(name.lower())
            self._finder.add(spelling)
        return added

    def _add_given(self, secrets: Iterable[Secret]) -> None:
        with self._lock:
            for name, value in (each for each in secrets if each not in self._given):
                self._given.add((name, value))
                for known in self._add(Secret(name, value)):
                    known.leads.add(f"{name}=")
                    known.is_key |= known.is_global and is_random(value)

    def _refresh(self) -> None:
        with self._lock:
            self._add_given(Secret(name, os.environ.get(name, "")) for name in sorted(self.keys))
            for source in self.sources.values():
                self._add_given(source())
            for variable in sorted({*os.environ.items()} - self._variables):
                self._variables.add(variable)
                self._add_given(in_setting(*variable))


# One for the process, like its environment and its terminal: a secret that one plugin was given
# must not be shown by another, nor by an error after both have unloaded.
REDACTOR = Redactor()


def redact(value: Any) -> Any:
    """Return text or JSON with each secret replaced by `[redacted: NAME]`."""
    return REDACTOR.redact(value)


def holds_secret(text: str) -> bool:
    """Whether a text holds a secret that dsh knows. Unlike `redact`, it guesses at no new one."""
    REDACTOR.guess(())  # takes up keys that were stored meanwhile
    return bool(REDACTOR.spans(text))


def reserve_key(name: str) -> None:
    """Declare that a variable holds a plugin's key. It is redacted, and withheld from commands."""
    REDACTOR.keys.add(name)


def hide_secret(name: str, value: str) -> None:
    """Redact from now on a secret that came in some other way, such as from a vault."""
    REDACTOR.learn([Secret(name, value)])


def hide_secrets_of(settings: str, secret_file: str | None = None) -> None:
    """Redact from now on each secret in the text of a file of settings.

    Give `secret_file`, the file's name, if it is a file of secrets. Any value in it may then be a
    secret.
    """
    if secret_file is None:
        REDACTOR.learn_from(settings, dict.fromkeys(in_settings_file(settings), True))
    else:
        REDACTOR.learn_from(settings, in_secret_file(secret_file, settings))


def add_witness(witness: Witness) -> Callable[[], None]:
    """Tell redaction which values the project shows anyway. Returns a function that undoes this.

    `witness(values)` yields `(value, file)` for each value that a project file holds, or `(value,
    None)` if a path holds it. It must not rely on anything that a model could have written.
    """
    return REDACTOR.add_witness(witness)


def secret_variables() -> dict[str, bool]:
    """Map each variable that holds a secret to whether a plugin uses it as its key."""
    return {name: name in REDACTOR.keys for name in sorted(REDACTOR.secret_variables())}


def masked(text: str, spans: Iterable[Span]) -> str:
    parts, done = [], 0
    for start, end, mark in spans:
        parts += [text[done:start], mark]
        done = end
    return "".join([*parts, text[done:]])


def marks_in(value: Any) -> set[str]:
    """Return the names of the marks in text or JSON."""
    return {name for text in _texts(value) for name in re.findall(_MARK, text)}


def cut_end(text: str) -> str:
    """Drop the partial word at the end of a cut text: half a secret would not be redacted."""
    parted = re.search(rf"""[\s"'][^\s"']{{0,{_WORD_REACH}}}\Z""", text[-_WORD_REACH - 1 :])
    return text[: len(text) - len(parted[0]) + 1] if parted else text


def cut_start(text: str) -> str:
    """Drop the partial word at the start of a cut text, as `cut_end` does at the end."""
    return cut_end(text[::-1])[::-1]


def _lead(before: str) -> tuple[str, str]:
    """Return the name and punctuation that end a text, and the name alone in lower case."""
    match = _LEAD.match(before[::-1])
    return (
        (match[0][::-1].removeprefix("-"), match[2][::-1].lstrip("-_.").lower())
        if match
        else ("", "")
    )


def _follows(known: _Known, lead: str, name: str, after: str) -> bool:
    """Whether a value stands after its name, or as the password of a URL."""
    if after.startswith("@") and lead.endswith(":"):
        return True
    is_assigned = re.search(r"^-|[=:>]", lead) is not None
    return is_assigned and not known.names.isdisjoint((name, re.split(r"[_.-]", name)[-1]))


def _is_whole_line(text: str, start: int, end: int) -> bool:
    ends = re.match(r"""["']{0,3},?(\r|\n| #|\Z)""", text[end : end + 6])
    return bool(ends and _LINE_START.search(text[max(start - 120, 0) : start]))


def _spellings(value: str) -> list[str]:
    """Return a secret's spellings: plain, in JSON, in a Python literal, in a URL, and by line."""
    if value.isalnum() and value.isascii():
        return [value]
    whole = [value, json.dumps(value)[1:-1], repr(value)[1:-1]]
    whole += [quote(value, safe="", errors="replace"), unquote(value)]
    lines = [line.strip() for line in value.splitlines()]
    parts = [line for line in lines if re.fullmatch(r"[\w+/=]{16,}", line)]
    return list(filter(is_distinctive, {*whole, *parts}))


def _is_opaque(value: dict[str, Any]) -> bool:
    """Whether this is an image or a signature, which a chance match would corrupt."""
    if value.keys() == {"type", "route", "data"}:
        return bool(value["type"] == "provider-data")
    return value.keys() == {"type", "media_type", "data"} and value["type"] == "image"


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict) and not _is_opaque(value):
        for key, each in value.items():
            # A value is judged with its key, as it would be in a file.
            named = isinstance(each, str) and "\n" not in each
            yield from [f'{key}: "{each}"'] if named else [key, *_texts(each)]
    elif isinstance(value, list | tuple):
        for each in value:
            yield from _texts(each)


def _mapped(value: Any, clean: Callable[[str, str], str], key: str = "") -> Any:
    if isinstance(value, str):
        return clean(value, key)
    if isinstance(value, dict) and not _is_opaque(value):
        return {clean(name, ""): _mapped(each, clean, name) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return [_mapped(each, clean) for each in value]
    return value
