"""The rules in a project's Claude Code settings that only forbid."""

import json
import random

import pytest

from dsh import define_tool
from dsh.builtin.sandbox.permissions.shell import every_command
from tests.builtin.sandbox.support import git, put, python, repository


def settle(directory, name="settings.json", **permissions):
    return put(directory / ".claude" / name, json.dumps({"permissions": permissions}))


def is_denied(machine, tool, **args):
    error = machine.harness.call(tool, args).error
    return error is not None and error.code == "DENIED" and "the rule " in error.message


def runs(machine, command, **args):
    return not is_denied(machine, "bash", command=command, description="test", **args)


def test_a_denied_file_does_not_reach_the_model(dsh):
    denied = ["Read(./private/**)", "WebSearch", "EnterPlanMode", "ExitPlanMode"]
    text = json.dumps({"permissions": {"deny": denied}}, indent=2)
    put(dsh.cwd / ".claude/settings.json", f"\ufeff{text}".replace("\n", "\r\n"))
    put(dsh.cwd / "private/plan.txt", "merger with Initech"), put(dsh.cwd / "a.txt", "no merger")
    (dsh.cwd / "AGENTS.md").symlink_to("private/plan.txt")
    run = dsh.turn(
        ("read", {"file_path": "private/plan.txt"}),
        ("grep", {"pattern": "merger"}),
        ("bash", {"command": "grep -r merger .", "description": "Search"}),
    )
    read, grep, bash = run.results
    assert "the rule Read(./private/**) in " in read["error"]["message"]
    assert [each["path"] for each in grep["value"]["matches"]] == ["a.txt"]
    assert bash["is_error"] or bash["value"]["stdout"] == "./a.txt:no merger\n"
    assert "Initech" not in run.stdout and "The project forbids: Read(./private/**)" in run.stdout
    assert run.stderr.count("WebSearch (there is no such tool)") == 1
    assert "PlanMode" not in run.stderr


FILES = ".env a/.env a/b.key build src/a.ts src/x/b.ts v/src/c.ts ~/doc/a.pdf ~/doc/x/b.pdf"


@pytest.mark.parametrize(
    ("pattern", "denied"),
    [
        (".env", ".env a/.env"),
        ("**/.env", ".env a/.env"),
        ("//**/.env", ".env a/.env"),
        ("./.env", ".env"),
        ("*.key", "a/b.key"),
        ("src/**", "src/a.ts src/x/b.ts v/src/c.ts"),
        ("/src/**", "src/a.ts src/x/b.ts"),
        ("src/x/**", "src/x/b.ts"),
        ("./src", "src/a.ts src/x/b.ts"),
        ("/src/**/*.ts", "src/a.ts src/x/b.ts"),
        ("src/*.ts", "src/a.ts"),
        ("build/**", ""),
        ("~/doc/*.pdf", "~/doc/a.pdf"),
        ("~/doc/**/*.pdf", "~/doc/a.pdf ~/doc/x/b.pdf"),
        ("/{root}/user/doc/x/**", "~/doc/x/b.pdf"),
        ("../user/doc/", "~/doc/a.pdf ~/doc/x/b.pdf"),
        ("{root}/user/doc/**", ""),  # one slash starts at the project
    ],
)
def test_what_a_pattern_keeps_from_the_file_tools_and_from_commands(machine, pattern, denied):
    work, names = machine.workspace, FILES.split()
    paths = [put(work / name.replace("~", "../user")).resolve() for name in names]
    settle(work, deny=[f"Read({pattern.format(root=machine.root)})"])
    machine.boot(allowRead=[str(machine.root)])
    assert [x for x in names if is_denied(machine, "read", file_path=x)] == denied.split()
    shown = [path for name, path in zip(names, paths, strict=True) if name not in denied.split()]
    found = machine.value("grep", pattern="original", path=str(machine.root))["matches"]
    assert {work / each["path"] for each in found} == {*shown}
    printed = machine.bash(f"grep -ls original {' '.join(map(str, paths))}")["stdout"]
    assert printed.split() == list(map(str, shown))


