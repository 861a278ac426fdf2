"""Read a plugin's `Sensitive` marks into JSON, which can leave the process that imported it."""

import dataclasses
import json
import types
from collections.abc import Iterator, Mapping
from typing import (
    Annotated,
    Any,
    NamedTuple,
    Union,
    get_args,
    get_origin,
    get_type_hints,
    is_typeddict,
)

from dsh.core.kernel.config_keys import camel
from dsh.core.kernel.sensitive import Sensitive

SCHEMA_KEY = "x-sensitive"
"""The key under which a config's JSON Schema holds its marks."""
_DEFAULT_MEANING = "changes a sensitive value"

KeyPath = tuple[tuple[str, ...], ...]
"""The key's spellings at each level. An empty level means every item of a list or mapping."""


class Mark(NamedTuple):
    path: KeyPath
    meaning: str
    when: str = "changed"
    order: tuple[Any, ...] = ()
    default: Any = None
    """Set only with `order` or `when`, since a default may be a secret from a variable."""
    phrases: tuple[str, ...] = ()
    usual: tuple[str, ...] = ()


class Marks(NamedTuple):
    row: str | None
    """What is lost without the row, if the whole row is marked; else None."""
    fields: tuple[Mark, ...] | None
    """None if the types of its `Config` cannot be read."""

    @classmethod
    def from_json(cls, data: Any) -> "Marks | None":
        """Parse marks, or return None. They may come from an isolated plugin or a damaged file."""
        try:
            row, fields = data["row"], data["fields"]
            return cls(row and str(row), None if fields is None else tuple(map(_mark, fields)))
        except (KeyError, TypeError):
            return None

    def to_json(self) -> Any:
        fields = self.fields and [each._asdict() for each in self.fields]
        return json.loads(json.dumps({"row": self.row, "fields": fields}, default=_as_json))


def _mark(data: Any) -> Mark:
    path = tuple(tuple(map(str, names)) for names in data["path"])
    meaning, when = str(data["meaning"]), str(data["when"])
    phrases, usual = (tuple(map(str, data.get(key, ()))) for key in ("phrases", "usual"))
    return Mark(path, meaning, when, tuple(data["order"]), data["default"], phrases, usual)


def _as_json(value: Any) -> Any:
    is_enum = hasattr(value, "value")
    return list(value) if isinstance(value, set | frozenset) else value.value if is_enum else "?"


def row_mark(plugin: object) -> str | None:
    found = (getattr(each, "sensitive", None) for each in (plugin, getattr(plugin, "Config", None)))
    return next((each.meaning for each in found if isinstance(each, Sensitive)), None)


def marks_of(plugin: object) -> Marks:
    try:
        fields = tuple(_in_type(getattr(plugin, "Config", None), (), None, ()))
    except Exception:  # an annotation or a default is the plugin's own code
        fields = None
    return Marks(row_mark(plugin), fields)


class _Field(NamedTuple):
    name: str
    hint: Any
    info: Any
    """The field object from dataclasses or pydantic."""
    aliases: list[Any]


def _in_type(hint: Any, path: KeyPath, info: Any, outer: tuple[type, ...]) -> Iterator[Mark]:
    """Yield the marks in a type. `info` is its field, and `outer` are the enclosing classes."""
    origin, args = get_origin(hint), get_args(hint)
    if hasattr(hint, "__value__"):  # a `type` alias, which may be recursive
        if hint not in outer:
            yield from _in_type(hint.__value__, path, info, (*outer, hint))
    elif origin is Annotated:
        for each in (Sensitive(_DEFAULT_MEANING) if x is Sensitive else x for x in args[1:]):
            yield from _marked(each, path, info) if isinstance(each, Sensitive) else ()
        yield from _in_type(args[0], path, info, outer)
    elif origin in (Union, types.UnionType):
        for each in args:
            yield from _in_type(each, path, info, outer)
    elif isinstance(kind := origin or hint, type) and (fields := _fields(kind)):
        yield from _in_class(kind, fields, path, info, outer)
    elif isinstance(origin, type):
        for each in args[1:] if issubclass(origin, Mapping) else args:
            yield from _in_type(each, (*path, ()), None, outer)
    elif args and origin is not None:  # NotRequired, Final and their like
        yield from _in_type(args[0], path, info, outer)


def _marked(mark: Sensitive, path: KeyPath, info: Any) -> Iterator[Mark]:
    whole = Mark(path, mark.meaning, mark.when, mark.order, None, mark.phrases, mark.usual)
    if mark.keys:
        yield from (whole._replace(path=(*path, (key,))) for key in mark.keys)
    else:
        has_default = mark.order or mark.when != "changed"
        yield whole._replace(default=_default(info)) if has_default else whole


def _in_class(
    kind: type, fields: list[_Field], path: KeyPath, info: Any, outer: tuple[type, ...]
) -> Iterator[Mark]:
    """Yield the marks in a class. If no path can name a marked value, mark the value around it."""
    if outer.count(kind) > 1:
        return
    marks = []
    for field in fields:
        choices = [x for each in field.aliases for x in getattr(each, "choices", [each]) if x]
        names = [*(x if isinstance(x, str) else str(x.path[0]) for x in choices), camel(field.name)]
        is_root = getattr(kind, "__pydantic_root_model__", False)
        inner = path if is_root else (*path, tuple(dict.fromkeys(names)))
        found = list(_in_type(field.hint, inner, field.info, (*outer, kind)))
        reaches_in = not all(isinstance(each, str) for each in choices)  # an AliasPath
        marks += [Mark(inner, found[0].meaning)] if found and reaches_in else found
    if marks and (kind in outer or _overrides_defaults(_default(info))):
        marks = [Mark(path, marks[0].meaning)]
    yield from marks


def _overrides_defaults(value: Any) -> bool:
    """Whether leaving out a nested model gives other values than leaving out its fields does."""
    fields = _fields(type(value))
    return any(getattr(value, each.name, None) != _default(each.info) for each in fields)


def _fields(kind: Any) -> list[_Field]:
    """List a class's fields without importing pydantic, which may be unneeded or of version 1."""
    if infos := getattr(kind, "__pydantic_fields__", None):
        return [
            _Field(name, Annotated[x.annotation, None, *x.metadata], x, [x.validation_alias])
            for name, x in infos.items()
        ]
    if dataclasses.is_dataclass(kind):
        infos = {field.name: field for field in dataclasses.fields(kind) if field.init}
    elif is_typeddict(kind) or hasattr(kind, "__required_keys__"):
        infos = dict.fromkeys(kind.__annotations__)
    elif not (infos := getattr(kind, "__fields__", None)):
        return []
    hints, fields = get_type_hints(kind, include_extras=True), []
    generate = getattr(kind, "__pydantic_config__", {}).get("alias_generator")
    for name, info in infos.items():
        default = getattr(info, "default", None)
        holders = (info, default, *getattr(hints[name], "__metadata__", ()))
        aliases = [getattr(x, key, None) for x in holders for key in ("validation_alias", "alias")]
        aliases += [generate(name)] if callable(generate) else []
        is_pydantic_field = hasattr(default, "default_factory")
        fields.append(_Field(name, hints[name], default if is_pydantic_field else info, aliases))
    return fields


def _default(info: Any) -> Any:
    if callable(factory := getattr(info, "default_factory", None)):
        return factory()
    default = getattr(info, "default", None)
    is_required = default is dataclasses.MISSING or repr(default) == "PydanticUndefined"
    return None if is_required else default
