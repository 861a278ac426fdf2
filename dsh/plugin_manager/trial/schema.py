"""Read the JSON Schema that a trial reports for a row's config."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

from dsh.profiles.patches.values import Key, plain


class Schema(NamedTuple):
    node: Mapping[str, Any]
    definitions: Mapping[str, Any]
    key: Key = ()
    """The place in the config that `node` describes."""

    @classmethod
    def of(cls, document: Mapping[str, Any] | None) -> Schema:
        return cls(document or {}, (document or {}).get("$defs", {}))

    def choices(self) -> list[Mapping[str, Any]]:
        """List the node's alternatives, with references followed."""
        pending, found = [self.node], []
        for node in pending:
            inner = [*node.get("anyOf", ()), *node.get("oneOf", ())]
            if "$ref" in node:
                inner.append(self.definitions.get(node["$ref"].rpartition("/")[2], {}))
            if not inner:
                found.append(node)
            pending += [each for each in inner if each not in pending]
        return found

    def names(self) -> list[str]:
        return list(dict.fromkeys(x for each in self.choices() for x in each.get("properties", ())))

    def requires(self, name: str) -> bool:
        return any(name in each.get("required", ()) for each in self.choices())

    def child(self, name: str) -> Schema:
        key = (*self.key, name)
        nodes = [
            node
            for each in self.choices()
            for own, node in each.get("properties", {}).items()
            if plain((*self.key, own)) == plain(key)
        ]
        for each in self.choices():  # a mapping whose keys the user chooses
            nodes += [each.get("additionalProperties"), *each.get("patternProperties", {}).values()]
        return Schema(next((x for x in nodes if isinstance(x, Mapping)), {}), self.definitions, key)

    def items(self) -> Schema:
        nodes = (each.get("items") for each in self.choices())
        return self._replace(node=next((x for x in nodes if isinstance(x, Mapping)), {}))

    def is_secret(self, key: Key = ()) -> bool:
        """Whether the value at `key` is a password, such as a SecretStr. `key` skips indexes."""
        both = (self, self.items())
        if key:
            return any(each.child(key[0]).is_secret(key[1:]) for each in both if each.node)
        return any(node.get("format") == "password" for each in both for node in each.choices())

    def type(self, depth: int = 2) -> str:
        """Describe the type in a few words."""
        words = []
        for node in self.choices():
            kind, items = node.get("type", "any"), self._replace(node=node).items()
            if values := [node["const"]] if "const" in node else node.get("enum"):
                words += [json.dumps(each) for each in values]
            elif kind == "array" and items.node and depth:
                inner = items.type(depth - 1)
                words.append(f"array of ({inner})" if "|" in inner else f"array of {inner}")
            elif names := self._replace(node=node).child("*").names():
                words.append(f"object of NAME: {{{', '.join(names)}}}")
            else:
                words += kind if isinstance(kind, list) else [kind]
        return " | ".join(dict.fromkeys(words))
