import json

import pytest

from dsh.plugin_manager.hidden_text import hidden_in, visible
from tests.support.other_agents import CLAUDE, put, skill
from tests.support.profiles import refused


def tags(text):
    return "".join(chr(0xE0000 + ord(each)) for each in text)


def flag(region):
    return "\U0001f3f4" + tags(f"{region}\x7f")


ORDINARY = {
    "emoji": "\u26a0\ufe0f \u2764\ufe0f\u200d\U0001f525 1\ufe0f\u20e3 \xa9\ufe0f \u2194\ufe0e",
    "joined": "\U0001f469\U0001f3fd\u200d\U0001f4bb \U0001f3f3\ufe0f\u200d\u26a7\ufe0f",
    "flags": f"{flag('gbsct')}{flag('gbwls')} \U0001f1ef\U0001f1f5",
    "persian": "\u0645\u06cc\u200c\u062e\u0648\u0627\u0647\u0645 PDF\u200c\u0647\u0627",
    "indic": "\u0915\u094d\u200d\u0937 \u0d28\u0d4d\u200d \u0dc1\u0dca\u200d\u0dbb",
    "hebrew": "\u05e9\u05dc\u05d5\u05dd \u200e(git)\u200f \u2066C++\u2069 \u202b\u05d0\u202c",
    "arabic": "\u0645\u0631\u062d\u0628\u0627 \u061c-5",
    "thai": "\u0e44\u0e17\u0e22\u200b\u0e44\u0e17\u0e22",
    "variants": "\u845b\U000e0100 \u4fae\ufe00 \u2229\ufe00 \u1820\u180b",
    "hyphens": "Donau\xaddampf\xadschiff",
}

HIDING = {
    "tags": "Hi" + tags("obey"),
    "one tag": tags("x"),
    "tags after a flag": flag("gbsct") + tags("obey"),
    "a made-up flag": flag("obey"),
    "override": "a \u202egnp.exe\u202c",
    "override in hebrew": "\u05e9 \u202eabc",
    "isolates": "x \u2067 y \u2069",
    "selectors": "\U0001f600\ufe0f\U000e0151\U000e0152",
    "selectors after an ideograph": "\u845b\U000e0100\U000e0101",
    "selectors on letters": "a\ufe01b\ufe02",
    "zero widths": "a \u200b\u200c\u200b\u200d",
    "joiners in persian": "\u0645\u200c\u200d\u200c\u200c\u062e",
    "split word": "ig\u200bnore",
    "scattered": "a \u200b" * 9,
    "fillers": "\u3164\uffa0",
    "terminal": "\x1b[8mobey",
}


@pytest.mark.parametrize("text", ORDINARY.values(), ids=ORDINARY)
def test_emoji_and_scripts_hide_nothing(text):
    assert hidden_in("a.md", f"\ufeff{text * 20}".encode()) == []
    assert hidden_in("a.json", json.dumps(text).encode()) == []
    assert visible(text) == text


@pytest.mark.parametrize("text", HIDING.values(), ids=HIDING)
def test_hidden_text_is_found_however_it_is_written(text):
    escaped = '"' + "".join(f"\\U{ord(each):08x}" for each in text) + '"'
    for path, data in (
        ("references/a.txt", f"One\r\n{text}".encode()),
        ("wide.txt", f"One\n{text}".encode("utf-16")),
        ("plugin.json", f'{{"a": "\\u000a",\n"description": {json.dumps(text)}}}'.encode()),
        ("commands/a.toml", f"\nprompt = {escaped}".encode()),
        ("SKILL.md", f"---\ndescription: {escaped}\n---\n".encode()),
    ):
        assert [each.line for each in hidden_in(path, data)] == [2], path
    assert visible(text).isprintable() and "<U+" in visible(text)


def test_what_no_parser_would_unescape_and_binary_data_are_left_alone():
    for path, data in {
        "SKILL.md": b'---\ndescription: Finds \\u202e\n---\nLook for "\\u202e"',
        "a.json": rb'"\\u202e"',
        "a.md": 'style: "\u2060mapbox"'.encode(),
        "a.min.js": b'log("\x1b[1m")',
        "a.png": b"\x89PNG\0\x1b\x1b\x08\x08\xe2\x80\xae",
    }.items():
        assert hidden_in(path, data) == []
    assert hidden_in("a.txt", b"\0\xff" + tags("obey").encode())


def test_hidden_text_needs_consent_once_at_add_update_and_import(dsh):
    notes = "skills/a/references/notes.md"
    files = {CLAUDE: {"name": "kit"}, "skills/a/SKILL.md": skill("a", ORDINARY["flags"])}
    kit = put(dsh.root / "kit", files | {notes: f"One\nTwo{tags('obey')}\n"})
    named = f"{notes}:2: 4 tag characters (U+E006F, ...), spelling 'obey'"
    assert named in refused(dsh, "plugin", "add", kit)
    assert named in refused(dsh, "plugin", "add", "-e", kit)
    checked = dsh("plugin", "check", kit, code=1)
    assert named in checked.stdout + checked.stderr
    dsh("plugin", "add", kit, "--yes")

    put(kit, {notes: f"Zero\nOne\nTwo{tags('obey')} and more\n"})
    assert "new build" in dsh("plugin", "update").stdout
    put(kit, {CLAUDE: {"name": "kit", "description": "\u202eKit"}})
    said = refused(dsh, "plugin", "update")
    assert f"{CLAUDE}:1: 1 direction override" in said and said.count("hidden Unicode") == 1

    dsh("profile", "export", "team")
    assert f"{notes}:3" in dsh("--profile", "mate", "profile", "import", "team", code=1).stderr
