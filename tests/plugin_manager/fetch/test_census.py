"""The census must be able to fail: it has to see a missing part, and an unnamed one."""

from bench.census import judge, read_wheel
from bench.inventory import survey
from dsh.plugin_manager.fetch.formats import wheel
from dsh.plugin_manager.fetch.formats.plugin import read_plugin
from tests.support.other_agents import CLAUDE, MARKETPLACE, put, skill


def test_the_census_tells_whole_from_named_from_silent(tmp_path):
    entries = [{"name": "kit", "source": "./kit"}, {"name": "far", "source": {"source": "github"}}]
    files = {CLAUDE: {"name": "kit"}, "skills/a/SKILL.md": skill("a"), "commands/go.md": "Go"}
    files |= {".mcp.json": {"s": {"command": "x", "env": {"A": "1"}}}, "lib/x.sh": ""}
    files |= {"hooks/hooks.json": {"hooks": {"Stop": [{"hooks": [{"command": "true"}]}]}}}
    root = put(tmp_path / "top/kit", files)
    _, [plugin], elsewhere = survey(put(root.parent, {MARKETPLACE: {"plugins": entries}}))

    def installed():
        return read_wheel(wheel.write(read_plugin(root, "claude-code"), "kit", tmp_path))

    whole = installed()
    assert (judge(plugin, whole), elsewhere) == (("kit", True, [], []), 1)
    assert judge(plugin, whole._replace(rows={}, files=whole.files - {"lib/x.sh"})).silent == [
        *("skill skills/a/SKILL.md", "command commands/go.md", "hook Stop true"),
        *("server s", "server's field s env", "file lib/x.sh"),
    ]
    put(root, {".lsp.json": {}})
    assert judge(plugin, installed()) == ("kit", True, ["language servers"], [])
    put(root, {"workflows/a.js": ""})
    assert not judge(plugin, installed()).is_portable
