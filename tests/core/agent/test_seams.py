"""What a plugin can do to a conversation, and that the log has all of it."""

import json
import threading
from dataclasses import replace

import pytest

from dsh import (
    Deny,
    DshError,
    Finish,
    ImageBlock,
    LlmFailure,
    Message,
    Retry,
    TextBlock,
    ToolOutput,
    ToolResultBlock,
    define_tool,
)
from tests.core.helpers import add_tool, assert_balanced, calls, play, says, serve

PIXEL = ImageBlock("image/png", b"\x89PNG pixel")


def said(text, role="user"):
    return Message(role, (TextBlock(text),))


def texts(messages):
    return [message.text for message in messages]


def version(session):
    return json.loads(session.path.read_text().partition("\n")[0])["version"]


def reopened(harness, session):
    session.close()
    return harness.ctx.sessions.resume(session.id)


def test_what_is_sent_before_a_step_is_in_that_steps_request(harness):
    async def remind(agent, next):
        agent.send("a note")
        return await next()

    add_tool(harness)
    harness.ctx.on("agent/pre-step", remind)
    model = serve(harness, calls("probe"), says("done"))
    session = harness.turn("go", model="canned/1").session
    assert texts(model.requests[1].messages) == ["go", "a note", "", "", "a note"]
    assert [x.origin for x in reopened(harness, session).messages[:2]] == [None, "plugin"]
    assert len(harness.turn(calls=[("probe", {})] * 2).results) == 2  # the script is not upset


def test_a_message_from_a_tools_thread_waits_for_all_results_of_the_step(harness):
    def execute(args, call):
        assert threading.current_thread() is not threading.main_thread()
        harness.ctx.agents.of(call.session).send("meanwhile")

    add_tool(harness, execute)
    turn = play(harness, calls("probe", "probe"), says("done"))
    assert_balanced(turn.events)
    assert [x.role for x in turn.session.messages][2:6] == ["tool", "tool", "user", "user"]


def test_a_message_that_comes_with_the_last_answer_gets_a_step_and_a_later_one_waits(harness):
    agent, once = harness.agent(), iter(["one more thing"])

    def interject(session, event):
        if event.type == "assistant/message":
            for text in once:
                agent.send(text)

    harness.ctx.on("session/event", interject)
    serve(harness, says("first"), says("second"), says("third"))
    assert harness.turn("go", agent=agent, model="canned/1").text == "second"
    agent.send("while you were away")
    harness.turn("again", agent=agent, model="canned/1")
    assert texts(agent.session.messages)[2:6] == [
        "one more thing",
        "second",
        "while you were away",
        "again",
    ]


def test_a_replacement_is_logged_survives_a_resume_and_needs_the_new_version(harness):
    add_tool(harness)
    model = serve(harness, calls("probe"), says("done"), says("ok"))
    session = harness.turn("go", model="canned/1").session
    assert version(session) == 1
    session.replace(1, 3, [said("a summary")])
    assert version(session) == 2 and len(model.requests[1].messages) == 3
    session = reopened(harness, session)
    harness.turn("more", model="canned/1", session=session)
    assert texts(model.requests[2].messages) == ["go", "a summary", "done", "more"]
    assert "tool/result" in [event.type for event in session.events()]


def test_a_result_can_be_shortened_and_no_call_is_parted_from_its_result(harness):
    add_tool(harness)
    session = play(harness, calls("probe", "probe"), says("done")).session
    before, log = list(session.messages), session.path.read_bytes()
    note = [said("x")]
    for start, end, new in [
        (1, 2, []),
        (2, 4, note),
        (3, 4, []),
        (3, 3, note),
        (0, 0, before[2:3]),
    ]:
        with pytest.raises(DshError, match="part a tool call"):
            session.replace(start, end, new)
    for start, end, new in [
        (-1, 1, []),
        (2, 1, []),
        (0, 9, []),
        (0, 1, ["x"]),
        (0, 1, [said("x", "system")]),
    ]:
        with pytest.raises(DshError):
            session.replace(start, end, new)
    assert session.path.read_bytes() == log
    short = Message("tool", (ToolResultBlock("id0", (TextBlock("cut"),)),))
    session.replace(2, 3, [short])
    assert list(reopened(harness, session).messages) == [*before[:2], short, *before[3:]]


def test_a_tool_may_replace_the_past_but_not_its_own_call(harness):
    def execute(args, call):
        call.session.replace(0, 1, [said("short")])
        call.session.replace(0, 2, [said("all gone")])

    add_tool(harness, execute)
    turn = play(harness, calls("probe"), says("done"))
    assert "part a tool call" in turn.results[0]["error"]["message"]
    assert texts(turn.session.messages) == ["short", "", "", "done"]


def test_a_retry_sends_the_history_as_a_listener_has_left_it(harness):
    agent = harness.agent()

    async def shorten(error, next):
        agent.session.replace(0, 1, [said("short")])
        return Retry()

    harness.ctx.on("agent/request-error", shorten)
    model = serve(harness, [Finish("error", LlmFailure("CONTEXT_OVERFLOW", "long"))], says("ok"))
    harness.turn("long", agent=agent, model="canned/1")
    assert [texts(request.messages) for request in model.requests] == [["long"], ["short"]]


