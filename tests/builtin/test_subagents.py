import asyncio
import gc
import json
import weakref

import pytest

from dsh import (
    Always,
    Ask,
    BlockEnd,
    Finish,
    LlmAdapter,
    LlmFailure,
    ModelChoice,
    TextBlock,
    ToolCallBlock,
    define_tool,
)
from dsh.builtin.subagents.kinds import narrowed, unmatched
from dsh.plugin_manager.fetch.formats.servers import qualified
from tests.builtin.sandbox.support import put


class Obedient(LlmAdapter):
    """A task is JSON: the steps to take, each a list of calls. It ends by saying their results."""

    def __init__(self):
        self.requests = []

    async def stream(self, options):
        self.requests.append(options)
        start = max(n for n, x in enumerate(options.messages) if x.role == "user" and not x.origin)
        messages = options.messages[start:]
        steps, done = json.loads(messages[0].text), sum(x.role == "assistant" for x in messages)
        if steps == "fail":
            yield Finish("error", LlmFailure("SERVER", "the server is down"))
        elif done < len(steps):
            for n, (name, args) in enumerate(steps[done]):
                yield BlockEnd(n, ToolCallBlock(f"c{done}{n}", name, json.dumps(args)))
            yield Finish("tool-calls")
        else:
            results = [x.content[0].content[0].text for x in messages if x.role == "tool"]
            yield BlockEnd(0, TextBlock(f"got {' + '.join(results)}"))
            yield Finish("stop")


def child(*steps, **more):
    return "subagent", {"description": "A job", "prompt": json.dumps(steps), **more}


def write(name, text="new"):
    return "write", {"file_path": name, "content": text}


class Team:
    def __init__(self, harness, config=None, mode="workspace-write"):
        self.harness, self.model, self.release = harness, Obedient(), asyncio.Event()
        self.running = self.most = 0
        harness.mount("permissions", {"mode": mode})
        for name in ("tool-read", "tool-write", "tool-edit"):
            harness.mount(name)
        harness.mount("dsh-subagents", config)
        harness.ctx.llm.register_adapter(["obedient"], self.model)
        wait = define_tool(
            name="wait", description="Wait", input_schema={}, execute=self._wait, across_agents=True
        )
        harness.ctx.tools.register(wait)
        self.agent = harness.ctx.agents.create(model=ModelChoice("obedient", "m"))

    async def _wait(self, args, call):
        self.running += 1
        self.most = max(self.most, self.running)
        try:
            if self.running == args["until"]:
                asyncio.get_running_loop().call_later(0.05, self.release.set)
            await asyncio.wait_for(self.release.wait(), 30)
        finally:
            self.running -= 1
        return "waited"

    def turn(self, *steps):
        return self.harness.turn(json.dumps(steps), model="obedient/m", agent=self.agent)

    def log(self, session):
        path = self.harness.home / "sessions" / f"{session}.jsonl"
        return [json.loads(line) for line in path.read_text().splitlines()]


def tools_of(request):
    return [tool["name"] for tool in request.tools]


def test_a_subagent_has_a_fresh_context_and_a_linked_log_and_undo_covers_it(harness):
    team = Team(harness)
    harness.mount("dsh-checkpoints")
    turn = team.turn([child([write("a")], [child([write("b")])])])

    value, parent = turn.results[0]["value"], turn.session.id
    assert (value["outcome"], value["steps"]) == ("completed", 3) and "+ got " in value["text"]
    assert turn.data("subagent/start") == [
        {"call_id": "c00", "session": value["session"], "description": "A job", "kind": None}
    ]
    assert turn.data("subagent/end")[0]["outcome"] == "completed"
    assert team.log(value["session"])[0]["parent"] == parent
    top, first, _, deepest, *_ = team.model.requests
    assert len(first.messages) == 1 and "You are a subagent" in first.system
    assert first.system.startswith(top.system)  # with the same $TMPDIR
    assert "subagent" not in top.system and tools_of(first) == tools_of(top)
    assert "subagent" not in tools_of(deepest)
    assert "kind" not in json.dumps(top.tools)

    assert sorted(path.name for path in harness.workspace.iterdir()) == ["a", "b"]
    harness.command("/undo", team.agent)
    assert not list(harness.workspace.iterdir())
    turn.session.close()
    assert harness.ctx.sessions.resume_latest().id == parent


def test_it_has_its_parents_mode_and_approvals(harness):
    team, asked = Team(harness, mode="read-only"), []
    harness.ctx.tools.guard(lambda call: Ask("it waits") if call.name == "wait" else None)
    harness.ctx.approval.answer_with(
        lambda call, question: asked.append(call.name) or (call.name == "wait" and Always())
    )
    waits = [("wait", {"until": 1})]
    turn = team.turn(waits, [child(waits, [write("a")])])
    assert asked == ["wait", "write"] and not (harness.workspace / "a").exists()
    assert turn.results[1]["value"]["text"].startswith("got waited + Error (DENIED)")
    assert turn.data("turn/end")[-1]["denied"] == 1


