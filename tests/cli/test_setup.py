"""The first five minutes. The model is on loopback, and git takes GitHub for a local folder."""

import json

import pytest

from packages.llm.llm_deepseek.tests.model_server import KEY, ModelServer, says
from tests.apps.conftest import terminal
from tests.support.other_agents import CLAUDE, MARKETPLACE, publish, skill

__all__ = ["terminal"]

OFFICIAL = "claude-plugins-official"


@pytest.fixture(autouse=True)
def catalog(dsh):
    dsh.env = {name: x for name, x in dsh.env.items() if not name.endswith("_API_KEY")}
    entry = {"name": "haiku", "description": "Write verse", "source": "./haiku"}
    files = {
        MARKETPLACE: {"name": OFFICIAL, "plugins": [entry]},
        f"haiku/{CLAUDE}": {"name": "haiku"},
        "haiku/skills/verse/SKILL.md": skill("verse", "Count five, seven, five."),
    }
    publish(dsh, f"anthropics/{OFFICIAL}", files)


def stored_keys(dsh):
    return json.loads((dsh.home / "keys/keys.json").read_text())["keys"]


@pytest.mark.no_home
def test_from_an_empty_home_to_a_task_with_a_plugin(dsh, terminal):
    with ModelServer() as server:
        dsh.env["DEEPSEEK_BASE_URL"] = server.url
        first = terminal()
        first.see("`dsh setup` comes first")
        first.answer("Provider [deepseek-official]", "1")
        first.answer("Model [deepseek-flash]", "2")
        first.answer("DEEPSEEK_API_KEY (hidden", KEY)
        first.see("Sandbox:  ")
        assert not (dsh.home / "catalogs").exists()
        first.answer("Catalogs, such as", "1")
        first.see("dsh chat with deepseek-official/deepseek-v4-pro")
        first.prompt()
        first.type("\x04")
        assert first.status() == 0 and KEY.encode() not in first.raw and not server.requests

        search = terminal("plugin", "search", "verse")
        assert search.status() == 0
        assert terminal(*search.text.splitlines()[-1].split()[1:]).status() == 0

        write = ("b", "write", {"file_path": "poem.txt", "content": "An old pond\n"})
        server.replies += [says(calls=[("a", "skill", {"name": "verse"})]), says(calls=[write])]
        server.replies.append(says("The poem is written."))
        chat = terminal("--permission", "workspace-write")
        chat.prompt()
        chat.type("write a poem\r")
        chat.see("The poem is written.")
        assert "setup" not in chat.text
    assert "Count five, seven, five." in server.requests[1].body["messages"][-1]["content"]
    assert server.requests[1].body["model"] == "deepseek-v4-pro"
    assert (dsh.cwd / "poem.txt").read_text() == "An old pond\n"


def test_running_it_again_changes_only_what_is_asked(dsh, terminal):
    asking = terminal("setup", OPENAI_API_KEY="sk-from-the-shell")
    asking.answer("Provider [openai]", "anthropic")
    assert "(OPENAI_API_KEY is in the environment)" in asking.text
    asking.answer("Model", "")
    asking.answer("ANTHROPIC_API_KEY (hidden", "\x03")
    assert asking.status() == 130 and "Traceback" not in asking.text
    assert not {"settings.yaml", "keys"} & {each.name for each in dsh.home.iterdir()}

    wanted = [
        "--provider=deepseek-official",
        "--model=deepseek-official/mine",
        "--key-stdin",
        "--catalog=cursor-plugins",
    ]
    scripted = dsh("setup", *wanted, f"--catalog={OFFICIAL}", input=f"{KEY}\n", code=1)
    assert "cannot read the catalog" in scripted.stderr and KEY not in repr(scripted)
    assert scripted.stdout.splitlines()[1:] == [
        "Model:    deepseek-official/mine",
        "Key:      DEEPSEEK_API_KEY, stored",
        f"Catalogs: {OFFICIAL}",
    ]

    again = terminal("setup")
    for question in ("Provider [deepseek-official]", "Model [mine]", "DEEPSEEK", "Catalogs, such"):
        again.answer(question, "")
    assert again.status() == 0 and again.text.count("deepseek-official/mine") == 2
    assert stored_keys(dsh) == {"DEEPSEEK_API_KEY": KEY}
    assert "github:anthropics/skills" in dsh("plugin", "search", "nothing-like-it").stderr


def test_with_no_terminal_nothing_is_asked_and_no_key_is_repeated(dsh):
    assert "Usage:" in dsh(code=2).stderr
    assert f"catalog add github:anthropics/{OFFICIAL}" in dsh("plugin", "search", "acp").stderr
    for words in (["setup", KEY], ["login", KEY]):
        assert KEY not in dsh(*words, code=2).stderr


def test_a_model_for_one_chat_gets_its_key_and_is_not_saved(dsh, terminal):
    chat = terminal("--model", "deepseek-official/other")
    chat.answer("DEEPSEEK_API_KEY (hidden", KEY)
    chat.see("deepseek-official/other")
    assert stored_keys(dsh) == {"DEEPSEEK_API_KEY": KEY}
    assert not (dsh.home / "settings.yaml").exists()


def test_a_patch_with_a_task_of_its_own_is_not_taken_for_a_chat(dsh, terminal):
    task = dsh.write("task.yml", "- {id: app, config: {defaultTask: go}}")
    run = terminal("--patch", dsh.script(final_text="ran by itself"), "--patch", task)
    assert run.status() == 0 and "ran by itself" in run.text


def test_a_users_own_adapter_under_a_providers_name_needs_no_setup(dsh, terminal):
    code = """
class Mine:
    async def stream(self, options):
        yield

inject = ["llm"]

def apply(ctx):
    ctx.llm.register_adapter(["openai"], Mine())
"""
    dsh.write("mine.py", code)
    patch = dsh.write("mine.yml", "- insert: [{id: mine, name: ./mine.py}]")
    chat = terminal("--patch", patch, "--model", "openai/mine")
    chat.see("dsh chat with openai/mine")
    assert "setup" not in chat.text
