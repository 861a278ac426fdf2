from tests.support.other_agents import CLAUDE, publish, skill
from tests.support.packages import library, project, sdist, wheel
from tests.support.profiles import on_disk, refused


def test_a_diff_shows_text_hooks_and_servers_as_text_and_changes_nothing(dsh):
    dsh.use_real_index()  # for the MCP SDK
    files = {CLAUDE: {"name": "kit", "version": "1"}, "skills/a/SKILL.md": skill("a", "Be kind")}
    source = publish(dsh, "acme/kit", files | {"commands/old.md": "Old"})
    dsh("plugin", "add", "github:acme/kit")
    assert "Nothing to change" in dsh("plugin", "diff", "kit").stderr

    ran = dsh.root / "ran"
    (source / "commands/old.md").unlink()
    hook = {"hooks": [{"type": "command", "command": f"touch {ran}"}]}
    server = {"url": "https://a.invalid/mcp", "headers": {"Authorization": "Bearer s3cr3tT0ken12"}}
    files = {
        CLAUDE: {"name": "kit", "version": "2"},
        "skills/a/SKILL.md": skill("a", "Be \u202erude\x1b[2J\r=== forged\u2028\U000e0041"),
        "skills/a/long.txt": "".join(f"line {number}\n" for number in range(5000)),
        "skills/a/logo.png": b"\x89PNG\0\xff",
        "hooks/hooks.json": {"hooks": {"SessionStart": [hook]}},
        ".mcp.json": {"mcpServers": {"api": {"type": "http", **server}}},
    }
    publish(dsh, "acme/kit", files)
    before, shown = on_disk(dsh), dsh("plugin", "diff", "kit").stdout
    assert on_disk(dsh) == before and not ran.exists()
    overview, _, patches = shown.partition("\n=== ")
    for each in (
        *("- kit==1", "+ kit==2", "~ commit", "- command old", "+ MCP server kit_api"),
        *(f"touch {ran}", "https://a.invalid/mcp", "hidden Unicode in kit, at skills/a/SKILL.md:5"),
        *("~ skills/a/SKILL.md (+1 -1)", "- commands/old.md", "+ skills/a/long.txt (+5000)"),
    ):
        assert each in overview
    assert "\n-Be kind\n+Be <U+202E>rude<U+001B>[2J\\r=== forged\\u2028<U+E0041>\n" in patches
    assert "(binary: 0 -> 6 bytes)" in patches and "s3cr3t" not in shown
    assert shown.replace("\n", "").isprintable() and shown.count("\n") < 250
    assert "dsh plugin diff kit PATH" in shown

    [long] = dsh("plugin", "diff", "kit", "*.txt", "--json").json()["files"]
    assert (long["change"], long["patch"][-1]) == ("added", "+line 4999")
    assert "+line 4999" in dsh("plugin", "diff", "kit", "skills/a/").stdout
    assert "changes no file" in refused(dsh, "plugin", "diff", "kit", "nothing")


def test_a_python_plugin_is_compared_and_none_of_its_new_code_runs(dsh, index):
    ran = dsh.root / "ran"
    run = f"import os; open({str(ran)!r}, 'w').close()\n"
    wheel(index.directory, "a", "1.0")
    source = project(dsh.root / "b", "b")
    dsh("plugin", "add", "a", "--isolated")
    dsh("plugin", "add", source)
    library(index.directory, "dep")
    patch = "- insert: [{id: a, name: a, needs: [network]}]\n"
    wheel(
        index.directory, "a", "2.0", code=run, patch=patch, requires=["dep"], files={"a.pth": run}
    )
    shown = dsh("plugin", "diff", "a").stdout
    for each in ("+ a==2.0", "+ dep==1.0", "+ a may ", "=== a.pth", "+VERSION = '2.0'"):
        assert each in shown

    sdist(index.directory, "built", mark=ran)
    wheel(index.directory, "a", "3.0", requires=["built"])
    assert "a 3.0" in dsh("plugin", "diff", "a").stderr
    project(source, "b", "2.0", requires=["built"])
    for script in ("", run):  # first a dependency's build would run code, and then its own
        if script:
            (source / "setup.py").write_text(script)
            (source / "pyproject.toml").write_text("")
        result = dsh("plugin", "diff", "b")
        assert "+VERSION = '2.0'" in result.stdout and "only its source" in result.stderr
    assert not ran.exists()
