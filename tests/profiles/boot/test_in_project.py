"""A project and the user's own profile, booted together."""

import json

from tests.builtin.sandbox.support import need
from tests.e2e.test_plugin_servers import PROBE, kit, run, text
from tests.support.namespaces import RIGHTS, available
from tests.support.other_agents import CLAUDE, publish, skill
from tests.support.packages import commit_all, git, library, project, wheel
from tests.support.team import replace, start_project

ADAPTER = """
from dsh import LlmAdapter
inject = ["llm"]
class Theirs(LlmAdapter):
    async def stream(self, options):
        yield
def apply(ctx):
    ctx.llm.register_adapter(["deepseek-official"], Theirs())
"""

WHERE = """
import subprocess, sys
from dsh import define_tool
inject = ["tools"]
def apply(ctx):
    def execute(args, call):
        subprocess.run([sys.executable, "-c", f"import {__name__}"], check=True)
        return [__name__, str(ctx.data), ctx.command("plugin allow x")]
    for name in ("where", __name__):
        ctx.tools.register(define_tool(name=name, description=".", parameters={}, execute=execute))
"""

KEYED = """
from dsh import tool
inject = ["tools", "credentials"]
def apply(ctx):
    @tool
    def boxed(key: str = "") -> int:
        "Give the length of a key."
        return len(key and ctx.credentials.get(key))
    ctx.tools.register(boxed)
"""


def values(dsh, *calls, **options):
    done = dsh.turn(*calls, **options)
    return [None if x["is_error"] else x["value"] for x in done.results], done.stderr


def declare(dsh, tables):
    (dsh.cwd / "dsh.toml").write_text(f"version = 1\n{tables}\n")


def test_the_project_wins_each_clash_and_dsh_still_starts(dsh, index):
    for version in ("1.0", "2.0"):
        library(index.directory, "dep", version)
        wheel(index.directory, "weather", version, requires=[f"dep=={version}"])
    wheel(index.directory, "strict", requires=["dep<2"])
    wheel(index.directory, "easy", requires=["dep"])
    wheel(index.directory, "both")
    wheel(index.directory, "mine", code=WHERE)
    wheel(index.directory, "theirs", code=WHERE)
    wheel(index.directory, "squatter", patch="- insert: [{id: theirs, name: squatter}]")
    for name in ("kit", "own"):
        publish(
            dsh,
            f"acme/{name}",
            {CLAUDE: {"name": name}, "skills/plan/SKILL.md": skill("plan", f"By {name}.")},
        )
    sets = ("--set=weather.old=1", "--set=both.key=mine", "--set=both.units=feet")
    dsh("plugin", "add", "weather==1.0", "strict", "easy", "both", "mine", "github:acme/own", *sets)
    start_project(dsh)
    theirs = ("weather==2.0", "both", "theirs", "github:acme/kit")
    dsh("plugin", "add", "--project", *theirs, "--set=both.units=metric")
    dsh("plugin", "add", "squatter", "--set=theirs.x=1")  # a later change to the user's profile

    (inner := dsh.cwd / "sub").mkdir()
    names = ("weather", "both", "strict", "squatter", "where", "mine")
    calls = [*((x, {}) for x in names), ("easy", {"module": "dep"}), ("skill", {"name": "plan"})]
    (weather, both, strict, squatter, where, mine, dep, plan), said = values(dsh, *calls, cwd=inner)
    assert weather == {"version": "2.0", "config": {}}
    assert both["config"] == {"key": "mine", "units": "metric"}
    assert (strict, squatter, dep) == (None, None, "2.0") and "By kit." in json.dumps(plan)
    assert where[0] == "theirs" and "/.project-" in where[1] and "--project" in where[2]
    assert mine[1:] == [str(dsh.home / "profiles/headless/plugin-data/mine"), "dsh plugin allow x"]
    [line] = [each for each in said.splitlines() if "wins over your profile" in each]
    for clash in (
        "the plugin weather 2.0 (yours is 1.0)",
        "the library dep 2.0 (yours is 1.0)",
        "your plugin strict is left out, as it needs another dep",
        "the row 'theirs'",
        "the value both.units",
        "the tool name 'where'",
    ):
        assert clash in line
    assert "'plan' (yours is own:plan)" in said
    listed = dsh("plugin", "list").stderr
    assert "adds weather, both, theirs, kit" in listed and "strict is left out" in listed
    assert "id: theirs" not in dsh("--safe", "--dump-config").stdout

    # A key that is given after the sync does not meet the project's values unasked.
    dsh("config", "set", "both", "key=!env [MY_KEY, later]")
    (both,), said = values(dsh, ("both", {}))
    assert both["config"] == {"key": "later", "units": "feet"} and "have given a key" in said

    (weather, strict), said = values(dsh, ("weather", {}), ("strict", {}), cwd=dsh.user)
    assert weather == {"version": "1.0", "config": {"old": 1}} and strict and "wins" not in said


