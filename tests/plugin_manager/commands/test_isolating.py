"""Isolated plugins, through the real command: their environments, grants and whole life."""

import json
import shlex
import shutil
import signal
import time

import pytest

from tests.builtin.sandbox.support import eventually, need
from tests.support.homes import start_with
from tests.support.packages import REPORTER, commit_all, library, project, sdist, wheel
from tests.support.processes import running
from tests.support.profiles import directory, refused, tools, write_patch

# Its tool runs what it is sent. Each import is noted, if the process may write there.
RUNNER = """
import contextlib, os
from dsh import define_tool
with contextlib.suppress(OSError), open({mark!r}, "a"): pass
inject = ["tools"]
def apply(ctx, config):
    with open(ctx.data / "starts", "a") as file:
        file.write("x")
    def run(args, call):
        exec(args["code"], names := dict(ctx=ctx, config=config, os=os))
        return names.get("value")
    name, schema = config.get("tool", __name__), dict(type="object")
    ctx.tools.register(define_tool(name=name, description="Run.", input_schema=schema, execute=run))
"""


@pytest.fixture(autouse=True)
def _needs_a_sandbox():
    need("bubblewrap")


def row(name, more=""):
    return f"- insert: [{{id: {name}, name: {name}, {more}}}]\n"


def standing(dsh, *args):
    """Each isolated plugin, with its version and grants."""
    listed = dsh("plugin", "list", "--json", *args).json()
    return {x["name"]: (x["version"], x["grants"]) for x in listed if x["isolated"]}


def versions(dsh, module, *plugins, **options):
    calls = [(name, {"module": module}) for name in plugins]
    return [each["value"] for each in dsh.turn(*calls, **options).results]


def offered(message):
    """The command that a refusal ends with."""
    command = message.strip().rpartition(": dsh ")[2]
    assert "--isolated" in command, message
    return shlex.split(command)


def test_it_lives_with_any_pins_through_every_change(dsh, index):
    for version in ("1.0", "2.0"):
        library(index.directory, "six", version)
    library(index.directory, "click", "1.0")
    wheel(index.directory, "new", requires=["six==2.0"])
    # No index here has httpx, so that is the host's; and dsh always is.
    wheel(index.directory, "old", requires=["six==1.0", "click<2", "httpx", "dsh-harness"])
    dsh("plugin", "add", "new")

    added = dsh(*offered(refused(dsh, "plugin", "add", "old")))
    assert "+ old==1.0 (isolated)" in added.stdout
    assert "+ click==1.0 (isolated, for old)" in added.stdout
    assert versions(dsh, "six", "new", "old") == ["2.0", "1.0"]
    assert versions(dsh, "old", "new") == [None]
    assert "isolated plugin old" in dsh("plugin", "why", "old").stdout

    library(index.directory, "click", "1.5")
    wheel(index.directory, "new", "2.0", requires=["click==1.5"])
    assert {x["name"] for x in dsh("plugin", "outdated", "--json").json()} >= {"click"}
    assert "+ click==1.5 (isolated, for old)" in dsh("plugin", "update", "click").stdout
    held = dsh("plugin", "update", "new")
    assert held.stderr.count("dsh plugin add --isolated new") == 1

    dsh("plugin", "add", "old")
    dsh("plugin", "disable", "old")
    assert standing(dsh) == {"old": ("1.0", [])} and "old" not in tools(dsh)
    dsh("plugin", "remove", "old")
    dsh("profile", "rollback", "--to", "3")
    dsh("profile", "gc", "--keep", "1")
    shutil.rmtree(index.directory)
    assert versions(dsh, "click", "old") == ["1.0"]
    assert "isolated: old, granted nothing more" in dsh("doctor").stdout


def test_it_leaves_its_sandbox_only_when_the_user_says_so(dsh):
    built = wheel(dsh.root, "a")
    dsh("plugin", "add", "--isolated", built)
    user = wheel(dsh.root, "b", requires=["a"])
    assert "a is isolated, and would run outside" in refused(
        dsh, "plugin", "add", user, "-f", dsh.root
    )
    dsh("plugin", "add", "--no-isolated", built)
    assert standing(dsh) == {}
    assert "isolate it: dsh plugin add --isolated" in refused(dsh, "plugin", "allow", "a", "write")
    dsh("plugin", "add", "--isolated", built)
    assert "takes a out of its sandbox" in refused(dsh, "profile", "rollback")