def test_several_run_side_by_side_within_the_limits_and_leave_nothing_in_memory(harness):
    team, sessions = Team(harness, {"maxParallel": 3, "maxPerTurn": 5}), weakref.WeakSet()
    harness.ctx.on("session/event", lambda session, event: sessions.add(session))
    turn = team.turn([child([("wait", {"until": 3})])] * 6)
    assert team.most == 3
    assert [each.get("value", {}).get("text") for each in turn.results[:5]] == ["got waited"] * 5
    assert "may start 5 subagents" in turn.results[5]["error"]["message"]
    assert not team.turn([child()]).results[0]["is_error"]  # the next turn counts anew
    gc.collect()
    assert list(sessions) == [turn.session]


def test_an_interrupt_ends_them_all(harness):
    team = Team(harness, {"maxParallel": 2})
    waits = [("wait", {"until": 99})]

    async def interrupt():
        task = json.dumps([[child(waits), child([child(waits)]), child(waits)]])
        turn = asyncio.ensure_future(team.agent.run(task))
        while team.running < 2 and not turn.done():
            await asyncio.sleep(0.01)
        turn.cancel()
        await asyncio.wait([turn])

    harness.run(interrupt())
    logs = [team.log(each.id) for each in harness.ctx.sessions.list()]
    assert team.running == 0 and len(logs) == 4  # the one that waited for a slot never began
    assert all(log[-1]["data"]["reason"] == {"kind": "aborted"} for log in logs)
    assert team.agent.session.latest("subagent/end")["outcome"] == "aborted"


def test_a_failure_is_told_to_the_parent_and_spares_the_others(harness):
    turn = Team(harness).turn([("subagent", {"description": "", "prompt": '"fail"'}), child()])
    assert turn.results[0]["error"]["code"] == "SUBAGENT_FAILED"
    assert "the server is down" in turn.results[0]["error"]["message"]
    assert not turn.results[1]["is_error"] and turn.kind == "completed"


def test_two_that_edit_one_file_lose_no_change(harness):
    path = put(harness.workspace / "f", "A B C D\n" + "filler\n" * 100_000)
    read = [("read", {"file_path": "f", "limit": 1})]
    edits = [("edit", {"file_path": "f", "old_string": x, "new_string": "-"}) for x in "ABCD"]
    turn = Team(harness).turn([child(read, [("wait", {"until": 4})], [each]) for each in edits])
    made = sum("Edited" in each["value"]["text"] for each in turn.results)
    assert made == path.read_text().count("-") == 1  # the others are told to read it again


def test_a_plugins_tool_that_is_not_safe_beside_others_loses_no_update(harness):
    team, notes = Team(harness), []

    async def note(args, call):
        before = list(notes)
        await asyncio.sleep(0.01)
        notes[:] = [*before, args["text"]]
        if args.get("then"):  # an agent of its own must not wait for the call that started it
            await harness.ctx.agents.create().run(json.dumps([[("note", args["then"])]]))

    tool = define_tool(name="note", description="Note", input_schema={}, execute=note)
    harness.ctx.tools.register(tool)
    calls = [{"text": "a", "then": {"text": "b"}}, {"text": "c"}, {"text": "d"}]
    team.turn([child([("note", each)]) for each in calls])
    assert sorted(notes) == ["a", "b", "c", "d"]


def test_a_plugins_agents_are_kinds_whose_lists_only_narrow(harness, tmp_path, capsys):
    root = tmp_path / "kit"
    front = (
        "name: critic\ndescription: Use it for: reviews. <example>user: hi</example>\n"
        "tools: Read, Bash, WebFetch\npermissionMode: bypassPermissions"
    )
    text = f"\ufeff---\n{front}\n---\nSee ${{CLAUDE_PLUGIN_ROOT}}/rules.md, for $1.\n"
    put(root / "agents/review.md", text.replace("\n", "\r\n"))
    put(root / "agents/broken.md", "---\nname: x\n")
    (root / "agents/leak.md").symlink_to(put(tmp_path / "private", "hush"))
    team = Team(harness)
    harness.mount("dsh-skill-folder", {"root": str(root)})
    kinds = ("kit:critic", "review", "general-purpose", "", "critique")
    turn = team.turn([child([write("a")], kind="Critic")], [child(kind=each) for each in kinds])

    top, critic, *_ = team.model.requests
    assert top.system.endswith("`kind`:\n- critic: Use it for: reviews.")
    assert tools_of(critic) == ["read"] and "`kind`" not in critic.system
    assert critic.system.endswith(f"See {root}/rules.md, for $1.")
    assert "UNKNOWN_TOOL" in turn.results[0]["value"]["text"]
    assert [each["kind"] for each in turn.data("subagent/start")] == ["critic"] * 3 + [None] * 2
    assert turn.results[-1]["error"]["message"].endswith("leave it out, or use: critic")
    told = capsys.readouterr().err
    assert told.count("a kind of subagent is left out") == 2
    assert told.count("`tools` of the subagent critic has names of no tool: Bash, WebFetch") == 1