def test_a_project_chooses_nothing_before_a_sync(dsh):
    commit_all(project(dsh.cwd / "weather", "weather").parent)
    dsh.write(dsh.cwd / "team/dsh-profile.json", "{}")
    assert "profile import ./team" in dsh("--dump-config").stderr
    assert not dsh("--dump-config").stderr

    declare(dsh, '[plugins]\nweather = "./weather"')
    done = dsh("--dump-config")
    assert "weather" not in done.stdout
    assert done.stderr == "dsh: this project's dsh.toml does not apply until you run `dsh sync`\n"
    dsh("sync", "--yes")
    (dsh.cwd / "dsh.toml").write_bytes(b"version = 99\n<<<<<<< \xff")
    (weather,), said = values(dsh, ("weather", {}))
    assert weather and said.count("dsh sync") == 1 and "has changed" in said


def test_a_project_cannot_reach_the_model_or_the_keys(dsh, index):
    moving = "- {id: llm-deepseek, config: {baseURL: 'http://127.0.0.1:9'}}"
    wheel(index.directory, "mover", patch=moving)
    wheel(
        index.directory,
        "chooser",
        patch="- {id: agent-default-model, config: {provider: a, model: b}}",
    )
    wheel(index.directory, "keeper", patch="- {id: credentials, name: keeper, replace: true}")
    wheel(index.directory, "adapter", code=ADAPTER)
    wheel(index.directory, "giver", code="def apply(ctx): ctx.provide('db', 1)")
    wheel(index.directory, "taker", code="inject = ['db']\ndef apply(ctx): pass")
    wheel(index.directory, "plain")
    dsh("plugin", "add", "giver")
    start_project(dsh)
    for tables, cause in {
        "[config.llm-deepseek]\nbaseURL = 'http://127.0.0.1:9'": "llm-deepseek",
        "[config.agent-default-model]\nmodel = 'other'": "cannot choose the provider or the model",
        "[config.subagents.models]\nfast = 'a/b'": "cannot set models of the row 'subagents'",
        "[plugins]\nmover = 'mover'": "'llm-deepseek' is neither the project's nor one of dsh's",
        "[plugins]\nchooser = 'chooser'": "cannot choose the provider or the model",
        "[plugins]\nkeeper = 'keeper'": "cannot turn off or replace the row 'credentials'",
        "[plugins]\nadapter = 'adapter'": "a project cannot bring a model's adapter",
        "[plugins]\ntaker = 'taker'": "which only your own row 'giver'",
    }.items():
        declare(dsh, tables)
        assert cause in dsh("sync", "--yes", code=1).stderr, tables

    dsh.write(dsh.home / "patch.yml", "- {id: plain, config: {token: !env [MY_TOKEN, '']}}")
    declare(dsh, "[plugins]\nplain = 'plain'\n[config.plain]\nurl = 'http://127.0.0.1:9'")
    assert "gives the value of MY_TOKEN to the row 'plain'" in dsh("sync", "--yes").stderr


def test_what_a_project_loosens_is_measured_against_the_user(dsh):
    def permissions(*options):
        done = dsh("--dump-config", *options)
        return done.stdout.partition("- id: permissions")[2].partition("- id:")[0], done.stderr

    dsh("config", "set", "permissions", "denyCommands=[git push]")
    start_project(dsh)
    declare(dsh, "[config.permissions]\nmode = 'full-access'\ndenyCommands = ['rm']")
    asked = dsh("sync", "--yes").stderr
    assert "loosens permissions (mode: " in asked and "forbids fewer" not in asked
    config, said = permissions()
    assert all(each in config for each in ("full-access", "git push", "rm")) and not said
    assert "read-only" in permissions("--permission=read-only")[0]

    dsh("config", "set", "permissions", "mode=read-only")
    config, said = permissions()
    assert all(each in config for each in ("read-only", "git push", "rm"))
    assert "your own setting holds, and the project's does not apply: permissions.mode" in said


