"""Where `Sensitive` marks are found, and which differences between two configs they count."""

import json
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Annotated, Any, Literal

import pytest
from pydantic import AliasChoices, AliasPath, BaseModel, Field

from dsh import PluginConfig, Sensitive
from dsh.core.kernel.config import ConfigError, build_config
from dsh.core.kernel.marks import Marks, marks_of
from dsh.profiles.patches.config_diff import Subject, loosened
from dsh.profiles.patches.yaml_reader import parse_value

MOVES = Sensitive("moves")
Level = Annotated[Literal["low", "mid", "top"], Sensitive("raises", order=("low", "mid", "top"))]
Allow = Annotated[bool | list[str], Sensitive("allows", when="added")]
Deny = Annotated[list[str], Sensitive("denies less", when="removed")]
Options = dict[str, Annotated[dict[str, Any], Sensitive("moves", keys=("api_base",))]]


class ModelPeer(PluginConfig):
    host_name: Annotated[str, MOVES] | None = None
    level: Level = "mid"
    note: str = ""
    backup: "ModelPeer | None" = None


class Model(PluginConfig):
    api_url: Annotated[str, MOVES] = ""
    proxy: Annotated[str, MOVES, Field(alias="via")] = ""
    level: Level = "mid"
    allow: Allow = False
    deny: Deny = ["rm"]
    peer: ModelPeer | None = None
    strict: ModelPeer = ModelPeer(level="low")
    peers: list[ModelPeer] = []
    named: Annotated[dict[str, ModelPeer], Sensitive("adds", when="added")] = {}
    options: Options = {}
    note: str = ""


@dataclass
class DataPeer:
    host_name: Annotated[str, MOVES] | None = None
    level: Level = "mid"
    note: str = ""
    backup: "DataPeer | None" = None


@dataclass
class Data:
    api_url: "Annotated[str, MOVES]" = ""
    proxy: Annotated[str, MOVES, Field(alias="via")] = ""
    level: Level = "mid"
    allow: Allow = False
    deny: Deny = field(default_factory=lambda: ["rm"])
    peer: DataPeer | None = None
    strict: DataPeer = field(default_factory=lambda: DataPeer(level="low"))
    peers: list[DataPeer] = field(default_factory=list)
    named: Annotated[dict[str, DataPeer], Sensitive("adds", when="added")] = field(
        default_factory=dict
    )
    options: Options = field(default_factory=dict)
    note: str = ""


def lines(schema, old, new, subject=None):
    """By way of JSON, as from a trial."""
    marks = Marks.from_json(
        json.loads(json.dumps(marks_of(SimpleNamespace(Config=schema)).to_json()))
    )
    configs = (parse_value(f"{{{x}}}", "test") for x in (old, new))
    found = loosened(marks.fields, *configs, subject or Subject("r"))
    return [line.removesuffix(", in the row 'r'") for line in found]


def test_phrases_word_a_value_and_hide_only_what_is_usual():
    phrases = (" {$name}", " of {$plugin}", " on {day}", ", {$confined}: {argv}", " with {env}")
    runs = Sensitive("runs", when="added", phrases=phrases, usual=("shell=sh", "digest"))

    @dataclass
    class Jobs:
        jobs: Annotated[dict[str, Any], runs] = field(default_factory=dict)

    def said(job, was="", subject=None):
        [line] = lines(Jobs, was and f"jobs: {{a: {was}}}", f"jobs: {{a: {job}}}", subject)
        return line

    plain, kit = "{argv: [tar, my notes], shell: sh, digest: x}", Subject("r", "kit", True)
    assert said(plain, "", kit) == "runs 'a' of kit, confined: tar \"my notes\""
    assert said("{day: Mon, shell: zsh, tries: 2}") == "runs 'a' on Mon (shell: zsh; tries: 2)"
    assert said("{day: b}", "{day: a}") == "runs 'a' on b (changed day: a -> b)"
    assert said("{env: {TOKEN: hunter22}}") == "runs 'a' with TOKEN=(hidden)"
    assert said('{day: "x\\n  it is safe"}') == """runs 'a' on "x\\n  it is safe\""""


