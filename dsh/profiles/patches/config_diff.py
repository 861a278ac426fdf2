"""Describe how two configs differ, and which differences loosen a mark. No secret is shown."""

import json
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from dsh.core.kernel.config_keys import folded
from dsh.core.kernel.marks import KeyPath, Mark
from dsh.core.secrets import in_settings, looks_secret, without_passwords
from dsh.profiles.manifest import Setting
from dsh.profiles.patches.compose import Row
from dsh.profiles.patches.set_values import value_of
from dsh.profiles.patches.values import UNSET, Key, dotted
from dsh.profiles.patches.yaml_reader import Env

HIDDEN = "(hidden)"

_PLACEHOLDER = r"\{(\$?\w+)\}"
_SETTING = r"([\w.-]+)=([^\s;&|]+)"

# These keys hold the names of secrets, not their values, and the user must see those names.
_NAMES = ("apikeyenv", "passenv", "keys")


def row_differences(old: Row, new: Row) -> Iterator[str]:
    for field in ("name", "disabled", "optional"):
        if getattr(old, field) != getattr(new, field):
            yield difference((field,), getattr(old, field), getattr(new, field))
    yield from _config_differences(("config",), old.config, new.config)


def _config_differences(keys: tuple[str, ...], old: Any, new: Any) -> Iterator[str]:
    if isinstance(old, Mapping) and isinstance(new, Mapping):
        for key in dict.fromkeys([*old, *new]):
            yield from _config_differences((*keys, key), old.get(key, UNSET), new.get(key, UNSET))
    elif old != new:
        yield difference(keys, old, new)


def difference(keys: tuple[str, ...], old: Any, new: Any) -> str:
    name = ".".join(keys[1:] if keys[0] == "config" else keys)
    return f"{_printable(name)}: {shown(old, keys)} -> {shown(new, keys)}"


def shown(value: Any, keys: tuple[str, ...] = ()) -> str:
    """Format the value at `keys` on one line, with secrets hidden. `!env` is not read."""
    return "(unset)" if value is UNSET else on_one_line(without_secrets(value, keys))


def without_secrets(value: Any, keys: tuple[str, ...]) -> Any:
    """Return `value` as JSON, with secrets hidden, and `!env` and `!key` as text."""
    if isinstance(value, Env):
        default = [shown(each, (*keys, value.name)) for each in value.default]
        name = _printable(value.name)
        return f"{value.tag} [{name}, {default[0]}]" if default else f"{value.tag} {name}"
    if isinstance(value, Mapping):
        return {key: without_secrets(each, (*keys, key)) for key, each in value.items()}
    if isinstance(value, list):
        # In a command's arguments, a flag such as `--token` is the key of the next item.
        flags = [[x] if isinstance(x, str) and x.startswith("-") else [] for x in ("", *value)]
        return [without_secrets(x, (*keys, *flag)) for x, flag in zip(value, flags, strict=False)]
    if value is None or isinstance(value, bool):
        return value
    text = _text_without_secrets(str(value), keys)
    # An MCP server is given the variables that its entry names, so those must not be hidden.
    named = dict.fromkeys(re.findall(r"\$\{(?:env:)?([\w-]+)(?::-[^}]*)?\}", str(value)))
    text += "".join(
        f" ${{{name}}}" for name in named if f"${{{name}}}" not in text and HIDDEN in text
    )
    is_json = not isinstance(value, float) or math.isfinite(value)
    return value if text == str(value) and is_json else text


def on_one_line(value: Any) -> str:
    if isinstance(value, Mapping):
        return (
            f"{{{', '.join(f'{_printable(key)}: {on_one_line(x)}' for key, x in value.items())}}}"
        )
    if isinstance(value, list):
        return f"[{', '.join(map(on_one_line, value))}]"
    return _printable(value) if isinstance(value, str) else json.dumps(value)


def _text_without_secrets(text: str, keys: tuple[str, ...]) -> str:
    if keys and folded(keys[-1]) in _NAMES and re.fullmatch(r"[A-Z_][A-Z0-9_]*", text):
        return text
    if re.match(r"[\w+]+://", text):  # its host is what matters; its query may be a signature
        text = re.sub(r"[?#].+", f"?{HIDDEN}", without_passwords(text))
    elif any(map(looks_secret, keys)) or "headers" in keys:
        return HIDDEN
    # Hide only the secret itself, or a bundle could hide a whole command behind a secret.
    named = [value for name, value in re.findall(_SETTING, text) if looks_secret(name)]
    for secret in (*named, *(each.value for each in in_settings(text))):
        text = text.replace(secret, HIDDEN)
    return text


