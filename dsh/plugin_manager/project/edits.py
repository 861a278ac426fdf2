"""Edit dsh.toml, and keep its comments, its order and its line endings."""

from collections.abc import Iterator, Mapping
from itertools import dropwhile, takewhile
from typing import Any

from dsh.plugin_manager.project.manifest import Declared, Plugin, parse
from dsh.profiles.packages import normalized
from dsh.profiles.patches.values import Key


def rewritten(text: str, old: Declared, new: Declared) -> str:
    """Apply the difference from `old` to `new`. Where `text` differs from `old`, the text stays."""
    current = parse(text)
    plugins = [*_differences(current.plugins, old.plugins, new.plugins)]
    catalogs = [*_differences(current.catalogs, old.catalogs, new.catalogs)]
    config = [*_differences(current.config, old.config, new.config)]
    if not (plugins or catalogs or config):
        return text
    import tomlkit  # slow to import, and a sync writes no manifest

    is_crlf = text.count("\r\n") * 2 > text.count("\n")
    start = "\ufeff" if text.startswith("\ufeff") else ""
    document = tomlkit.parse(text.removeprefix(start).replace("\r\n", "\n"))
    for name, source in catalogs:
        _put(document, ("catalogs", name), source)
    for name, plugin in plugins:
        _put_plugin(document, name, plugin, current.plugins.get(name))
    for key, value in sorted(config, key=lambda each: each[1] is not None):  # removals first
        _put(document, ("config", *key), value)
    return start + tomlkit.dumps(document).replace("\n", "\r\n" if is_crlf else "\n")


def _differences(
    current: Mapping[Any, Any], old: Mapping[Any, Any], new: Mapping[Any, Any]
) -> Iterator[tuple[Any, Any]]:
    for key in {**old, **new}:
        was, wanted, found = (repr(each.get(key)) for each in (old, new, current))  # 1 is not True
        if was != wanted and was == found:
            yield key, new.get(key)


def _put_plugin(document: Any, name: str, plugin: Plugin | None, old: Plugin | None) -> None:
    table = document.get("plugins", {})
    name = next((each for each in table if normalized(each) == name), name)
    fields = _fields(plugin)
    if fields and old and isinstance(table[name], dict):
        for field in (
            x for x in {**_fields(old), **fields} if _fields(old).get(x) != fields.get(x)
        ):
            _put(document, ("plugins", name, field), fields.get(field))
    else:
        _put(document, ("plugins", name), fields if len(fields) > 1 else fields.get("source"))


def _fields(plugin: Plugin | None) -> dict[str, Any]:
    return {
        name.replace("_", "-"): list(value) if isinstance(value, tuple) else value
        for name, value in (plugin._asdict() if plugin else {}).items()
        if value != Plugin._field_defaults.get(name)
    }


def _put(table: Any, key: Key, value: Any, depth: int = 0) -> None:
    """Set a value, making the tables on its way. None removes it, and a row's emptied tables."""
    import tomlkit

    name, rest = key[0], key[1:]
    if rest:
        if name not in table:
            has_heading = depth < 2 and not isinstance(table, tomlkit.items.InlineTable)
            new = tomlkit.table(len(rest) > 1 and not depth) if has_heading else _inline({})
            _set(table, name, new)
        _put(table[name], rest, value, depth + 1)
        if depth and not table[name] and "#" not in tomlkit.dumps({name: table[name]}):
            del table[name]
    elif value is not None:
        _set(table, name, _inline(value))
    elif any(isinstance(item, tomlkit.items.Comment) for _, item in _tail(table[name])):
        ending = _tail(table[name])
        del table[name]
        _body(table).extend(ending)
    else:
        del table[name]


def _set(table: Any, name: str, item: Any) -> None:
    """Put a new key above the table's tail."""
    body, ending = _body(table), _tail(table)
    if name in table or not ending:
        table[name] = item
        return
    del body[-len(ending) :]
    table[name] = item
    body.extend(ending)


def _body(table: Any) -> list[Any]:
    from tomlkit.items import Table

    return table.value.body if isinstance(table, Table) else []


def _tail(table: Any) -> list[Any]:
    """Return a table's last lines from a blank one on, whose comments are about the next table."""
    from tomlkit.items import Whitespace

    keyless = [*takewhile(lambda entry: entry[0] is None, reversed(_body(table)))][::-1]
    return [*dropwhile(lambda entry: not isinstance(entry[1], Whitespace), keyless)]


def _inline(value: Any) -> Any:
    import tomlkit

    if isinstance(value, dict):
        table = tomlkit.inline_table()
        table.update({name: _inline(each) for name, each in value.items()})
        return table
    if isinstance(value, list):
        array = tomlkit.array()
        array.extend(map(_inline, value))
        return array
    return value