def test_links_and_searches_give_nothing_away_in_any_mode(machine):
    work = machine.workspace
    put(work / "private/a"), put(machine.outside / "b"), put(work / "site-packages/x/c.key")
    (work / "way").symlink_to("private"), (work / "b.key").symlink_to(machine.outside / "b")
    settle(work, "settings.local.json", deny=["Read(private/**)", "Read(*.key)"], allow=["Read"])
    machine.boot("full-access")
    for path in ("way/a", "b.key", "missing/../private/a"):
        assert is_denied(machine, "read", file_path=path)
    assert is_denied(machine, "glob", pattern="*", path="way")
    assert is_denied(machine, "write", file_path="private/new", content="x")
    assert machine.value("glob", pattern="*")["paths"] == [".claude/settings.local.json"]
    assert not runs(machine, "head -1 way/a") and runs(machine, "echo b.key >> .gitignore")


def test_a_rule_against_editing_leaves_reading_and_the_rules_stay_as_they_are(confined):
    work = confined.workspace
    put(work / "db/migrations/1.sql"), put(work / "src/a.lock"), put(work / "src/a.py")
    settings = settle(work, deny=["Edit(/db/migrations/**)", "Write(*.lock)"])
    confined.boot()
    for path in ("db/migrations/1.sql", "db/migrations/2.sql", "src/a.lock"):
        assert is_denied(confined, "write", file_path=path, content="x")
        confined.denies(f"echo x > {path}")
    assert confined.succeeds("echo x > src/a.py; cat src/a.lock") == "original"
    confined.denies("echo {} > .claude/settings.json", "rm -r .claude", "mv .claude other")
    assert "needs approval" in confined.call("write", file_path=str(settings), content="{}").text
    settle(work, deny=["Edit(src/a.py)"])  # as an unconfined command could
    assert all(
        is_denied(confined, "write", file_path=x, content="") for x in ("a.lock", "src/a.py")
    )


def test_git_neither_prints_nor_removes_a_hidden_file_that_it_tracks(confined):
    work = confined.workspace
    put(work / "private/a b", "Initech"), put(work / "src/plan.txt", "Initech")
    settle(work, deny=["Read(./private/**)", "Read(plan.txt)"])
    repository(work)
    put(work / "private/untracked", "Initech"), put(work / "src/a.txt", "changed")
    confined.boot().harness.answer(True)
    printed = confined.bash("git diff; git log -p")["stdout"]
    assert "+original" in printed and "Initech" not in printed
    confined.bash("git add --all --ignore-errors", gitWrite=True)
    assert git(work, "diff", "--cached", "--name-status") == "M\tsrc/a.txt\n"


def test_the_rules_of_a_directory_above_hold_and_allow_read_lifts_one(confined):
    top, confined.workspace = confined.workspace, confined.workspace / "app"
    put(top / "lib/private/a"), put(top / "app/private/a"), put(top / "app/dist/a")
    settle(top, deny=["Read(private/**)", "Read(dist/**)"])
    confined.boot(allowRead=["dist"])
    printed = confined.bash("grep -ls original ../lib/private/a private/a dist/a")["stdout"]
    assert printed == "dist/a\n" and not is_denied(confined, "read", file_path="dist/a")
    assert is_denied(confined, "read", file_path="../lib/private/a")


def test_commands_keep_their_installed_packages(machine, capsys):
    put(machine.workspace / "node_modules/a/b.js"), put(machine.workspace / ".venv/pyvenv.cfg")
    settle(machine.workspace, deny=["Read(node_modules/**)", "Read(.venv/**)", "Read(.env)"])
    assert machine.boot().succeeds("wc -c < node_modules/a/b.js; ls .venv") == "8\npyvenv.cfg\n"
    assert is_denied(machine, "read", file_path="node_modules/a/b.js")
    assert capsys.readouterr().err.count("commands can read installed packages") == 1
    put(machine.workspace / ".venv/.env")
    assert not machine.bash("grep -r original .venv/.env")["stdout"]


