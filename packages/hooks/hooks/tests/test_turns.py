"""Hooks around a session, a turn, a subagent and a compaction."""

import asyncio
from pathlib import Path

import dsh_hooks
import pytest

from dsh import BlockEnd, DshError, Finish, LlmAdapter, TextBlock, ToolCallBlock, define_tool
from dsh.testing import Harness

from .support import bash, on, prints, said_by_plugins, text_of

BLOCK = prints(decision="block", reason="again")


class Talker(LlmAdapter):
    """Answers with the given calls, then always with `text`."""

    def __init__(self, harness, *calls, text="fine"):
        self.calls, self.text, self.requests = list(calls), text, []
        harness.ctx.llm.register_adapter(["talker"], self)

    async def stream(self, options):
        self.requests.append([message.text for message in options.messages])
        call = self.calls.pop(0) if self.calls else None
        yield BlockEnd(0, ToolCallBlock("id", *call) if call else TextBlock(self.text))
        yield Finish("tool-calls" if call else "stop")


def test_start_up_text_comes_once_and_again_after_a_compaction(harness, hooks):
    harness.mount("dsh-compaction")
    start = on("SessionStart", "echo the rules", matcher="startup|compact")
    hooks(start, *(on(x, hooks.record) for x in ("SessionStart", "PreCompact", "PostCompact")))
    model, agent = Talker(harness, text="words " * 2000), harness.agent()
    for task in ("one", "two", "three"):
        harness.turn(task, model="talker/1", agent=agent)
    rules = "[From the SessionStart hook of kit]\nthe rules"
    assert model.requests[0] == [rules, "one"] and model.requests[-1].count(rules) == 1

    model.text = "a summary"
    assert "Compacted" in harness.command("/compact keep the plan", agent)
    assert said_by_plugins(agent.session) == [rules] == [agent.session.messages[-1].text]
    agent.session.close()
    harness.turn(model="talker/1", session=harness.ctx.sessions.resume(agent.session.id))

    first, before, after, *later = hooks.inputs()
    assert [each["source"] for each in (first, *later)] == ["startup", "compact", "resume"]
    assert (before["trigger"], before["custom_instructions"]) == ("manual", "keep the plan")
    assert "a summary" in after["compact_summary"]

    hooks(on("PreCompact", "echo not now >&2; exit 2"))
    model.text, agent = "words " * 2000, harness.agent()
    for task in ("one", "two", "three"):
        harness.turn(task, model="talker/1", agent=agent)
    with pytest.raises(DshError, match="the PreCompact hook of kit refused: not now"):
        harness.command("/compact", agent)


def test_a_prompt_gets_context_or_is_refused(harness, hooks):
    hooks(on("UserPromptSubmit", "echo it is Monday"))
    hooks(on("UserPromptSubmit", "grep -q forbidden && echo no >&2 && exit 2; true"), name="guard")
    model, agent = Talker(harness), harness.agent()

    refused = harness.turn("forbidden", model="talker/1", agent=agent)
    assert refused.failure.message == "the UserPromptSubmit hook of guard refused the message: no"
    harness.turn("hello", model="talker/1", agent=agent)
    assert model.requests == [["[From the UserPromptSubmit hook of kit]\nit is Monday", "hello"]]


def test_a_stop_hook_continues_a_turn_a_bounded_number_of_times(harness, hooks, capsys):
    row = hooks(on("Stop", f"{hooks.record}; {BLOCK}"))
    model = Talker(harness)
    assert harness.turn(model="talker/1").kind == "completed"
    assert model.requests[1][-1] == "[From the Stop hook of kit]\nagain"
    assert [each["stop_hook_active"] for each in hooks.inputs()] == [False, *[True] * 8]
    assert "8 times in which the model called no tool" in capsys.readouterr().err

    harness.unmount(row)
    hooks(on("Stop", f"{hooks.record}; {BLOCK}"), maxContinuations=10)
    harness.ctx.tools.register(define_tool(name="work", description="Work.", execute=lambda *_: 1))
    model.calls = [("work", "{}"), None] * 20
    harness.turn(model="talker/1")
    assert len(hooks.inputs()) == 11
    assert "going 10 times, which is its limit" in capsys.readouterr().err