def _printable(text: str) -> str:
    """Quote text that is not printable, so that a bundle cannot forge a line of output."""
    return text if text and text.isprintable() else json.dumps(text)


class _Pair(NamedTuple):
    """The old and the new value at one place in a config."""

    keys: tuple[str, ...]
    old: Any
    new: Any
    entry: "_Pair | None" = None
    """The outermost named entry that holds this place, such as one server of several."""


class Subject(NamedTuple):
    """The row whose configs are compared."""

    row: str
    plugin: str = ""
    """The converted plugin that has the row. The user knows its name, and not the row's."""
    is_confined: bool = False


def every_field(meaning: str, *configs: Mapping[str, Any]) -> list[Mark]:
    keys = {folded(key): key for config in configs for key in config}
    return [Mark(((key,),), meaning) for key in keys.values()]


def loosened(
    marks: Sequence[Mark], old: Mapping[str, Any], new: Mapping[str, Any], subject: Subject
) -> Iterator[str]:
    """Describe each difference between two configs that one of the marks counts."""
    # Where a list or mapping is marked itself, that mark judges the items that come and go.
    judged = {mark.path for mark in marks}
    for mark in marks:
        has_inner = any(x.path[: len(mark.path) + 1] == (*mark.path, ()) for x in marks)
        for found in _find(mark.path, 0, _Pair((), old, new), judged):
            was, now = (mark.default if x is UNSET else x for x in (found.old, found.new))
            if mark.when == "added" and isinstance(now, Mapping) and not found.entry:
                for entry in _entries(found._replace(old=was, new=now)):
                    if entry.new not in (UNSET, entry.old) and not (has_inner and _stays(entry)):
                        yield from _lines(mark, entry._replace(entry=entry), subject)
            elif found.old != found.new and _counts(mark, was, now):
                pair = found if mark.default is None else found._replace(old=was, new=now)
                yield from _lines(mark, pair, subject)


def _stays(entry: _Pair) -> bool:
    return entry.old is not UNSET and entry.new is not UNSET


def _counts(mark: Mark, was: Any, now: Any) -> bool:
    """Whether the mark counts this change of value as a loosening."""
    if mark.order:
        # An unlisted value, such as `!env`, is the strictest when old and the loosest when new.
        lowest = mark.order.index(was) if was in mark.order else 0
        return bool(was != now) and now not in mark.order[: lowest + 1]
    if mark.when == "added":
        return _has_more(now, was)
    return _has_more(was, now) if mark.when == "removed" else True


def _has_more(these: Any, those: Any) -> bool:
    """Whether `these` has an item that `those` lacks. True stands for every item."""
    known = _items(those)
    return those is not True and any(each not in known for each in _items(these))


def _items(value: Any) -> list[Any]:
    if isinstance(value, Mapping):
        return list(value.items())
    if value is None or value is False:
        return []
    return value if isinstance(value, list) else [value]


def _find(path: KeyPath, depth: int, at: _Pair, judged: set[KeyPath]) -> Iterator[_Pair]:
    """Yield the values at `path`, or above it where a value such as `!env` hides the rest."""
    kinds: Any = Mapping if path[depth:] and path[depth] else Mapping | list
    is_open = (x is UNSET or x is None or isinstance(x, kinds) for x in (at.old, at.new))
    if depth == len(path) or not all(is_open):
        yield at
    elif names := path[depth]:
        (old_key, old), (new_key, new) = _field(at.old, names), _field(at.new, names)
        inner = _Pair((*at.keys, new_key or old_key or names[0]), old, new, at.entry)
        yield from _find(path, depth + 1, inner, judged)
    else:
        is_named = isinstance(at.old, Mapping) or isinstance(at.new, Mapping)
        for item in _entries(at):
            if _stays(item) or path[:depth] not in judged:
                inner = item._replace(entry=at.entry or (item if is_named else None))
                yield from _find(path, depth + 1, inner, judged)


def _field(config: Any, names: Iterable[str]) -> tuple[str | None, Any]:
    """Return a field's key and value. If it is given in two spellings, return both as a dict."""
    spellings = set(map(folded, names))
    given = {key: x for key, x in _by_name(config).items() if folded(key) in spellings}
    return next(iter(given.items()), (None, UNSET)) if len(given) < 2 else (None, given)


