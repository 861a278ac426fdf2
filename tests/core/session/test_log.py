import json
import os
import threading

import pytest

from dsh import DshError
from tests.core.helpers import add_tool, assert_balanced, calls, play, says


@pytest.fixture
def stored(harness):
    """A closed session of one turn, with two calls in one step."""
    add_tool(harness, lambda args, call: "好")
    session = play(harness, calls("probe", "probe"), says("done")).session
    session.close()
    return session


def test_the_log_is_private_and_has_a_versioned_header(stored):
    header, first, *_ = map(json.loads, stored.path.read_text().splitlines())
    assert stored.path.stat().st_mode & 0o777 == 0o600
    assert (header["version"], list(first)) == (1, ["seq", "time", "type", "data"])


def test_resuming_gives_the_same_messages_and_leaves_the_file_alone(harness, stored):
    os.utime(stored.path, (1, 1))
    assert list(harness.ctx.sessions.resume(stored.id[:6]).messages) == list(stored.messages)
    assert stored.path.stat().st_mtime == 1


def test_a_log_cut_at_any_byte_reopens_balanced_and_loses_no_whole_line(
    harness, stored, monkeypatch
):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)  # thousands would take a while
    whole = stored.path.read_bytes()
    for size in range(len(whole) + 1):
        stored.path.unlink()
        stored.path.write_bytes(whole[:size])
        session = harness.ctx.sessions.resume(stored.id)
        session.close()
        assert_balanced(session.events())
        assert stored.path.read_bytes().startswith(whole[: whole.rfind(b"\n", 0, size) + 1])


def test_repair_tells_a_call_that_began_from_one_that_did_not(harness, stored):
    whole = stored.path.read_text()
    stored.path.write_text(whole[: whole.index("tool/result")])
    events = list(harness.ctx.sessions.resume(stored.id).events())
    codes = [event.data["error"]["code"] for event in events if event.type == "tool/result"]
    assert codes == ["OUTCOME_UNKNOWN", "ABORTED"]
    assert events[-1].data["reason"] == {"kind": "interrupted"}


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version":1', '"version":3', "format version 3"),
        ('{"seq":1,', "{", ":3: this line of the session log is damaged"),
        ('"content"', '"other"', ":4: this line of the session log is damaged"),
    ],
)
def test_a_damaged_or_newer_log_is_refused_untouched(harness, stored, old, new, message):
    text = stored.path.read_text().replace(old, new, 1)
    stored.path.write_text(text)
    with pytest.raises(DshError, match=message):
        harness.ctx.sessions.resume(stored.id)
    assert stored.path.read_text() == text


@pytest.mark.parametrize("data", [{}, {"content": "text"}, ["list"]])
def test_a_plugins_malformed_event_cannot_spoil_the_log(harness, stored, data):
    session = harness.ctx.sessions.resume(stored.id)
    with pytest.raises(DshError):
        session.append("user/message", data)
    assert harness.turn(session=session).kind == "completed"
    session.close()
    assert_balanced(harness.ctx.sessions.resume(stored.id).events())


def test_observers_hear_in_log_order_when_one_of_them_appends(harness):
    def annotate(session, event):
        if event.type == "user/message":
            session.append("notes/seen", {})

    harness.ctx.on("session/event", annotate)
    turn = harness.turn()
    assert turn.data("notes/seen") == [{}]
    assert turn.events == list(turn.session.events())


def test_a_full_disk_leaves_no_half_line(harness, stored, monkeypatch):
    session, write = harness.ctx.sessions.resume(stored.id), os.write
    before = stored.path.read_bytes()

    def half(descriptor, data):
        write(descriptor, data[:9])
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(DshError, match="No space left"):
        patch.setattr(os, "write", half)
        session.append("notes/seen", {})
    assert stored.path.read_bytes() == before


def test_tools_on_several_threads_can_append_at_once(harness):
    heard, together = [], threading.Barrier(4)

    def execute(args, call):
        together.wait(30)
        for number in range(200):
            call.session.append("mine/count", {"number": number})

    async def observe(session, event):
        heard.append((event.seq, threading.current_thread()))

    add_tool(harness, execute, is_concurrency_safe=lambda args: True)
    harness.ctx.on("session/event", observe)
    turn = play(harness, calls(*["probe"] * 4), says("done"))
    assert len(turn.data("mine/count")) == 800
    assert_balanced(turn.session.events())
    assert_balanced(turn.events)
    assert heard[:810] == [(seq, threading.main_thread()) for seq in range(810)]
