import json
import os
import re

import pytest

from dsh.testing import Harness
from tests.builtin.sandbox.support import put


@pytest.fixture
def system(harness):
    harness.mount("system-prompt")
    harness.mount("agents-md")
    return lambda: harness.turn().data("request/header")[0]["system"]


def test_agents_md_joins_a_prompt_that_is_otherwise_stable(harness, system):
    plain = system()
    assert str(harness.workspace) in plain and system() == plain
    (harness.workspace / "AGENTS.md").write_bytes("\ufeffUse {tabs}.\r\nBe brief.\r\n".encode())
    assert system().startswith(plain) and system().endswith("\n\nUse {tabs}.\nBe brief.")


def test_a_link_is_followed_only_inside_the_workspace(harness, system, tmp_path, capsys):
    link = harness.workspace / "AGENTS.md"
    (harness.workspace / "RULES.md").write_text("inside")
    link.symlink_to("RULES.md")
    assert system().endswith("inside")
    (tmp_path / "private").write_text("hush")
    link.unlink()
    link.symlink_to(tmp_path / "private")
    assert "hush" not in system() and "left out" in capsys.readouterr().err


def test_a_huge_file_is_cut_and_a_pipe_left_out(harness, system, capsys):
    path = harness.workspace / "AGENTS.md"
    path.write_text("x" * 10**6)
    assert len(system()) < 70_000 and "first 64 KiB" in capsys.readouterr().err
    path.unlink()
    os.mkfifo(path)
    assert "AGENTS.md" not in system() and "not a regular file" in capsys.readouterr().err


@pytest.fixture
def repo(tmp_path):
    """dsh starts in repo/app/tests."""
    files = {
        "AGENTS.md": "Above the repository",
        "home/AGENTS.md": "Of the home",
        "repo/.git": "gitdir: elsewhere",
        "repo/AGENTS.md": "Of the root",
        "repo/CLAUDE.md": "Beside an AGENTS.md",
        "repo/app/CLAUDE.md": "Of the app",
        "repo/app/tests/AGENTS.md": "Of the tests",
        "repo/app/tests/unit/AGENTS.md": "Of the units",
        "repo/app/tests/unit/deep/CLAUDE.md": "Of the deep",
        "repo/app/tests/node_modules/x/AGENTS.md": "Of a dependency",
        "repo/app/tests/node_modules/x/a.js": "",
        "repo/lib/AGENTS.md": "Of the library",
        "repo/lib/a.py": "",
    }
    for name, text in files.items():
        put(tmp_path / name, text)
    with Harness(tmp_path / "home", tmp_path / "repo/app/tests") as harness:
        for name in ("agents-md", "permissions", "tool-read", "tool-write"):
            harness.mount(name)
        yield harness


def bodies(texts):
    return [line for text in texts for line in text.splitlines() if re.match("Of |Above|Bes", line)]


def test_the_prompt_has_the_homes_and_each_from_the_root_down(repo, tmp_path):
    def found():
        return bodies([repo.turn().data("request/header")[0]["system"]])

    assert found() == ["Of the home", "Of the root", "Of the app", "Of the tests"]
    (tmp_path / "repo/.git").unlink()
    assert found() == ["Of the home", "Of the tests"]


def test_claude_codes_files_and_their_imports_are_each_given_once(repo, tmp_path, capsys):
    quoted = "`@no.md`, ``a ` @no.md``, me@no.md, @someone\n~~~\n```\n@no.md\n<!-- kept -->\n~~~"
    files = {
        "CLAUDE.md": "@AGENTS.md",
        "CLAUDE.local.md": f"Of mine (@docs/1.md#top), **@docs/a\\ b.md**.\n{quoted}",
        "no.md": "Of no import",
        "docs/a b.md": "<!--\nOf a comment @../no.md\n-->\nOf a spaced name",
        **{f"docs/{n}.md": f"Of hop {n}\n@{n + 1}.md @1.md @../AGENTS.md" for n in range(1, 6)},
        ".claude/CLAUDE.md": "Of the folder\n@rules/deep/all.md",
        ".claude/rules/deep/all.md": "---\nx: y\n---\nOf a rule",
        ".claude/rules/py.md": "---\npaths:\n  - 'lib/*.{py,pyi}'\n---\nOf Python\n@../../py.txt",
        ".claude/rules/kit.md": "Of a plugin\n\n<!-- dsh sync wrote this file -->\n",
        "py.txt": "Of its import",
        "shared/team.md": "---\ndescription: x\n---\nOf the team",
        "app/tests/CLAUDE.md": "@AGENTS.md\nOf Claude alone",
        "lib/CLAUDE.local.md": "@../AGENTS.md\nOf my library",
        "lib/.claude/rules/js.md": "---\npaths: '*.js'\n---\nOf JavaScript",
        "lib/b.js": "",
    }
    for name, text in files.items():
        put(tmp_path / "repo" / name, text)
    (tmp_path / "repo/.claude/rules/linked").symlink_to("../../shared")
    (tmp_path / "repo/.claude/rules/deep/loop").symlink_to("..")
    turn = repo.turn(calls=[("read", {"file_path": f"../../lib/{x}"}) for x in ("b.js", "a.py")])

    def starts(texts):
        return ", ".join(each[3:].partition(" (")[0] for each in bodies(texts))

    system = turn.data("request/header")[0]["system"]
    assert starts([system]) == (
        "the home, the root, the folder, a rule, the team, mine, hop 1, a spaced name, hop 2, "
        "hop 3, hop 4, the app, the tests, Claude alone"
    )
    assert quoted in system and "repo/CLAUDE.md" not in system and "description:" not in system
    sent = starts(x["content"][0]["text"] for x in turn.data("user/message"))
    assert sent == "the library, JavaScript, my library, Python, its import"
    [warning] = capsys.readouterr().err.splitlines()
    assert "5.md in " in warning and "imports go 4 deep" in warning