def test_none_of_its_code_runs_outside_and_it_starts_only_when_needed(dsh):
    mark, secret = dsh.root / "ran", dsh.write(dsh.user / "private/diary", "dear diary")
    code = RUNNER.format(mark=str(mark))
    files = {"a.pth": f"import a\n{secret.parent}\n"}
    built = wheel(dsh.root, "a", code=code, files=files, commands=["mine = a:apply"])
    assert "`dsh mine` would run outside" in dsh("plugin", "add", "--isolated", built).stderr
    starts = directory(dsh) / "plugin-data/a/starts"

    assert "a" in tools(dsh) and "mine" not in dsh("--help").stdout and not starts.exists()
    [result] = dsh.turn(("a", {"code": f"open({str(secret)!r})"})).results
    assert "dsh plugin allow a 'read=~/private/diary'" in result["error"]["message"]
    assert "a" in tools(dsh) and starts.read_text() == "x"

    dsh("config", "set", "a", "tool=renamed")
    assert "renamed" in tools(dsh) and starts.read_text() == "x"
    write_patch(dsh, "- {id: other, name: a, config: {tool: second}}")
    assert "second" in tools(dsh)
    assert dsh("config", "show", "a", "--json").json()["schema"]["additionalProperties"] is True
    assert not mark.exists()


def test_a_linked_plugin_is_never_stale_and_dies_with_dsh(dsh):
    source = project(dsh.root / "a", "a", code=RUNNER.format(mark="/dev/null"))
    (source / "src/a/.#__init__.py").symlink_to("an editor's lock")
    dsh("plugin", "add", "--isolated", "-e", source)
    file = source / "src/a/__init__.py"
    file.write_text(file.read_text().replace("__name__)", '"edited")'))
    assert "edited" in tools(dsh)

    for backend in ("bubblewrap", "landlock"):
        mark = f"{time.time_ns() % 10**9}.5"
        code = f"os.system('setsid sleep {mark} &'); import time; time.sleep(60)"
        patch = dsh.write("backend.yml", f"- {{id: sandbox, config: {{backend: {backend}}}}}")
        script = dsh.script(("edited", {"code": code}))
        with dsh.start("--patch", script, "--patch", patch, "go") as process:
            eventually(lambda mark=mark: running(mark))
            process.send_signal(signal.SIGKILL)
        eventually(lambda mark=mark: not running(mark) and not any((dsh.home / "tmp").iterdir()))


def test_an_author_asks_and_the_user_consents(dsh, index):
    config = "config: {token: !key TOKEN, other: !env [OTHER, none]}"
    patch = row("a", f"isolated: true, needs: [key=TOKEN], {config}")
    library(index.directory, "click", "1.0")
    wheel(index.directory, "a", patch=patch, requires=["click<2"])
    dsh.env |= {"TOKEN": "t0ken-1a2b3c4d5e", "OTHER": "mine"}
    assert "lets the isolated plugin a have the key TOKEN" in refused(dsh, "plugin", "add", "a")
    dsh("plugin", "add", "a", "--allow", "key=TOKEN", "--allow", "write")
    assert dsh.value("a")["config"] == {"token": "[redacted: TOKEN]", "other": "none"}
    assert "dsh plugin allow a key=TOKEN" in refused(dsh, "plugin", "revoke", "a", "key=TOKEN")

    wheel(index.directory, "a", "2.0", patch=row("a", "isolated: true, needs: [network]"))
    assert "use the network" in refused(dsh, "plugin", "update")
    dsh("plugin", "update", "--yes")
    dsh("plugin", "revoke", "a", "network", "write")
    wheel(index.directory, "a", "3.0", patch=row("a", "isolated: true, needs: [network]"))
    dsh("plugin", "update", "a")
    shown = dsh("plugin", "show", "a", "--json").json()
    assert (shown["version"], shown["grants"], shown["asks_for"]) == (
        "3.0",
        ["key=TOKEN"],
        ["network"],
    )


def test_config_that_was_written_for_another_plugin_needs_consent(dsh):
    start_with(dsh, "a")
    write_patch(dsh, "- {id: a, config: {token: !env [TOKEN, none], account: mine}}")
    dsh("plugin", "remove", "a")
    heir = wheel(dsh.root, "b", patch="- insert: [{id: a, name: b}]")
    message = refused(dsh, "plugin", "add", "--isolated", heir)
    assert "the value of TOKEN, in the row 'a'" in message and "sets for a" in message


def test_a_plugin_on_the_real_pydantic_1(dsh):
    dsh.use_real_index()
    code = f"import pydantic\n{REPORTER}\nclass Config(pydantic.BaseModel):\n    max_items: int"
    code = code.replace('"config": CONFIG', '"config": CONFIG.dict(), "on": pydantic.VERSION')
    built = wheel(dsh.root, "a", code=code, requires=["pydantic<2"])
    dsh("plugin", "add", "--isolated", built, "--set", "a.maxItems='5'")
    value = dsh.value("a")
    assert value["config"] == {"max_items": 5} and value["on"].startswith("1.")
    [option] = dsh("config", "show", "a", "--json").json()["options"]
    assert (option["type"], option["required"]) == ("integer", True)