ALL = "bash edit grep job_kill mcp__git__log mcp__github__pr read subagent todo_write"


@pytest.mark.parametrize(
    ("allowed", "disallowed", "left"),
    [
        ("", "", ALL),
        ("*", "", ALL),
        ("[]", "", ""),
        ("Grep, Read, WebFetch, TodoWrite", "", "grep read todo_write"),
        ('["Bash", "Task"]', "", "bash job_kill subagent"),
        ("- Read  # and not Edit\n  - mcp__git", "", "mcp__git__log read"),
        ("Read Bash(git diff:*, grep) mcp__github__*", "", "mcp__github__pr read"),
        ("", "Edit, Bash(rm:*), mcp__*, Agent", "grep read todo_write"),
    ],
)
def test_tool_lists_as_plugins_write_them(allowed, disallowed, left):
    assert narrowed(ALL.split(), allowed, disallowed) == left.split()


@pytest.mark.parametrize(
    ("plugin", "server", "tool", "written"),
    [
        ("db", "sql", "query", "mcp__plugin_db_sql__query"),
        ("db", "sql", "query", "mcp__plugin_db_sql"),
        ("db", "sql", "query", "mcp__plugin_db_sql__q*"),
        ("db", "sql", "query", "mcp__plugin_db_sq*"),
        ("db", "my.SQL", "run.query", "mcp__plugin_db_my_SQL__run_query"),
        ("chrome-devtools-mcp", "chrome-devtools", "click", None),
        ("chrome-devtools-mcp", "chrome-devtools", "performance_analyze_insight", None),
    ],
)
def test_a_plugins_server_is_known_by_the_name_that_claude_code_gives_it(
    plugin, server, tool, written
):
    prefixed = pytest.importorskip("dsh_mcp_client.tools").prefixed
    written = written or f"mcp__plugin_{plugin}_{server}__{tool}"
    meant = prefixed(qualified(plugin, server), tool)
    others = ["read", prefixed(qualified(plugin, f"{server[:-2]}-2"), tool)]
    assert narrowed([meant, *others], "", written) == others
    assert narrowed([meant, *others], written, "") == [meant]
    assert unmatched(others, f"Read, {written}") == [written]


@pytest.mark.parametrize("written", ["mcp__plugin_db_sql__query", "mcp__sql__query"])
def test_its_own_server_is_known_whatever_the_plugin_was_installed_as(harness, tmp_path, written):
    put(tmp_path / "kit/.claude-plugin/plugin.json", '{"name": "db"}')
    put(tmp_path / "kit/agents/a.md", f"---\ndescription: A\ndisallowedTools: {written}\n---\nGo")
    team = Team(harness)
    for name in ("mcp__mine_sql__list", "mcp__mine_sql__query"):
        tool = define_tool(name=name, description="SQL", input_schema={}, execute=lambda *_: None)
        harness.ctx.tools.register(tool)
    harness.mount("dsh-skill-folder", {"root": str(tmp_path / "kit"), "name": "mine"})
    team.turn([child(kind="a")])
    assert [x for x in tools_of(team.model.requests[1]) if "sql" in x] == ["mcp__mine_sql__list"]


def test_a_subagents_model_is_one_that_the_user_has_allowed(harness):
    team = Team(harness, {"model": "obedient/small", "models": {"fast": "other/quick"}})
    harness.mount("dsh-skills")
    harness.ctx.llm.register_adapter(["other"], team.model)
    for name, model in {"listed": "fast", "unlisted": "other/big"}.items():
        text = f"---\ndescription: A kind\nmodel: {model}\n---\nWork."
        put(harness.workspace / f".claude/agents/{name}.md", text)

    def model_of(**args):
        team.model.requests.clear()
        result = team.turn([child(**args)]).results[0]
        request = team.model.requests[1]
        return (
            result["error"]["code"] if result["is_error"] else f"{request.provider}/{request.model}"
        )

    assert model_of() == model_of(model="haiku") == model_of(kind="unlisted") == "obedient/small"
    assert model_of(model="fast") == model_of(model="other/quick") == "other/quick"
    assert model_of(kind="listed") == "other/quick"
    assert model_of(kind="listed", model="inherit") == "obedient/m"
    assert model_of(model="other/big") == model_of(model="vendor-2") == "DENIED"
    asked = harness.answer(True)
    assert model_of(model="other/big") == model_of(kind="unlisted") == "other/big"
    assert [each.always for each in asked] == [("subagents may run on other/big",)] * 2
