"""What a released dsh stored opens whole in this one."""

import json

import pytest

from dsh import __version__
from tests.apps.test_headless import reporter
from tests.apps.test_long_session import playing
from tests.builtin.sandbox.support import need
from tests.core.helpers import assert_balanced
from tests.e2e.test_plugin_servers import PROBE, kit, run
from tests.plugin_manager.test_marks import bundle
from tests.support.installing import use_installed
from tests.support.other_agents import CLAUDE, MARKETPLACE, publish, skill
from tests.support.packages import REPORTER, commit_all, library, project, wheel
from tests.support.profiles import (
    STARTER,
    directory,
    plugins,
    refused,
    tools,
    whole_tree,
    write_patch,
)


def test_a_home_and_an_export(dsh, index, released_wheel):
    def state():
        reports = dsh.turn(*((name, {}) for name in ("remote", "local", "edited", "mine"))).results
        return plugins(dsh), [report["value"] for report in reports]

    def personal():
        history = dsh("profile", "history", "--json").json()
        return dsh("model").stdout, dsh("keys", "list", "--json").json(), history

    today = dsh.command
    use_installed(dsh, released_wheel)
    library(index.directory, "dep")
    wheel(index.directory, "remote", requires=["dep"])
    dsh("plugin", "add", "remote", wheel(dsh.root, "local"), wheel(dsh.root, "off"))
    dsh("plugin", "add", "-e", project(dsh.root / "source", "edited"))
    dsh("plugin", "disable", "off")
    dsh("keys", "set", "MY_KEY", input="sk-0123456789abcdef")
    dsh("model", "deepseek-official/deepseek-v4-pro")
    dsh.write(directory(dsh) / "mine.py", "VERSION = 1" + REPORTER.replace("__name__", "'mine'"))
    write_patch(dsh, "- {id: mine, name: ./mine.py}\n- {id: remote, config: {n: !env [N, 2]}}\n")
    dsh("profile", "export", "team")
    before, mine = state(), personal()

    dsh.command = today
    library(index.directory, "dep", "2.0")
    assert (state(), personal()) == (before, mine)
    assert "No problems found" in dsh("doctor").stdout
    assert "no adapter" not in dsh("model", "anthropic/claude-opus-5-5").stderr
    dsh("profile", "rollback")
    assert plugins(dsh)["off"] == ("1.0", True)

    dsh.env["DSH_HOME"] = str(dsh.root / "teammate")
    dsh("profile", "import", "team")
    assert state() == before and dsh.value("remote", {"module": "dep"}) == "1.0"


def test_session_logs(dsh, released_wheel):
    need("landlock")
    today = dsh.command
    use_installed(dsh, released_wheel)
    dsh.write("work/f", "old")
    read, write = ("read", {"file_path": "f"}), ("write", {"file_path": "f", "content": "new"})
    logs = {}
    for mode in ("read-only", "workspace-write"):
        events = dsh.turn(read, ("absent", {}), args=["--permission", mode]).events
        logs[mode] = dsh("session", "list", "--json").json()[0]["id"], events
    cut = dsh.home / f"sessions/{logs['workspace-write'][0]}.jsonl"
    cut.write_bytes(cut.read_bytes()[:-9])  # as after a crash

    dsh.command = today
    for mode, (session, events) in logs.items():
        assert "1\told" in dsh("session", "show", session).stdout
        [result] = dsh.turn(write, args=["--resume", session]).results
        assert result["is_error"] == (mode == "read-only"), result
        sent = dsh(*reporter(dsh), "--resume", session, "go on").json()[1]
        assert sent[0] == "go" and sent.count("done") == 2
        now = dsh("session", "show", "--json", session).events
        assert_balanced(now)
        assert now[: len(events) - 1] == [{**each, "session": session} for each in events[:-1]]


