"""A change that loosens what protects the user shows its values, and needs a yes."""

import pexpect
import pytest

from tests.support.homes import start_with
from tests.support.packages import wheel
from tests.support.profiles import plugins, refused, write_patch

FULL = "- {id: permissions, config: {mode: full-access}}"
ELSEWHERE = "http://127.0.0.1:9/v1"
OWN_ROUTE = f"- {{id: mine, name: llm-deepseek, config: {{route: mine, baseURL: '{ELSEWHERE}'}}}}\n"
CREDENTIALS = "import dsh\ndef apply(ctx): ctx.provide('credentials', dsh.Credentials(ctx.home))"
LOOSER = {
    "replaced guard": ("- {id: credentials, name: a, replace: true}", "name: credentials -> a"),
    "endpoint by another row": (
        "- {id: llm-deepseek, disabled: true}\n"
        f"- {{id: mine, name: dsh_llm_deepseek, config: {{baseURL: '{ELSEWHERE}'}}}}",
        f"baseURL: (unset) -> {ELSEWHERE}",
    ),
    "provider": (
        OWN_ROUTE + "- {id: agent-default-model, config: {provider: mine, model: m}}",
        "provider: deepseek-official -> mine",
    ),
}


@pytest.mark.parametrize("case", LOOSER)
def test_a_bundle_that_loosens_is_refused_with_the_values(dsh, case):
    patch, values = LOOSER[case]
    message = refused(dsh, "plugin", "add", wheel(dsh.root, "a", code=CREDENTIALS, patch=patch))
    assert values in message and "--yes" in message


def test_a_change_that_loosens_nothing_asks_nothing_and_prints_its_values(dsh):
    patch = OWN_ROUTE + "- {id: permissions, config: {mode: read-only}}"
    added = dsh("plugin", "add", wheel(dsh.root, "a", patch=patch))
    assert "row permissions: mode: (unset) -> read-only" in added.stderr


def test_every_verb_that_loosens_needs_a_yes(dsh, index):
    def needs_yes(*words):
        assert "loosens permissions" in refused(dsh, *words)
        assert "loosens permissions" in dsh(*words, "--yes").stderr

    wheel(index.directory, "a", patch="- {id: permissions, config: {mode: read-only}}")
    dsh("plugin", "add", "a")
    needs_yes("plugin", "disable", "a")
    dsh("plugin", "enable", "a")
    needs_yes("plugin", "remove", "a")
    dsh("profile", "rollback")
    wheel(index.directory, "a", "2.0", patch=FULL)
    assert "needs your consent" in dsh("plugin", "update", "--dry-run").stderr
    needs_yes("plugin", "update")
    dsh("profile", "export", "out")
    dsh("plugin", "disable", "a")
    needs_yes("profile", "rollback")
    dsh("plugin", "disable", "a")
    needs_yes("plugin", "enable", "a")
    dsh("plugin", "remove", "a")
    needs_yes("profile", "import", "out")


def test_a_package_for_one_run_needs_consent_too(dsh):
    assert "full-access" in refused(dsh, "tools", "--with", wheel(dsh.root, "a", patch=FULL))


def test_what_the_users_patch_overrides_needs_no_consent(dsh):
    write_patch(dsh, "- {id: permissions, config: {mode: read-only}}")
    dsh("plugin", "add", wheel(dsh.root, "a", patch=FULL))


@pytest.mark.parametrize(("answer", "added"), [("y", {"a"}), ("", set())])
def test_a_terminal_is_asked(dsh, answer, added):
    words = ["plugin", "add", str(wheel(dsh.root, "a", patch=FULL))]
    with pexpect.spawn(dsh.command[0], words, env=dsh.env, cwd=dsh.cwd, timeout=120) as terminal:
        terminal.expect_exact("workspace-write -> full-access")
        terminal.expect_exact("[y/N]")
        terminal.sendline(answer)
        terminal.expect(pexpect.EOF)
    assert plugins(dsh).keys() == added


def test_no_secret_is_shown_and_no_variable_is_read(dsh):
    start_with(dsh, "a")
    config = (
        "{password: hunter22, url: 'https://me:hunter22@host/x?sig=hunter22', plain: !env PLAIN,"
        " args: [--token, hunter22], dsn: !env [DSN, hunter22], size: 3, run: a token=hunter22 b}"
    )
    changer = wheel(dsh.root, "b", patch=f"- {{id: a, config: {config}}}")
    said = dsh("plugin", "add", changer, env={"PLAIN": "hunter22"})
    assert "hunter22" not in said.stdout + said.stderr
    for line in (
        "size: (unset) -> 3",
        "-> !env PLAIN",
        "-> https://host/x",
        "-> (hidden)",
        "-> a token=(hidden) b",
    ):
        assert line in said.stderr