@pytest.mark.parametrize("home_is_a_repository", [False, True])
def test_no_import_or_link_draws_in_a_private_file(
    tmp_path, monkeypatch, capsys, home_is_a_repository
):
    monkeypatch.setenv("HOME", str(tmp_path))
    work = tmp_path / "work"
    put((tmp_path if home_is_a_repository else work) / ".git/config", "PRIVATE")
    put(work / ".claude/settings.json", '{"permissions": {"deny": ["Read(./denied/**)"]}}')
    put(tmp_path / ".claude/CLAUDE.md", "PRIVATE"), put(tmp_path / ".claude/rules/a.md", "PRIVATE")
    names = ["../notes.md", ".env", "secrets/db.yml", "hidden.md", "denied/a.md"]
    names += ["../.git/config" if home_is_a_repository else ".git/config"]
    (work / ".claude/rules").mkdir()
    for number, name in enumerate(names):
        (work / f".claude/rules/{number}.md").symlink_to(put(work / name, "PRIVATE"))
    (work / ".claude/rules/out").symlink_to(tmp_path / ".claude/rules")
    (work / "CLAUDE.local.md").symlink_to(".env")
    put(work / "deploy", "-----BEGIN PRIVATE KEY-----\nPRIVATE")
    os.mkfifo(work / "pipe.md")
    more = ["~/notes.md", f"{tmp_path}/notes.md", "deploy", "pipe.md", "secrets", "x" * 5000]
    put(work / "CLAUDE.md", "Public " + " ".join(f"@{each}" for each in [*names, *more]))
    with Harness(tmp_path / "home", work) as harness:
        harness.mount("permissions", {"hide": ["hidden.md"]})
        harness.mount("agents-md")
        system = harness.turn().data("request/header")[0]["system"]
    assert "Public" in system and "PRIVATE" not in system
    said = capsys.readouterr().err
    assert (said.count("the import of"), said.count("it links to")) == (7, 8)


def test_imports_are_bounded_in_number_and_size(harness, system, capsys):
    for number in range(210):
        put(harness.workspace / f"{number}.md", f"File {number}\n" * 500)
    put(harness.workspace / "CLAUDE.md", " ".join(f"@{number}.md" for number in range(210)))
    text = system()
    assert "File 199\n" in text and "File 200\n" not in text and len(text) < 530_000
    said = capsys.readouterr().err
    assert "first 200 imports" in said and "cut to 512 KiB" in said


def test_hooks_and_servers_are_mentioned_once_and_not_run(repo, tmp_path, capsys):
    def said(hooks=(), servers=None, **settings):
        groups = [{"hooks": [{"type": "command", "command": each}]} for each in hooks]
        settings["hooks"] = {"SessionStart": groups}
        put(tmp_path / "repo/.claude/settings.json", json.dumps(settings))
        put(tmp_path / "repo/.mcp.json", json.dumps({"mcpServers": servers}))
        repo.turn()
        return capsys.readouterr().err

    deployed = {"kit": {"command": "dsh", "args": ["serve", "kit"]}}
    hook, own = "dsh hook claude-code kit SessionStart", f"touch {tmp_path}/ran"
    assert not said([hook, f": dsh-0123abcd; command -v dsh || exit 0; {hook}"], deployed)
    assert said([own, "true", hook], {"db": {"url": "http://127.0.0.1:9"}}) == (
        "dsh: this repository has 2 hooks in ../../.claude/settings.json and 1 MCP server in "
        "../../.mcp.json, which dsh does not run; adopt with `dsh init`\n"
    )
    assert not said([own, "true"], {"db": {"url": "http://127.0.0.1:9"}, **deployed}, model="x")
    assert "has 1 hook in ../../.claude/settings.json, which" in said([own], ["no table"])
    assert not (tmp_path / "ran").exists()
    put(tmp_path / "repo/.mcp.json", '{"mcpServers": {,')
    repo.turn()
    repo.turn()
    assert capsys.readouterr().err.count("../../.mcp.json is not valid JSON") == 1


def test_another_comes_once_when_a_file_below_it_is_touched(repo):
    def sent(*calls, session=None):
        turn = repo.turn(calls=calls, session=session)
        assert len(turn.data("request/header")) == 1
        assert not any(each["is_error"] for each in turn.results)
        return turn.session, bodies(x["content"][0]["text"] for x in turn.data("user/message"))

    write = ("write", {"file_path": "unit/deep/new.py", "content": ""})
    paths = ("../../lib/a.py", "node_modules/x/a.js", "unit/deep/new.py")
    reads = [("read", {"file_path": path}) for path in paths]
    session, texts = sent(write, *reads)
    assert texts == ["Of the units", "Of the deep", "Of the library"]

    session.close()
    session = repo.ctx.sessions.resume(session.id)
    put(repo.workspace / "unit/AGENTS.md", "Of the units, revised")
    assert sent(*reads, session=session)[1] == ["Of the units, revised"]
    session.replace(0, len(session.messages), [])
    assert sent(reads[0], session=session)[1] == ["Of the library"]

    async def compact(agent, next):  # between a read, for which nothing is due, and its answer
        if session.history.steps == 2:
            session.replace(0, len(session.messages) - 3, [])
        await next()

    repo.ctx.on("agent/pre-step", compact)
    assert sent(reads[0], session=session)[1] == ["Of the library"]
