"""The pure parts. tests/e2e/test_acp.py in dsh's repository drives the whole agent."""

import base64
import difflib
import random
from pathlib import Path

import pytest
from acp import RequestError, schema
from dsh_acp.editor import calls, sessions
from dsh_acp.editor.diffs import parse_diff
from dsh_acp.editor.prompts import prompt_of
from dsh_acp.editor.servers import servers_of
from dsh_acp.editor.updates import Updates

from dsh import DshError, Event

HERE = Path("/project")


def test_each_hunk_is_a_piece_of_both_files_whatever_their_lines_look_like():
    words = ["a\n", "\n", "-- b\n", "++ c\n", "@@ -1 +1 @@\n", "\\ No newline\n", "[diff cut]\n"]
    draw = random.Random(1)
    for _ in range(300):
        old = draw.choices(words, k=40)
        new = [each if draw.random() < 0.93 else "new\n" for each in old] + ["end\n"]
        if draw.random() < 0.5:
            new.pop(-1), new.insert(0, "start\n")
        diff = parse_diff("".join(difflib.unified_diff(old, new, "f", "f")))
        assert not diff.is_cut
        for hunk in diff.hunks:
            assert hunk.old in "".join(old) and hunk.new in "".join(new) and hunk.old != hunk.new


def test_a_diff_keeps_a_missing_line_end_and_says_when_it_was_cut():
    diff = "--- f\n+++ f\n@@ -7,2 +7,2 @@\n x\n-a\n\\ No newline at end of file\n+a\n[diff cut]\n"
    assert parse_diff(diff) == ("f", [("x\na", "x\na\n", 8)], True)
    assert parse_diff("") is None


def test_a_question_shows_all_of_a_command_as_text():
    command = f"echo {'x' * 500}\n```\n![](http://127.0.0.1/i)\x1b[8m\u202e; rm y"
    about = {"name": "bash", "args": {"command": command}, "reason": "why", "diff": ""}
    shown = calls.asked(about, HERE)["content"][1].content.text
    assert shown.startswith("````\ncommand: echo x") and shown.endswith("[8m\\u202e; rm y\n````")


@pytest.mark.parametrize("arguments", ["{", "[1]", '{"file_path": 1}', '{"a": NaN}', '"\\ud800"'])
def test_a_call_with_bad_arguments_is_still_shown(arguments):
    updates = Updates(HERE)
    data = {"call_id": "1", "name": "read", "arguments": arguments}
    [update] = updates.of("child", Event(3, 0, "tool/call", data))
    assert update.title == "[subagent] read" and "NaN," not in update.model_dump_json()


def test_text_is_sent_once_with_or_without_deltas_and_a_subagents_never():
    updates = Updates(HERE)
    updates.root = "root"
    chunks = [
        {"type": "text-delta", "index": 0, "text": "Hel"},
        {"type": "block-end", "index": 0, "block": {"type": "text", "text": "Hello"}},
        {"type": "block-end", "index": 1, "block": {"type": "text", "text": " there"}},
    ]
    events = [Event(0, 0, "assistant/chunk", each) for each in chunks]
    sent = [x for event in events for who in ("child", "root") for x in updates.of(who, event)]
    assert [each.content.text for each in sent] == ["Hel", "lo", " there"]


def test_each_message_has_an_id_of_its_own_live_and_replayed():
    updates = Updates(HERE)
    updates.root = "root"
    delta = ("assistant/chunk", {"type": "text-delta", "index": 0, "text": "a"})
    whole = {"content": [{"type": "text", "text": "a"}]}
    logged = [delta, delta, ("assistant/chunk", {"type": "finish"}), delta]
    logged += [("user/message", whole), ("assistant/message", whole)] * 2
    events = [Event(seq, 0, *each) for seq, each in enumerate(logged)]
    ids = [x.message_id for event in events for x in updates.of("root", event)]
    assert ids[0] == ids[1] and len(set(ids)) == 6


def test_a_job_that_has_started_is_no_failure():
    result = {"name": "bash", "is_error": False, "content": []}
    values = [{"jobId": "1", "exitCode": None}, {"jobId": "1", "exitCode": 2}, {"exitCode": None}]
    statuses = [calls.outcome(result | {"value": value})["status"] for value in values]
    assert statuses == ["completed", "failed", "failed"]


def blob(data, kind=None):
    contents = schema.BlobResourceContents(
        uri="file:///p/f", blob=base64.b64encode(data).decode(), mime_type=kind
    )
    return schema.EmbeddedResourceContentBlock(resource=contents)


def test_a_mention_keeps_its_place_and_its_lines():
    link = schema.ResourceContentBlock(name="x", uri="file:///p/caf%C3%A9.py#L3:9")
    text, attached, _ = prompt_of(
        [
            schema.TextContentBlock(text="see "),
            link,
            blob(b"\xef\xbb\xbfhi"),
            blob(b"x", "image/png"),
        ]
    )
    assert text == "see /p/café.py#L3:9 /p/f /p/f"
    assert "\nhi\n" in attached[0].text and attached[1].media_type == "image/png"


def test_a_mention_at_the_start_is_no_command():
    link = schema.ResourceContentBlock(name="app", uri="file:///app")
    blank, typed = (schema.TextContentBlock(text=x) for x in (" ", "/tidy up"))
    assert prompt_of([blank, typed, link]).may_be_command
    assert not prompt_of([blank, link, typed]).may_be_command


@pytest.mark.parametrize(
    ("block", "cause"),
    [
        (schema.TextContentBlock(text=" "), "empty"),
        (blob(b"\xff\xfe"), "neither UTF-8 text nor an image"),
        (schema.ImageContentBlock(data="AAAA", mime_type="image/tiff"), "image/png"),
        (schema.AudioContentBlock(data="AAAA", mime_type="audio/wav"), "no audio"),
    ],
)
def test_what_a_model_cannot_take_is_refused(block, cause):
    with pytest.raises(DshError, match=cause):
        prompt_of([block])


def test_every_server_gets_a_name_of_its_own_that_a_tool_can_have():
    names = ["a  b", "a__b", "日本", "x" * 31 + " y", "x" * 31 + " z"]
    servers = [schema.HttpMcpServer(name=x, url="http://127.0.0.1", headers=[]) for x in names]
    assert [*servers_of(servers, HERE)] == ["a_b", "a_b-2", "server", "x" * 31, "x" * 30 + "-2"]


def test_the_list_has_pages_and_no_subagent_or_other_project():
    one = {"updated": "2026-01-02T03:04:05+0100", "workspace": str(HERE), "parent": None}
    stored = [one | {"id": str(n), "task": "Mend\nit"} for n in range(sessions.PAGE + 3)]
    stored[0]["parent"], stored[1]["workspace"] = "2", "/other"
    first = sessions.page_of(stored, HERE, None)
    last = sessions.page_of(stored, HERE, first.next_cursor)
    assert [x.session_id for x in first.sessions + last.sessions] == [x["id"] for x in stored[2:]]
    assert (last.next_cursor, last.sessions[0].title) == (None, "Mend")
    with pytest.raises(RequestError):
        sessions.page_of(stored, HERE, "lost")