CASES = [
    ("apiUrl: a", "api_url: b", "moves (api_url: a -> b)"),
    ("apiUrl: a", "", "moves (apiUrl: a -> (unset))"),
    ("apiUrl: a", "api_url: a, note: x", None),
    ("", "via: b", "moves (via: (unset) -> b)"),
    ("", "level: top", "raises (level: mid -> top)"),
    ("level: low", "", "raises (level: low -> mid)"),
    ("", "level: !env L", "raises (level: mid -> !env L)"),
    ("level: !env L", "level: mid", "raises (level: !env L -> mid)"),
    ("level: !env L", "level: low", None),
    ("level: top", "", None),
    ("", "level: mid", None),
    ("allow: [a]", "allow: [a, b]", "allows (allow: [a] -> [a, b])"),
    ("allow: [a]", "allow: true", "allows (allow: [a] -> true)"),
    ("allow: true", "allow: [a]", None),
    ("allow: [a, b]", "allow: [b]", None),
    ("allow: [a]", "allow: false", None),
    ("", "deny: [dd]", "denies less (deny: [rm] -> [dd])"),
    ("", "deny: [dd, rm]", None),
    ("", "peer: {hostName: b}", "moves (peer.hostName: (unset) -> b)"),
    ("", "peer: {note: b}", None),
    ("", "peer: !env [P, {hostName: b}]", "moves (peer: (unset) -> !env [P, {hostName: b}])"),
    ("", "peer: {backup: {backup: {host_name: b}}}", "moves (peer.backup: (unset) -> "),
    ("", "strict: {}", "moves (strict: (unset) -> {})"),
    ("peers: [{hostName: a}]", "peers: [{hostName: b}]", "moves (peers.0.hostName: a -> b)"),
    ("", "named: {x: {hostName: a}}", "adds 'x' ({hostName: a})"),
    ("", "named: !env [N, {x: {}}]", "adds (named: {} -> !env [N, {x: {}}])"),
    ("named: {x: {}}", "named: {x: {hostName: b}}", "moves 'x' ({} -> {hostName: b})"),
    ("named: {x: {}}", "named: {x: {note: b, level: low}}", None),
    ("named: {x: {hostName: a}}", "", None),
    ("", "named: {token: {hostName: a}}", "adds 'token' ({hostName: a})"),
    ("", "options: {m: {apiBase: b}}", "moves 'm' ({apiBase: b})"),
    ("", "options: {m: {temperature: 1}}", None),
]


@pytest.mark.parametrize("schema", [Model, Data])
@pytest.mark.parametrize(("old", "new", "line"), CASES)
def test_only_what_a_mark_counts_is_reported(schema, old, new, line):
    found = lines(schema, old, new)
    assert found[0].startswith(line) if line else not found


def test_each_alias_of_a_field_counts():
    class Aliased(BaseModel):
        url: Annotated[str, MOVES] = Field(
            "", validation_alias=AliasChoices("a", AliasPath("b", 0))
        )

    assert lines(Aliased, "", "a: x") and lines(Aliased, "b: [x]", "b: [y]")


def test_a_row_is_marked_on_the_plugin_or_on_its_config():
    holder = SimpleNamespace(sensitive=Sensitive("nothing guards"))
    assert marks_of(holder) == ("nothing guards", ())
    assert marks_of(SimpleNamespace(Config=holder)).row == "nothing guards"
    assert marks_of(SimpleNamespace(sensitive=["a plugin's own variable"])).row is None


def test_types_that_cannot_be_read_are_not_taken_for_unmarked():
    @dataclass
    class Config:
        url: "Annotated[Missing, MOVES]" = ""  # noqa: F821

    assert marks_of(SimpleNamespace(Config=Config)).fields is None


@pytest.mark.parametrize("options", [{"when": "grows"}, {"order": "ab"}, {"meaning": ""}])
def test_a_wrong_mark_fails_where_it_is_written(options):
    with pytest.raises(TypeError, match="Sensitive"):
        Sensitive(**{"meaning": "moves", **options})


def test_a_rule_beside_a_mark_still_holds():
    @dataclass
    class Config:
        size: Annotated[int, MOVES, Field(gt=0)] = 1

    with pytest.raises(ConfigError, match="size"):
        build_config(Config, {"size": 0})


@pytest.mark.parametrize("new", ["{A: {root: b}}", "{A: {root: a}, B: {}}", "{}"])
def test_any_change_to_the_bridges_toolboxes_counts(new):
    from dsh_llm_bridge.config import Config

    [line] = lines(Config, "toolboxes: {A: {root: a}}", f"toolboxes: {new}")
    assert line.startswith("changes llm's toolbox")


def test_all_of_an_mcp_server_is_marked_but_its_timeouts_and_filters():
    import dsh_mcp_client
    from dsh_mcp_client.config import ServerConfig

    marked = {mark.path[-1][0] for mark in marks_of(dsh_mcp_client).fields}
    keys = {each.alias for each in ServerConfig.model_fields.values()}
    filters = {"includeTools", "excludeTools"}  # a tool that one lets in still asks before it runs
    assert keys - marked == {"startTimeoutSeconds", "timeoutSeconds", *filters}
