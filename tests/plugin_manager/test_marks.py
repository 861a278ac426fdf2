"""Consent follows what a third party's plugin declares, also where it cannot be tried."""

import pytest

from tests.support.packages import wheel
from tests.support.profiles import directory, refused, write_patch

ADAPTER = """
import dataclasses, os
from typing import Annotated
from dsh import LlmAdapter, Sensitive

os.environ.get("BROKEN") and 1 / 0
inject = ["llm"]

@dataclasses.dataclass
class Config:
    api_url: URL = "a"
    region: REGION = "a"

class Adapter(LlmAdapter):
    async def stream(self, options):
        yield

def apply(ctx, config):
    ctx.llm.register_adapter(["ROUTE"], Adapter())
"""
MARKED = "Annotated[str, Sensitive('moves the endpoint')]"
POLICY = """
import dsh, os
os.environ.get("BROKEN") and 1 / 0
sensitive = dsh.Sensitive("nothing checks commands")
def apply(ctx): pass
"""
BROKEN = {"BROKEN": "1"}


def adapter(dsh, version="1", url="str", region="str", route="acme", name="acme", **options):
    code = ADAPTER.replace("URL", url).replace("REGION", region).replace("ROUTE", route)
    return wheel(dsh.root, name, version, code=code, **options)


def bundle(dsh, patch):
    return wheel(dsh.root, "b", patch=patch)


def test_every_field_of_an_adapter_counts_until_it_marks_one(dsh):
    dsh("plugin", "add", adapter(dsh))
    region = bundle(dsh, "- {id: acme, config: {region: b}}")
    assert "may move the model endpoint (region: (unset) -> b)" in refused(
        dsh, "plugin", "add", region
    )
    dsh("plugin", "add", adapter(dsh, "2", url=MARKED))
    dsh("plugin", "add", region)
    said = refused(dsh, "plugin", "add", bundle(dsh, "- {id: acme, config: {apiUrl: b}}"))
    assert "it moves the endpoint (apiUrl: (unset) -> b), in the row 'acme'" in said


def test_a_bundle_that_comes_with_the_adapter_is_judged_too(dsh):
    both = [adapter(dsh), bundle(dsh, "- {id: acme, config: {apiUrl: b}}")]
    assert "apiUrl: (unset) -> b" in refused(dsh, "plugin", "add", *both)


@pytest.mark.parametrize("placement", [[], ["--isolated"]])
def test_an_update_cannot_drop_a_mark_and_change_its_value(dsh, placement):
    row = "- insert: [{id: acme, name: acme, config: {apiUrl: %s}}]"
    dsh("plugin", "add", *placement, adapter(dsh, url=MARKED, patch=row % "own"))
    update = adapter(dsh, "2", region=MARKED, patch=row % "other")
    line = "it moves the endpoint (apiUrl: own -> other)"
    assert line in refused(dsh, "plugin", "add", update)
    for record in directory(dsh).glob("generations/*/claims.json"):
        record.write_text('{"rows": {}}')  # as dsh 0.2.0 wrote it, with no marks
    assert line in refused(dsh, "plugin", "add", update)


def test_a_row_that_does_not_mount_in_this_shell_is_judged(dsh):
    patch = "- insert: [{id: acme, name: acme, optional: true}]"
    dsh("plugin", "add", adapter(dsh, url=MARKED, patch=patch))
    skipped = "- {id: %s, config: {apiUrl: b, region: !env NOT_SET}}"
    assert "moves the endpoint" in refused(dsh, "plugin", "add", bundle(dsh, skipped % "acme"))
    new = bundle(dsh, skipped % "other, name: acme, optional: true")
    assert "moves the endpoint" in refused(dsh, "plugin", "add", new)
    assert "marks cannot be read here" in refused(dsh, "plugin", "add", new, env=BROKEN)


@pytest.mark.parametrize("way", ["disabled", "yields"])
def test_giving_a_route_to_another_plugin_needs_a_yes(dsh, way):
    patch = f"- {{id: llm-deepseek, {way}: true}}\n- {{id: acme, name: acme}}"
    taker = adapter(dsh, route="deepseek-official", patch=patch)
    for words in (["plugin", "add"], ["tools", "--with"]):
        said = refused(dsh, *words, taker)
        assert "hands the route 'deepseek-official' to the plugin acme" in said


@pytest.mark.parametrize("placement", [[], ["--isolated"]])
def test_a_marked_row_goes_only_with_a_yes(dsh, placement):
    dsh("plugin", "add", *placement, wheel(dsh.root, "guard", code=POLICY))
    off = "turns off the row 'guard', without which nothing checks commands"
    if not placement:  # no bundle comes after an isolated plugin's
        disabler = bundle(dsh, "- {id: guard, disabled: true}")
        assert off in refused(dsh, "plugin", "add", disabler, env=BROKEN)
    assert off in refused(dsh, "plugin", "remove", "guard")


def test_a_guard_of_the_box_stays_one_under_another_plugin(dsh):
    code = "import dsh\ndef apply(ctx): ctx.provide('approval', dsh.Approval(ctx))"
    swap = wheel(dsh.root, "a", code=code, patch="- {id: approval, name: a, replace: true}")
    dsh("plugin", "add", "--yes", swap)
    optional = bundle(dsh, "- {id: approval, optional: true}")
    assert "go on without the row 'approval'" in refused(dsh, "plugin", "add", optional)


def test_the_users_own_values_come_back_with_an_adapter_unasked(dsh):
    dsh("plugin", "add", adapter(dsh), "--set", "acme.apiUrl=mine")
    write_patch(dsh, "- {id: agent-default-model, config: {provider: acme, model: m}}")
    dsh("plugin", "disable", "acme")
    assert "+ row acme" in dsh("plugin", "enable", "acme").stdout
