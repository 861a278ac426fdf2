"""States from which a session must have a way on."""

import json
import re
from pathlib import Path

import pytest

from dsh import BlockEnd, Finish, LlmFailure, TextBlock, ToolCallBlock, define_tool
from packages.llm.llm_deepseek.tests.model_server import KEY, ModelServer, refuses, says
from tests.builtin.sandbox.support import put
from tests.builtin.skills.support import skill

from .support import MODEL, TASK, Small, agent_of, fails, overflow, run, set_up, whole

REFUSED = fails("INVALID_REQUEST")
CUT_NOTE = r"for the rest, read (\S+) from line (\d+)\]"


def rules(name, size=60_000):
    return "".join(f"{name} rule {n:05}: keep it plain and short.\n" for n in range(1, size // 40))


def window_of(harness):
    return harness.ctx.get("dsh-compaction").fullness(agent_of(harness)).window


def assert_cut_with_a_way_to_the_rest(text, paths):
    notes = {Path(path): int(line) for path, line in re.findall(CUT_NOTE, text)}
    assert set(notes) == set(paths)
    for path, line in notes.items():
        lines = path.read_text().splitlines()
        assert line > 10 and lines[line - 2] in text and lines[line - 1] not in text


@pytest.mark.parametrize("tells", [True, False])
@pytest.mark.parametrize(
    "answer",
    [
        REFUSED,
        fails("ADAPTER_ERROR"),
        [Finish("error", overflow(None))],
        [Finish("stop")],
        [BlockEnd(0, TextBlock("Half a summ")), Finish("max-tokens")],
        [BlockEnd(0, ToolCallBlock("x", "fetch", "{}")), Finish("tool-calls")],
    ],
)
def test_with_no_summary_the_oldest_part_is_dropped(harness, capsys, answer, tells):
    model = set_up(harness, Small(8192, [[600]] * 70, tells=tells))
    model.summarising = [answer] * 1000
    turn = run(harness)

    task, note, *rest = model.requests[-1].messages
    assert task.text == TASK and "has dropped the oldest part" in note.text and len(rest) > 2
    assert len(turn.results) == 70 and window_of(harness) == 8192
    assert model.requests[-1].system == model.requests[0].system
    dropped = [x["dropped"] for x in turn.data("compaction/end") if "dropped" in x]
    said = capsys.readouterr().err
    assert f"oldest {dropped[0]} messages are dropped" in said and turn.session.id in said


def test_a_drop_keeps_the_last_summary_and_the_todo_list(harness):
    model = set_up(harness, Small(8192, [[600]] * 130))
    model.summarising = [[BlockEnd(0, TextBlock("Use tabs.")), Finish("stop")], *[REFUSED] * 1000]
    agent = agent_of(harness)
    agent.session.append("todo/write", {"todos": [{"content": "Ship it", "status": "pending"}]})
    turn = run(harness, agent=agent)
    assert sum("dropped" in each for each in turn.data("compaction/end")) >= 2
    seen = whole(agent.session.messages)
    assert [seen.count(x) for x in ("Use tabs.", "Ship it", "has dropped")] == [1, 1, 1]


def test_a_refused_summary_is_asked_for_again_as_a_transcript(harness):
    model = set_up(harness, Small(8192, [[1000]] * 18))
    model.summarising = [REFUSED]
    assert not {"failure", "dropped"} & run(harness).data("compaction/end")[0].keys()


@pytest.mark.parametrize("then", [REFUSED, fails("ADAPTER_ERROR", "connection refused")])
def test_a_drop_is_taken_back_if_the_shorter_request_fails_too(harness, capsys, then):
    model = set_up(harness, Small(10**6, [[600]] * 60, tells=False))
    session = run(harness).session
    before = list(session.messages)
    model.size, model.summarising, model.answering = 8192, [then] * 100, [then] * 100
    assert harness.turn("Go on.", model=MODEL, session=session).kind == "error"
    assert list(session.messages)[:-1] == before and "whole again" in capsys.readouterr().err


def test_a_server_that_calls_everything_too_long_costs_nothing(harness):
    model = set_up(harness, Small(10**6, [[600]] * 60, tells=False))
    session = run(harness).session
    before = list(session.messages)
    model.size, model.refusal = 0, lambda size: overflow(None)
    assert harness.turn("Go on.", model=MODEL, session=session).kind == "error"
    model.size = 10**6
    run(harness, "Again.", session=session)
    last = model.requests[-1]
    assert list(last.messages)[:-2] == before and last.system == model.requests[0].system


@pytest.mark.parametrize(
    "refusal",
    [
        overflow(200_000),  # its true window; but it keeps most of that for the answer
        LlmFailure("INVALID_REQUEST", "Anfrage zu gross"),
    ],
)
def test_a_limit_that_the_server_does_not_name_is_found(harness, refusal):
    tells = refusal.context_window is None
    model = set_up(harness, Small(8192, [[600]] * 70, tells=tells, refusal=lambda size: refusal))
    model.summarising = [REFUSED] * 1000 * tells
    assert len(run(harness).results) == 70 and model.refused


def test_messages_that_pile_up_unanswered_do_not_fill_the_window(harness):
    model = set_up(harness, Small(8192))
    agent = agent_of(harness)
    for number in range(40):
        text = f"try {number} {'please ' * 120}"
        agent.session.append("user/message", {"content": [{"type": "text", "text": text}]})
    run(harness, agent=agent)
    assert "try 39 " in whole(model.requests[-1].messages)


def test_a_history_that_is_refused_for_its_content_can_be_dropped_by_hand(harness, capsys):
    model = set_up(harness, Small(10**6, [[600]] * 3))
    run(harness, agent=(agent := agent_of(harness)))
    model.answering = [fails("CONTENT_FILTER")]
    assert harness.turn("Flagged.", model=MODEL, agent=agent).kind == "error"
    assert "/compact --drop" in capsys.readouterr().err

    assert harness.command("/compact --drop", agent).startswith("Dropped 8 messages")
    task, note = agent.session.messages
    assert task.text == TASK and "has dropped" in note.text and not model.summaries


@pytest.mark.parametrize("key", ["input", "content"])
def test_an_error_that_quotes_the_words_of_an_overflow_teaches_no_window(harness, monkeypatch, key):
    monkeypatch.setenv("SMALL_KEY", KEY)
    task = "Why do I get 'prompt is too long: 9100 tokens > 8192 maximum'?"
    body = json.dumps({"detail": [{"msg": "Extra inputs are not permitted", key: task}]})
    harness.mount("dsh-compaction")
    with ModelServer() as server:
        harness.mount(
            "llm-deepseek", {"route": "small", "baseURL": server.url, "apiKeyEnv": "SMALL_KEY"}
        )
        server.replies += [says("word " * 9000), refuses(422, body.encode()), *[says("ok")] * 9]
        turn = harness.turn(task, model=MODEL, session=run(harness).session)
    assert turn.failure.code == "INVALID_REQUEST" and not turn.data("compaction/start")
    assert window_of(harness) is None


@pytest.mark.parametrize("told", ["before", "by the refusal", "never"])
def test_instructions_larger_than_the_window_are_cut_with_their_paths(harness, capsys, told):
    paths = [harness.home / "AGENTS.md", harness.workspace / "AGENTS.md"]
    for path in paths:
        put(path, rules(path.parent.name[:4]))
    harness.mount("agents-md")
    refusal = (lambda size: overflow(None)) if told == "never" else overflow
    model = set_up(harness, Small(16_384, [[600]] * 3, tells=told == "before", refusal=refusal))
    run(harness, "Again.", session=run(harness).session)

    [system] = {each.system for each in model.requests}  # so the provider's cache serves it
    assert_cut_with_a_way_to_the_rest(system, paths)
    assert bool(model.refused) == (told != "before") and not model.summaries
    assert capsys.readouterr().err.count("section 'agents-md' is cut") == 1

    model.size = model.context_window = 10**6
    if told == "before":
        run(harness)
        assert all(path.read_text().strip() in model.requests[-1].system for path in paths)


@pytest.mark.parametrize("tells", [True, False])
def test_nested_instructions_are_cut_and_not_sent_at_every_step(harness, tells):
    paths = [harness.workspace / name / "AGENTS.md" for name in ("a", "a/b")]
    for path in paths:
        put(path, rules(path.parent.name))
    put(harness.workspace / "a/b/c.py", "x = 1\n" * 50)
    for name in ("agents-md", "permissions", "tool-read"):
        harness.mount(name)
    model = set_up(harness, Small(16_384, tells=tells))
    read = ToolCallBlock("r", "read", '{"file_path": "a/b/c.py"}')
    model.answering = [[BlockEnd(0, read), Finish("tool-calls")]] * 12
    turn = run(harness)

    seen = whole(model.requests[1].messages)
    if tells:
        assert_cut_with_a_way_to_the_rest(seen, paths)
    else:  # they were sent whole, and cut after the refusal
        assert all(f"from {path}:" in seen for path in paths)
        assert seen.count("read it from its source") == 2
    assert len(turn.data("user/message")) <= 5 and len(model.summaries) <= 1


def test_any_section_or_listener_is_cut_and_small_sections_stay_whole(harness):
    async def add(agent, next):
        return f"{await next()}\n\n{rules('added')}"

    for number in range(60):
        skill(harness.workspace / ".agents/skills", f"skill-{number}", "Do it well. " * 50)
    for name in ("permissions", "dsh-skills"):
        harness.mount(name)
    model = set_up(harness, Small(16_384))
    harness.ctx.prompt.add("large", rules("large"))
    harness.ctx.prompt.add("small", "Never push.")
    run(harness)
    system = model.requests[-1].system
    assert "Never push." in system and "- skill-59: Do it" in system
    kept = [Path(x).read_text() for x in re.findall(r"all of it is in (\S+),", system)]
    assert rules("large").strip() in kept

    harness.ctx.on("agent/prompt", add)
    run(harness)
    assert "added rule" in model.requests[-1].system and not model.refused


@pytest.mark.parametrize("tells", [True, False])
def test_tools_that_fill_the_window_are_left_out_until_it_is_larger(harness, capsys, tells):
    class Many:
        inject = ["tools"]

        @staticmethod
        def apply(ctx):
            for n in range(80):
                about = {"name": f"t{n}", "description": "word " * 200, "input_schema": {}}
                ctx.tools.register(define_tool(**about, execute=lambda args, call: ""))

    model = set_up(harness, Small(16_384, [[600]], tells=tells))
    harness.mount(Many)
    turn = run(harness, agent=(agent := agent_of(harness)))
    left = len(model.requests[-1].tools)
    assert not turn.results[0]["is_error"] and 10 < left < 40
    assert f"goes without {81 - left} of plugin 'Many'" in capsys.readouterr().err

    model.size = model.context_window = 10**6
    harness.turn(model="small/larger", agent=agent)
    assert len(model.requests[-1].tools) == 81


def test_the_command_cuts_agents_md_at_the_servers_word_and_the_model_reads_on(dsh):
    path = dsh.write(dsh.cwd / "AGENTS.md", rules("the"))

    def answer(exchange):
        request = server.requests[-1]
        if len(request.raw) // 4 > 16_384:
            return refuses(400, "This model's maximum context length is 16384 tokens")(exchange)
        if (last := request.body["messages"][-1])["role"] == "tool":
            return says(last["content"])(exchange)
        file, line = re.search(CUT_NOTE, request.body["messages"][0]["content"]).groups()
        rest = {"file_path": file, "offset": int(line), "limit": 1}
        return says(calls=[("c", "read", rest)])(exchange)

    with ModelServer() as server:
        server.replies += [answer] * 3
        env = {"DEEPSEEK_BASE_URL": server.url, "DEEPSEEK_API_KEY": KEY}
        done = dsh("run", "go", env=env)
    system = server.requests[-1].body["messages"][0]["content"]
    assert_cut_with_a_way_to_the_rest(system, [path])
    assert f"the rule {int(re.search(CUT_NOTE, system)[2]):05}" in done.stdout
