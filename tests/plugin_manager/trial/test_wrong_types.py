"""A value of the wrong YAML type, in any field of dsh's own plugins, is refused by name."""

import json
import random
import re
from importlib.metadata import entry_points

import pytest

from dsh.core.kernel.config import ConfigError, build_config, schema_of
from dsh.plugin_manager.trial.schema import Schema
from dsh.profiles.patches.values import with_value
from dsh.profiles.patches.yaml_reader import parse_value, resolve_env
from tests.support.packages import wheel
from tests.support.profiles import refused, write_patch

VALUES = {
    "null": ["null"],
    "boolean": ["true", "false"],
    "integer": ["0", "1", "5000"],
    "number": ["1.5", ".nan"],
    "string": ["some text"],
    "array": ["[1]", "[[a]]", "[{a: [1]}]"],
    "object": ["{a: 1}", "{a: {b: [1]}}"],
}
REQUIRED = {
    "agent-default-model": {"provider": "deepseek-official", "model": "m"},
    "dsh-skill-folder": {"root": "."},
    "mcp-client": {"servers": {"a": {"command": "serve"}}},
}
PLUGINS = {x.name: x.load() for x in entry_points(group="dsh.plugins")}


def wrong_values(schema):
    """Each key at any depth, with each YAML type that its schema does not take."""
    for name in schema.names() or ["a"] * bool(schema.child("a").node):
        child = schema.child(name)
        kinds = {node.get("type") for node in child.choices()}
        kinds |= {"integer"} if "number" in kinds else set()
        if None not in kinds:
            yield from ((child.key, kind) for kind in VALUES if kind not in kinds)
        yield from wrong_values(child)


def config_with(plugin, key, text):
    return with_value(REQUIRED.get(plugin, {}), key, resolve_env(parse_value(text, "test")))


WRONG = {name: list(wrong_values(Schema.of(schema_of(x)))) for name, x in PLUGINS.items()}


@pytest.mark.parametrize("plugin", sorted(name for name in WRONG if WRONG[name]))
def test_each_field_refuses_each_other_type(plugin):
    for key, kind in WRONG[plugin]:
        if key[2:3] in (("env",), ("headers",)) and key[3:] and kind in ("boolean", "integer"):
            continue  # an MCP server is given these as text
        for text in VALUES[kind]:
            with pytest.raises(ConfigError, match=f"(?i){key[0]}"):
                build_config(PLUGINS[plugin].Config, config_with(plugin, key, text))


def test_a_bundle_that_gives_a_list_for_the_provider_is_refused(dsh):
    patch = "- {id: agent-default-model, config: {provider: [1]}}"
    said = refused(dsh, "plugin", "add", wheel(dsh.root, "a", patch=patch))
    assert "the row 'agent-default-model'" in said and "provider: Input should be a valid" in said


def test_every_command_names_the_row(dsh):
    """One wrong field in each row, and in turn each of the commands that read a config."""
    draw, rows, keys = random.Random(1), {}, {}
    for row in dsh("config", "show", "--json").json():
        if wrong := WRONG[row["plugin"]]:
            keys[row["id"]], kind = draw.choice(wrong)
            text = draw.choice([x for x in VALUES[kind] if x != ".nan"])  # JSON has none
            rows[row["id"]] = config_with(row["plugin"], keys[row["id"]], text)
    assert {"agent-default-model", "permissions", "llm-deepseek"} <= rows.keys()

    def patch(*names, **more):
        return json.dumps([{"id": name, "config": rows[name], **more} for name in names])

    def is_named(row, text):
        return re.search(rf"the row '{row}' .* invalid config: .*{keys[row][0]}", text, re.I)

    for row in ["agent-default-model", draw.choice(sorted(rows))]:
        assert is_named(row, refused(dsh, "plugin", "add", wheel(dsh.root, "a", patch=patch(row))))
        values = (f"{key}={json.dumps(value)}" for key, value in rows[row].items())
        assert is_named(row, refused(dsh, "config", "set", row, *values))
        write_patch(dsh, patch(row))
        for words in (["go"], ["tools"], ["doctor"]):
            result = dsh(*words, code=1)
            assert is_named(row, result.stdout + result.stderr)
        write_patch(dsh, "")

    write_patch(dsh, patch(*rows))
    assert "agent-default-model" in dsh("model", code=1).stderr
    assert all(f"id: {row}\n" in dump for dump in [dsh("--dump-config").stdout] for row in rows)
    assert rows.keys() <= {row["id"] for row in dsh("config", "show", "--json").json()}
    dsh("plugin", "list")
    dsh("profile", "list")
    write_patch(dsh, patch(*rows, optional=True))
    assert "warning" in dsh("plugin", "add", wheel(dsh.root, "b", code="def apply(ctx): 0")).stderr