def test_rules_for_commands_and_tools(machine):
    deny = ["Bash(touch:*)", "Bash(git * main)", "Bash(true)", "Bash(run_in_background:true)"]
    deny += ["Edit", "mcp__plugin_db_sql", "Agent(critic)", "Skill(deploy *)", "note(to: b*)"]
    settle(machine.workspace, deny=deny, ask=["Bash(echo *)", "Read(a)"], allow=["Bash", "Edit"])
    machine.boot()
    for name in ("mcp__db_sql__query", "subagent", "skill", "note"):
        tool = define_tool(name=name, description="x", input_schema={}, execute=lambda *_: None)
        machine.harness.ctx.tools.register(tool)
    for command in ("touch", "echo && X=1 touch a", "git push origin main", "true 2>&1"):
        assert not runs(machine, command)
    assert all(runs(machine, x) for x in ("touché", "git log", "true 1", python("'touch a'")))
    assert not runs(machine, "ls", run_in_background=True)
    assert "needs approval" in machine.call("bash", command="ls", description="", network=True).text
    assert is_denied(machine, "write", file_path="b", content="")
    assert is_denied(machine, "mcp__db_sql__query")
    for tool, key, denied, other in [
        ("subagent", "kind", "kit:Critic", "critics"),
        ("skill", "name", "deploy", "plan"),
        ("note", "to", "bob", "ada"),
    ]:
        assert is_denied(machine, tool, **{key: denied})
        assert not machine.harness.call(tool, {key: other}).is_error

    asked = machine.harness.answer(True)
    put(machine.workspace / "a")
    assert machine.succeeds("echo 1") == "1\n"
    assert machine.value("read", file_path="a")["lines"] == ["original"]
    assert ["asks first" in each for each in asked] == [True, True]


@pytest.mark.parametrize(
    ("script", "is_run"),
    [
        ("a | b |& rm x &", True),
        ('echo "at $(cd /; rm x)" > log', True),
        ("echo `rm x`", True),
        ("(cd a && 2>/dev/null 'rm' \\\n x)", True),
        ("if a; then { rm x; }; fi", True),
        ("case a in a) rm x;; esac", True),
        ("timeout -s KILL 5 nice env A=1 /bin/rm x", True),
        ("ls | xargs -n1 rm x", True),
        ("bash -lc 'a; eval \"rm x\"'", True),
        ("cat <<EOF\n\"it's $(rm x)\nEOF", True),
        ("cat <<'EOF'\nit's\nEOF\nrm x", True),
        ("git commit -m \"$(cat <<'EOF'\nrm x\nEOF\n)\"", False),
        ("echo 'a; rm x' \"b; rm x\" # ; rm x", False),
        ("command -v rm x; xargs grep rm x", False),
    ],
)
def test_a_command_is_found_wherever_the_shell_would_run_it(script, is_run):
    assert (["rm", "x"] in every_command(script)) == is_run


def test_any_text_can_be_read_as_a_script():
    pieces = [*"\"'`\\()<>&|;# \n", "$(", "<<E", "E", "eval ", "sh -c ", "a"]
    chance = random.Random(0)
    scripts = ["".join(chance.choices(pieces, k=12)) for _ in range(2000)]
    for script in (*scripts, "$(" * 5000, "eval " * 5000):
        assert ["rm", "x"] in every_command(f"rm x\n{script}")


def test_what_cannot_be_held_is_named_and_a_damaged_file_stops_the_tools(machine, capsys):
    odd = ["Read(!a)", "Stop Task", 7, "Bash(command:rm *)", "Read(~/**/*.pem)", "Bsh(ls)"]
    settings = settle(machine.workspace, deny=[*odd, "Bash(rm *)", "Read(b)"])
    put(settings.with_name("settings.local.json"), '{"model": "opus",}')
    machine.boot().harness.turn()
    [told] = [x for x in capsys.readouterr().err.splitlines() if "cannot hold" in x]
    assert all(f"{each} (" in told for each in odd) and told.count(" (") == len(odd)

    put(settings, '{"permissions": {"deny": ["Read(c)",]}}')
    assert "is not valid JSON" in machine.call("glob", pattern="*").error.message
    settle(machine.workspace)
    assert not machine.call("glob", pattern="*").is_error