def test_what_a_stream_listener_changes_is_logged_and_redacted(harness, monkeypatch):
    monkeypatch.setenv("MY_TOKEN", "Xk29fjs83Hq")

    async def rewrite(options, next):
        messages = [said("with Xk29fjs83Hq"), *options.messages]
        return await next(replace(options, model="2", messages=messages, tools=list(options.tools)))

    harness.ctx.on("llm/stream", rewrite)
    model = serve(harness, says("ok"))
    turn = harness.turn("go", model="canned/1")
    added = {"role": "user", "content": [{"type": "text", "text": "with [redacted: MY_TOKEN]"}]}
    assert turn.data("request/rewritten") == [
        {"model": "2", "start": 0, "end": 0, "messages": [added]}
    ]
    [request] = model.requests
    assert (request.model, texts(request.messages)) == ("2", ["with [redacted: MY_TOKEN]", "go"])
    assert texts(reopened(harness, turn.session).messages) == ["go", "ok"]


@pytest.mark.parametrize("vision", [True, False])
def test_an_image_reaches_a_model_with_vision_and_any_other_gets_a_note(harness, vision):
    output = ToolOutput(
        render=lambda args, value: [TextBlock("a plot"), ImageBlock("image/png", value)]
    )
    add_tool(harness, lambda args, call: PIXEL.data, output=output)
    model = serve(harness, calls("probe"), says("done"))
    model.vision = vision
    turn = harness.turn([TextBlock("look"), PIXEL], model="canned/1")
    asked, _, result = model.requests[1].messages
    expected = PIXEL if vision else TextBlock(f"\n{PIXEL.text}")
    assert asked.content[1] == result.content[0].content[1] == expected
    assert turn.session.path.read_text().count(PIXEL.data) == 2 and version(turn.session) == 2
    assert reopened(harness, turn.session).messages[2].content[0].content[1] == PIXEL


@pytest.mark.parametrize(
    "given",
    [("image/bmp", b"x"), ("image/png", "no base64"), ("image/png", bytes(6 << 20))],
    ids=range(3),
)
def test_a_wrong_image_is_refused_where_it_is_made(given):
    with pytest.raises(DshError, match="an image"):
        ImageBlock(*given)


def test_a_child_has_its_own_tools_prompt_and_session_and_no_tool_that_its_parent_lacks(harness):
    own = define_tool(name="own", description="x", execute=lambda args, call: "mine")

    async def delegate(args, call):
        with pytest.raises(DshError, match="no tool 'danger'"):
            harness.ctx.agents.create(tools=["danger"])
        child = harness.ctx.agents.create(tools=["probe", own], prompt="Be small.")
        return [(await child.run("sub")).text, child.session.id]

    for name, execute in (("delegate", delegate), ("probe", print), ("danger", print)):
        add_tool(harness, execute, name=name)
    model = serve(harness, calls("delegate"), calls("own", "delegate"), says("small"), says("done"))
    parent = harness.agent(tools=["delegate", "probe"])
    text, child = harness.turn(agent=parent, model="canned/1").results[0]["value"]
    request = model.requests[2]
    assert (text, request.system, [x["name"] for x in request.tools]) == (
        "small",
        "Be small.",
        ["own", "probe"],
    )
    assert [x.content[0].is_error for x in request.messages[2:]] == [False, True]
    assert {x.id: x.parent for x in harness.ctx.sessions.list()} == {
        parent.session.id: None,
        child: parent.session.id,
    }
    parent.session.close()
    (harness.home / f"sessions/{child}.jsonl").touch()
    assert harness.ctx.sessions.resume_latest().id == parent.session.id


def test_agents_cannot_be_nested_without_end(harness):
    agent = None
    with pytest.raises(DshError, match="nested 8 deep"):
        for _ in range(9):
            agent = harness.agent(parent=agent)


def test_slash_commands(harness):
    async def count(text, agent):
        return f"{text}: {len(agent.session.messages)}"

    commands = harness.ctx.commands
    commands.register("count", count, help="Count")
    undo = commands.register("/broken", lambda text, agent: 1 / 0)
    assert commands.list() == {"broken": "", "count": "Count"}
    assert harness.command("/count  two\nlines ") == "two\nlines: 0"
    for line, complaint in (("/broken", "of dsh failed: ZeroDiv"), ("/cuont", "'/count'")):
        with pytest.raises(DshError, match=complaint):
            harness.command(line)
    undo()
    for name, fn, complaint in (
        ("count", count, "is taken"),
        ("a b", count, "must be"),
        ("a", lambda: 1, "must take"),
    ):
        with pytest.raises(DshError, match=complaint):
            commands.register(name, fn)
    lines = ["/count", " /x y", "/", "/etc/hosts is wrong", "/a.py fails", "// why", "see /count"]
    assert [commands.is_command(line) for line in lines] == [True] * 3 + [False] * 4


def test_a_denied_message_is_neither_logged_nor_sent(harness):
    async def screen(agent, text, next):
        return Deny("not that") if "forbidden" in text else await next()

    harness.ctx.on("agent/submit", screen)
    model = serve(harness, calls("probe"), says("done"))
    agent = harness.agent()
    add_tool(harness, lambda args, call: [agent.steer("forbidden too"), agent.steer("fine")])

    denied = harness.turn("forbidden", model="canned/1", agent=agent)
    assert (denied.kind, denied.failure.code, model.requests) == ("error", "MESSAGE_DENIED", [])
    assert harness.turn("go", model="canned/1", agent=agent).kind == "completed"
    assert [x.text for x in model.requests[-1].messages if x.role == "user"] == ["go", "fine"]
    assert "forbidden" not in agent.session.path.read_text()
    assert_balanced(agent.session.events())


def test_a_listener_keeps_a_turn_from_stopping(harness):
    async def insist(agent, text, next):
        if text == "first":
            agent.send("again")
        await next()

    harness.ctx.on("agent/stopping", insist)
    turn = play(harness, says("first"), says("second"))
    assert texts(turn.session.messages) == ["test", "first", "again", "second"]