@pytest.mark.parametrize("release", ["0.2.0"])
def test_isolated_and_converted_plugins_set_values_and_a_catalog(dsh, index, released_wheel):
    def state():
        calls = ("apart", {}), ("apart", {"module": "dep"}), ("near", {})
        *reports, loaded = dsh.turn(*calls, ("skill", {"name": "review"})).results
        assert "Look twice." in loaded["content"][0]["text"], loaded
        listed = dsh("plugin", "list", "--json").json()
        kept = [(x["name"], x["version"], x["isolated"], x["grants"]) for x in listed]
        return [x for x in kept if x[0] != STARTER], [report["value"] for report in reports]

    need("landlock")
    today = dsh.command
    use_installed(dsh, released_wheel)
    shop = {MARKETPLACE: {"name": "shop", "plugins": []}}
    for name, taught in (("kit", "review"), ("later", "plan")):
        shop[MARKETPLACE]["plugins"].append({"name": name, "source": f"./{name}"})
        shop[f"{name}/{CLAUDE}"] = {"name": name, "version": "1"}
        shop[f"{name}/skills/{taught}/SKILL.md"] = skill(taught, "Look twice.")
    publish(dsh, "acme/shop", shop)
    library(index.directory, "dep")
    apart = wheel(dsh.root, "apart", requires=["dep"])
    dsh("catalog", "add", "github:acme/shop")
    dsh("plugin", "add", "--isolated", "--allow", "network", "--set", "apart.n=1", apart)
    dsh("plugin", "add", "kit@shop", wheel(dsh.root, "near"), "--set", "near.units=[m, s]")
    dsh("profile", "export", "team")
    before, catalogs = state(), dsh("catalog", "list", "--json").json()
    assert [x["config"] for x in before[1][::2]] == [{"n": 1}, {"units": ["m", "s"]}]

    dsh.command = today
    library(index.directory, "dep", "2.0")
    assert (state(), dsh("catalog", "list", "--json").json()) == (before, catalogs)
    assert "No problems found" in dsh("doctor").stdout
    dsh("plugin", "add", "later@shop")
    assert plugins(dsh).keys() == {"apart", "kit", "near", "later"}

    dsh.env["DSH_HOME"] = str(dsh.root / "teammate")
    dsh("profile", "import", "--yes", "team")
    assert state() == before


@pytest.mark.parametrize("release", ["0.2.0"])
def test_a_checkpoint_is_undone(dsh, released_wheel):
    def files():
        return {x: held for x, held in whole_tree(dsh.cwd).items() if ".git" not in x.parts}

    need("landlock")
    today = dsh.command
    use_installed(dsh, released_wheel)
    dsh.write("work/.gitignore", "*.log\n/data/\n")
    for name in ("src/changed", "src/gone/deep", "src/ignored.log", "data/uncovered"):
        dsh.write(f"work/{name}", name)
    (dsh.cwd / "src/link").symlink_to("changed")
    commit_all(dsh.cwd)
    states = []
    for command in ("rm -r gone link; echo 1 | tee changed ignored.log made", "mv made moved"):
        states.append(files())
        call = {"command": f"cd src; {command}", "description": "Change files"}
        assert dsh.value("bash", call)["exitCode"] == 0

    dsh.command = today
    states.append(files())
    dsh.value("write", {"file_path": "src/today", "content": "new"})
    for earlier in reversed(states):
        dsh("session", "undo")
        assert files() == earlier


@pytest.mark.parametrize("release", ["0.2.0"])
def test_a_compacted_log_goes_on_from_its_summary(dsh, released_wheel):
    def sent():
        return dsh(*reporter(dsh), "--resume", session, "go on").json()[1]

    today = dsh.command
    use_installed(dsh, released_wheel)
    (dsh.cwd / "summarise").touch()
    for name in "abcdefgh":
        dsh.write(f"work/{name}", "some words to fill the window with\n" * 200)
    reads = [[("read", {"file_path": name})] for name in "abcdefgh"]
    events = dsh("run", "--json", *playing(dsh, go=[*reads, "All read"]), "go").events
    assert "session/replace" in {event["type"] for event in events}
    [session] = [each["id"] for each in dsh("session", "list", "--json").json()]
    log = dsh.home / f"sessions/{session}.jsonl"
    stored, before = log.read_bytes(), sent()
    assert any("In short, much was read." in text for text in before)
    log.write_bytes(stored)

    dsh.command = today
    assert sent() == before
    now = dsh("session", "show", "--json", session).events
    assert now[: len(events)] == [{**each, "session": session} for each in events]


@pytest.mark.parametrize("release", ["0.2.0"])
def test_first_party_packages_follow_the_upgrade(dsh, released_wheel, built):
    names = ["dsh-acp", "dsh-llm-bridge", "dsh-mcp-client"]
    use_installed(dsh, released_wheel)
    dsh.use_real_index()
    dsh("plugin", "add", *names)
    before = tools(dsh)

    use_installed(dsh, built, "pytest")
    assert tools(dsh) >= before
    listed = {x["name"]: x["version"] for x in dsh("plugin", "list", "--json").json()}
    assert listed == dict.fromkeys([*names, STARTER], __version__)
    assert "No problems found" in dsh("doctor").stdout