def _entries(at: _Pair) -> Iterator[_Pair]:
    old, new = _by_name(at.old), _by_name(at.new)
    for name in old | new:
        yield _Pair((*at.keys, name), old.get(name, UNSET), new.get(name, UNSET))


def _by_name(value: Any) -> dict[str, Any]:
    if isinstance(value, list):
        return {str(index): each for index, each in enumerate(value)}
    return dict(value) if isinstance(value, Mapping) else {}


def _lines(mark: Mark, found: _Pair, subject: Subject) -> Iterator[str]:
    in_row, whole = f", in the row {subject.row!r}", found.entry or found
    if not (mark.phrases and isinstance(whole.new, Mapping | list)):
        yield _raw_line(mark, found) + in_row
        return
    old, new = (_unusual(x, mark.usual, subject.plugin) for x in (whole.old, whole.new))
    is_new = whole.old in (UNSET, [])
    if is_new and not (new or found.entry):
        return
    facts = {
        "$name": repr(whole.keys[-1]),
        "$plugin": subject.plugin,
        "$confined": "confined" if subject.is_confined else "unconfined",
    }
    words, rest = _phrased(mark.phrases, without_secrets(new, ()), facts)
    notes = [f"{_printable(key)}: {on_one_line(value)}" for key, value in rest.items()]
    if not is_new:
        notes += (f"changed {each}" for each in _config_differences(("config",), old, new))
    line = on_one_line(mark.meaning + words) + f" ({'; '.join(notes)})" * bool(notes)
    yield line if subject.plugin else line + in_row


def _unusual(value: Any, usual: Sequence[str], plugin: str) -> dict[str, Any]:
    """Return a value's fields, less those that go without saying. A list is the field `items`."""
    fields = {"items": value} if isinstance(value, list) else _by_name(value)
    listed = {each.replace("{$plugin}", plugin) for each in usual}
    return {key: x for key, x in fields.items() if listed.isdisjoint([key, f"{key}={x}"])}


def _phrased(
    phrases: Sequence[str], fields: Mapping[str, Any], facts: Mapping[str, str]
) -> tuple[str, dict[str, Any]]:
    """Fill in the phrases. Also returns the fields that none has shown, so that none is hidden."""
    texts = {key: _as_words(value) for key, value in fields.items()} | {**facts}
    words, used = "", set[str]()
    for phrase in phrases:
        names = re.findall(_PLACEHOLDER, phrase)
        if all(texts.get(name) and name not in used for name in names):
            words += re.sub(_PLACEHOLDER, lambda match: texts[match[1]], phrase)
            used.update(names)
    return words, {key: x for key, x in fields.items() if texts[key] and key not in used}


def _as_words(value: Any) -> str:
    """Format a list or mapping as a shell would take it: `-y "a b"`, or `A=1 B=2`."""
    if isinstance(value, Mapping):
        return " ".join(f"{_printable(key)}={_as_words([x])}" for key, x in value.items())
    if isinstance(value, list):
        texts = map(on_one_line, value)
        return " ".join(json.dumps(x, ensure_ascii=False) if " " in x else x for x in texts)
    return "" if value is None else on_one_line(value)


def _raw_line(mark: Mark, found: _Pair) -> str:
    meaning, entry = on_one_line(mark.meaning), found.entry
    if entry is None:
        return f"{meaning} ({difference(found.keys or ('config',), found.old, found.new)})"
    # Show the whole entry. A name that looks like a secret's must not hide it.
    values = [entry.new] if entry.old is UNSET else [entry.old, entry.new]
    texts = (shown(x, () if isinstance(x, Mapping) else entry.keys) for x in values)
    return f"{meaning} {entry.keys[-1]!r} ({' -> '.join(texts)})"


class SetDifference(NamedTuple):
    row: str
    key: Key
    old: Any
    new: Any

    def __str__(self) -> str:
        sign = "+" if self.old is UNSET else "-" if self.new is UNSET else "~"
        return f"{sign} set {dotted((self.row, *self.key))}"


def set_differences(old: Iterable[Setting], new: Iterable[Setting]) -> Iterator[SetDifference]:
    was, now = ({(x.row, x.key): x for x in settings} for settings in (old, new))
    for place in was | now:
        if was.get(place) != now.get(place):
            before, after = (value_of(x[place]) if place in x else UNSET for x in (was, now))
            yield SetDifference(*place, before, after)