def test_cursors_loop_sees_the_answer_before_it_decides(harness, hooks):
    def cursor(event, name, command, **more):
        return on(event, command, agent="cursor", nativeEvent=name, **more)

    follow_up = f"test -e $CURSOR_PROJECT_DIR/seen && {prints(followup_message='more')}"
    hooks(
        cursor("AgentResponse", "afterAgentResponse", """grep -q '"text":"fine"' && touch seen"""),
        cursor("Stop", "stop", follow_up, maxContinuations=2),
    )
    model = Talker(harness)
    harness.turn(model="talker/1")
    assert len(model.requests) == 3


def test_a_subagent_has_events_of_its_own(harness, hooks):
    harness.mount("dsh-subagents")
    once = f"""grep -q '"stop_hook_active":false' && {BLOCK}; true"""
    events = ("UserPromptSubmit", "SubagentStart", "PreToolUse", "SubagentStop", "Stop")
    hooks(*(on(x, hooks.record) for x in events))
    hooks(on("SubagentStart", prints(additionalContext="be brief"), matcher="general-purpose"))
    hooks(on("SubagentStop", once), on("SubagentStop", BLOCK, matcher="reviewer"))
    model = Talker(
        harness,
        ("subagent", '{"description": "d", "prompt": "look"}'),
        ("read", '{"file_path": "a"}'),
    )
    turn = harness.turn(model="talker/1")

    given = hooks.inputs()
    assert [(x["hook_event_name"], "agent_id" in x) for x in given] == [
        *(("UserPromptSubmit", False), ("PreToolUse", False), ("SubagentStart", True)),
        *(("PreToolUse", True), ("SubagentStop", True), ("SubagentStop", True), ("Stop", False)),
    ]
    assert {each["session_id"] for each in given} == {turn.session.id}
    assert '"content":"look"' in Path(given[-2]["agent_transcript_path"]).read_text()
    assert model.requests[1] == ["[From the SubagentStart hook of kit]\nbe brief", "look"]


@pytest.mark.parametrize("by_itself", [False, True])
def test_a_background_hook_holds_nothing_up_and_answers_later(harness, hooks, by_itself):
    late = f"until test -e go; do sleep 0.01; done; {prints(decision='block', reason='a finding')}"
    detaching = on("PreToolUse", f"""echo '{{"async": true}}'; {late}""")
    hooks(detaching if by_itself else on("PreToolUse", late, background=True))
    first = harness.turn(calls=[("write", {"file_path": "go", "content": ""})])
    assert not first.results[0]["is_error"]

    async def told():
        async with asyncio.timeout(60):
            while not first.session.latest("notice"):
                await asyncio.sleep(0.01)

    harness.run(told())
    harness.turn(session=first.session)
    assert said_by_plugins(first.session) == ["[From the PreToolUse hook of kit]\na finding"]


def test_exported_variables_reach_only_commands_with_no_more_access(harness, hooks, monkeypatch):
    monkeypatch.setenv("KIT_LEVEL", "high")
    export = 'echo "export LEVEL=$CLAUDE_PLUGIN_OPTION_LEVEL" >> "$CLAUDE_ENV_FILE"'
    hooks(on("SessionStart", export), options={"level": {"variable": "KIT_LEVEL"}})
    harness.answer(True)
    calls = [bash("echo $LEVEL.", **x) for x in ({}, {"outsideSandbox": True}, {"network": True})]
    assert [text_of(each) for each in harness.turn(calls=calls).results] == ["high.", ".", "."]


@pytest.mark.parametrize("trial", [False, True])
def test_a_session_ends_with_dsh_and_a_trial_runs_no_hook(tmp_path, trial):
    hooks = {x: on(x, f"echo {x} >> ran") for x in ("SessionStart", "Stop", "SessionEnd")}
    with Harness(tmp_path / "home", tmp_path, trial=trial) as harness:
        harness.mount("permissions")
        harness.mount(dsh_hooks, {"hooks": hooks})
        harness.turn()
    ran = tmp_path / "ran"
    assert not ran.exists() if trial else ran.read_text().split() == list(hooks)