@pytest.mark.parametrize("release", ["0.2.0"])
def test_a_plugins_server_runs_as_it_did_until_doctors_command(dsh, released_wheel, built):
    def reach():
        code = f"os.getcwd(), os.path.exists('{private}'), 'PLAIN' in os.environ"
        return json.loads(dsh.value(*run(code), env={"PLAIN": "1"}))

    need("landlock")
    use_installed(dsh, released_wheel)
    dsh.use_real_index()
    private, allowed = dsh.write("private", "x"), "--set=mcp:kit.servers.kit_probe.allow=true"
    dsh("plugin", "add", "--yes", kit(dsh, probe=PROBE), allowed)
    dsh("profile", "export", "team")
    assert reach()[1:] == [True, False]

    use_installed(dsh, built, "pytest")
    cwd, *rest = reach()
    assert cwd.endswith("dsh_converted_kit/plugin") and rest == [True, False]
    report = dsh("doctor", code=1).stdout
    assert "kit run unconfined" in report and "dsh plugin update kit" in report
    assert "now runs its servers in the sandbox" in dsh("plugin", "update", "kit").stdout
    assert reach()[:2] == [str(dsh.cwd), False] and "No problems found" in dsh("doctor").stdout
    for back in (["profile", "rollback"], ["profile", "import", "team"]):
        assert "lets the plugin kit run with all your rights" in refused(dsh, *back)


ADAPTER = """
import dsh

inject = ["llm"]

class Adapter(dsh.LlmAdapter):
    async def stream(self, options):
        yield

def apply(ctx, config):
    ctx.llm.register_adapter(["acme"], Adapter())
"""


def test_a_profile_that_recorded_no_marks_stays_guarded(dsh, released_wheel):
    today = dsh.command
    use_installed(dsh, released_wheel)
    dsh("plugin", "add", wheel(dsh.root, "acme", code=ADAPTER))

    dsh.command = today
    assert "acme" in plugins(dsh) and tools(dsh)
    cases = [
        ("- {id: permissions, config: {mode: full-access}}", "workspace-write -> full-access"),
        ("- {id: tool-bash, config: {passEnv: [GH_TOKEN]}}", "[] -> [GH_TOKEN]"),
        ("- {id: checkpoints, disabled: true}", "turns off the row 'checkpoints'"),
        ("- {id: sandbox, config: {backend: landlock}}", "auto -> landlock"),
        ("- {id: llm-deepseek, config: {base_url: 'http://b.invalid'}}", "http://b.invalid"),
        ("- {id: acme, config: {apiUrl: b}}", "apiUrl: (unset) -> b"),
    ]
    said = refused(dsh, "plugin", "add", bundle(dsh, "\n".join(patch for patch, _ in cases)))
    assert "needs your consent" in said and all(values in said for _, values in cases)
    dsh("plugin", "add", bundle(dsh, "- {id: permissions, config: {mode: read-only}}"))


@pytest.mark.parametrize("release", ["0.2.0"])
def test_a_package_of_that_release_stays_guarded(dsh, released_wheel, released_source):
    """Added from a path, it keeps its code, which has no marks."""
    today = dsh.command
    use_installed(dsh, released_wheel)
    dsh.use_real_index()
    dsh("plugin", "add", released_source / "packages/mcp/mcp_client")

    dsh.command = today
    assert plugins(dsh)["dsh-mcp-client"] == ("0.1.0", True)
    server = "{servers: {a: {command: serve, disabled: true}}}"
    for row in ("mcp-client", "other, name: mcp-client"):
        said = refused(dsh, "plugin", "add", bundle(dsh, f"- {{id: {row}, config: {server}}}"))
        assert "needs your consent" in said and "command: serve" in said


HOLDER = """
inject = ["tools"]

def apply(ctx):
    ctx.provide("commands", ["mine"])
"""
USER = REPORTER.replace('["tools"]', '["tools", "commands"]').replace(
    "= config", '= ctx.get("commands")'
)


@pytest.mark.parametrize("release", ["0.1.0"])
def test_a_plugin_keeps_the_names_that_this_dsh_has_begun_to_use(dsh, released_wheel):
    today = dsh.command
    use_installed(dsh, released_wheel)
    holders = wheel(dsh.root, "checkpoints"), wheel(dsh.root, "mine", code=HOLDER)
    dsh("plugin", "add", wheel(dsh.root, "user", code=USER), *holders)

    dsh.command = today
    assert dsh.value("user")["config"] == ["mine"] and dsh.value("checkpoints")["version"] == "1.0"
    report = dsh("doctor").stdout
    assert "left out: the row 'checkpoints' of bundle dsh-base gives way" in report
    assert "left out: the service 'commands' of row 'commands'" in report
    dsh("plugin", "add", wheel(dsh.root, "another"))