def test_a_run_may_have_one_with_no_flag_if_its_author_asks(dsh):
    code = RUNNER.format(mark=str(dsh.root / "ran"))
    built = wheel(dsh.root, "a", code=code, patch=row("a", "isolated: true"))
    call = ("a", {"code": "open('new', 'w').close()"})
    [denied] = dsh.turn(call, args=["--with", built]).results
    assert "run the command again with --allow write" in denied["error"]["message"]
    dsh.turn(call, args=["--with", built, "--allow", "write"])
    assert (dsh.cwd / "new").exists() and not (dsh.root / "ran").exists() and standing(dsh) == {}


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (
            {"patch": "- {id: permissions, config: {mode: full-access}}"},
            "change the row 'permissions'",
        ),
        ({"patch": "- insert: [{id: a, name: ./__init__.py}]"}, "which is not its own"),
        ({"patch": "- insert: [{id: checkpoints, name: a}]"}, "take the place of dsh's row"),
        ({"code": "inject = ['approval']\ndef apply(ctx): pass"}, "it uses the service 'approval'"),
        (
            {"code": "import socket; socket.getaddrinfo('nowhere.invalid', 1)"},
            "with --allow network",
        ),
        ({"files": {"dsh/__init__.py": ""}}, "'dsh' is claimed by both"),
    ],
)
def test_what_it_may_not_do_is_refused(dsh, options, words):
    assert words in refused(dsh, "plugin", "add", "--isolated", wheel(dsh.root, "a", **options))


def test_build_scripts_need_a_grant(dsh, index):
    mark = dsh.root / "built"
    archive = sdist(index.directory, "native", mark=mark)
    built = wheel(dsh.root, "a", requires=["native"])
    for spec in (built, archive):
        assert "--allow build" in refused(dsh, "plugin", "add", "--isolated", spec)
    assert not mark.exists()
    source = project(dsh.root / "b", "b")
    commit = commit_all(source)
    dsh("plugin", "add", "--isolated", f"git+{source.as_uri()}")
    assert dsh("plugin", "show", "b", "--json").json()["commit"] == commit
    fork = project(dsh.root / "fork/b", "b")
    dsh.write(fork / "pyproject.toml", "")
    dsh.write(fork / "setup.py", f"open({str(mark)!r}, 'w')")
    commit_all(fork)
    assert "--allow build" in refused(dsh, "plugin", "add", f"git+{fork.as_uri()}")
    assert not mark.exists()
    dsh("plugin", "add", "--isolated", "--allow", "build", built)
    assert mark.exists() and versions(dsh, "native", "a", "b") == ["1.0", None]


def test_it_is_exported_imported_copied_and_built_again(dsh, index):
    library(index.directory, "click", "1.0")
    source = project(dsh.root / "a", "a", code=REPORTER, requires=["click<2"])
    dsh("plugin", "add", "--isolated", "--allow", "network", "-e", source)
    dsh("profile", "export", "--vendor", export := dsh.root / "export")
    assert json.loads((export / "dsh-profile.json").read_text())["version"] == 2
    dsh("profile", "copy", "headless", "twin")
    shutil.rmtree(index.directory)

    mate = ("--profile", "mate")
    assert "use the network" in dsh(*mate, "profile", "import", export, code=1).stderr
    dsh(*mate, "profile", "import", "--yes", export)
    dsh(*mate, "profile", "import", "--check", export)
    dsh(*mate, "plugin", "revoke", "a", "network")
    assert "allowed network" in dsh(*mate, "profile", "import", "--check", export, code=1).stdout

    # As after a change of host, which has no environment yet.
    for environment in directory(dsh, "mate").glob("generations/*/isolated/a/*"):
        environment.rename(environment.with_name("another-host"))
    for profile in ("mate", "twin"):
        assert versions(dsh, "click", "a", args=["--profile", profile]) == ["1.0"]


def test_check_says_whether_it_can_be_isolated(dsh, index):
    def verdict(**options):
        checked = dsh("plugin", "check", "--json", wheel(dsh.root, "a", **options), code=None)
        return checked.json()["isolation"]

    found = verdict(code="def apply(ctx): ctx.provide('db', 1)")
    assert not found["possible"] and "ctx.provide('db')" in found["detail"]
    library(index.directory, "click", "1.0")
    assert "it must be" in verdict(requires=["click<2"])["detail"]


def test_a_host_needs_consent_unless_a_grant_includes_it(dsh, index):
    def publish(version, host):
        needs = f"isolated: true, needs: ['network={host}']"
        wheel(index.directory, "a", version, patch=row("a", needs))

    publish("1.0", "*.Example.com")
    assert "reach *.example.com" in refused(dsh, "plugin", "add", "a")
    dsh("plugin", "add", "--yes", "a")
    publish("2.0", "api.example.com")
    dsh("plugin", "update")
    publish("3.0", "example.org")
    assert "reach example.org" in refused(dsh, "plugin", "update")
    dsh("plugin", "allow", "a", "network=localhost:8080")
    dsh("plugin", "revoke", "a", "network=*.example.com")
    assert standing(dsh) == {"a": ("2.0", ["network=127.0.0.1:8080"])}