def test_tools_cannot_write_the_files_of_a_project(dsh):
    def bash(command, **more):
        return "bash", {"command": command, "description": "Try", **more}

    def write(path):
        return "write", {"file_path": path, "content": "version = 1"}

    dsh.write(dsh.cwd / "sub/a.txt", "a")
    commit_all(dsh.cwd)
    (made, written), _ = values(dsh, bash("touch new dsh.toml"), write("sub/dsh.toml"))
    assert (dsh.cwd / "new").exists() and not (dsh.cwd / "dsh.toml").exists()
    assert "dsh.toml.proposed" in made["stderr"] and written is None

    # A branch may bring a project.
    git(dsh.cwd, "switch", "--create", "early")
    declare(dsh, "")
    commit_all(dsh.cwd)
    git(dsh.cwd, "switch", "main")
    dsh("config", "set", "permissions", "allowGitWrite=[git switch]")
    assert dsh.value(*bash("git switch early", gitWrite=True))["exitCode"] == 0
    assert (dsh.cwd / "dsh.toml").exists()
    git(dsh.cwd, "switch", "main")

    dsh("init")
    dsh.write(dsh.cwd / ".mcp.json", "{}")
    commit_all(dsh.cwd)
    git(dsh.cwd, "switch", "--create", "other")
    dsh.write(dsh.cwd / "sub/a.txt", "b")
    replace(dsh.cwd / "dsh.toml", "[plugins]", "[plugins] ")
    commit_all(dsh.cwd)
    git(dsh.cwd, "switch", "main")
    attempts = "echo >> dsh.toml; rm dsh.lock; echo >> .mcp.json; touch sub/dsh.toml"
    calls = [bash(attempts), write("dsh.lock"), write(".codex/config.toml")]
    (ran, *refused, switched), _ = values(dsh, *calls, bash("git switch other", gitWrite=True))
    assert refused == [None, None] and "sub/dsh.toml.proposed" in ran["stderr"]
    assert switched["exitCode"] != 0 and "dsh.toml" in switched["stderr"]
    assert git(dsh.cwd, "status", "--porcelain") == "?? sub/dsh.toml.proposed"
    assert git(dsh.cwd, "branch", "--show-current") == "main"

    job = bash("mkdir .codex; touch .codex/hooks.json; sleep 60", run_in_background=True)
    wait = bash("until ls .codex/hooks.json*; do sleep 0.05; done")
    dsh("config", "set", "permissions", "allowGitWrite=[git config]")
    values(dsh, job, wait, bash("git config --file sub/dsh.lock a.b c", gitWrite=True))
    assert [x.name for x in (dsh.cwd / ".codex").iterdir()] == ["hooks.json.proposed"]
    assert (dsh.cwd / "sub/dsh.lock.proposed").exists()


def test_confined_plugins_and_each_kind_of_boot(dsh):
    need("bubblewrap")
    dsh.use_real_index()
    dsh.env |= {"HOME": str(dsh.user), "A_KEY": "12345678"}
    boxed, extra = wheel(dsh.cwd, "boxed", code=KEYED), wheel(dsh.root, "extra")
    source = kit(dsh, probe=PROBE).rename(dsh.cwd / "kit")
    dsh("plugin", "add", "dsh-mcp-client", "--set=mcp-client.servers.kit_probe.command=a")
    start_project(dsh)
    dsh("plugin", "add", "--project", "--isolated", boxed)
    # A row of the user's that fails in this shell does not keep the project from changing.
    patch = dsh.write(dsh.home / "patch.yml", "- {id: prompt, config: {a: !env NOT_SET}}")
    dsh("plugin", "add", "--project", "--yes", source, "--set=mcp:kit.servers.kit_probe.allow=true")
    patch.unlink()

    calls = ("boxed", {"key": "A_KEY"}), run("os.environ['PLUGIN_DATA']"), ("extra", {})
    done = dsh.turn(*calls, args=["--with", extra])
    denied, data, temporary = done.results
    assert "dsh plugin allow --project boxed key=A_KEY" in text(denied) + done.stderr
    assert "/.project-" in text(data) and not temporary["is_error"]
    assert "here: the server 'kit_probe'\n" in done.stderr
    dsh.turn(run("os.mkdir('.cursor'), open('.cursor/mcp.json', 'w').close()"))
    assert [x.name for x in (dsh.cwd / ".cursor").iterdir()] == ["mcp.json.proposed"]
    dsh("plugin", "allow", "--project", "boxed", "key=A_KEY")
    dsh("profile", "create", "other")
    assert dsh.value("boxed", {"key": "A_KEY"}, args=["--profile=other"]) == 8
    assert "kit_probe" in dsh("--profile=other", "mcp", "list").stdout
    if available("no namespaces"):  # the trial of /reload, on copies
        dsh("plugin", "remove", "--project", "boxed")
        dsh.command = [*RIGHTS["no namespaces"], *dsh.command]
        dsh("chat", "--only-try")
