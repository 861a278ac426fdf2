"""Find characters that a model reads and a person does not see, in a converted plugin's files.

Emoji and many scripts need such characters, so each is judged by its neighbours.
"""

import re
from codecs import BOM_UTF16_BE, BOM_UTF16_LE
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from dsh.plugin_manager.fetch.formats.files import gather
from dsh.plugin_manager.resolve.wheels import kept_files
from dsh.profiles.generation import Snapshot
from dsh.profiles.packages import short_name

# Unicode's default-ignorable code points, which are drawn as nothing.
_UNDRAWN = (
    "\xad\u034f\u061c\u115f\u1160\u17b4\u17b5\u180b-\u180f\u200b-\u200f\u202a-\u202e"
    "\u2060-\u206f\u3164\ufe00-\ufe0f\ufeff\uffa0\ufff0-\ufffb\U0001bca0-\U0001bca3"
    "\U0001d173-\U0001d17a\U000e0000-\U000e0fff"
)
_CONTROLS = "\x08\x1b\x9b"  # these make a terminal skip or overwrite text
_INVISIBLE = _UNDRAWN + _CONTROLS

_PLAIN = bytes(range(0x20, 0x7F)) + b"\t\r\n"

_TAGS = "\U000e0000-\U000e007f"
_OVERRIDES = "\u202d\u202e"
_DIRECTIONS = "\u061c\u200e\u200f\u202a-\u202c\u2066-\u2069"
_PICTURE = (
    "\xa9\xae\u203c\u2049\u2122\u2139\u2190-\u2bff\u3030\u303d\u3297\u3299\U0001f000-\U0001faff"
)
_RIGHT_TO_LEFT = "\u0590-\u061b\u061d-\u08ff\ufb1d-\ufdff\ufe70-\ufefc\U0001e800-\U0001efff"
# From Hebrew and Arabic, through the scripts of India, to those of South-East Asia.
_JOINING = f"{_RIGHT_TO_LEFT}\u0900-\u109f\u1780-\u180a\u1810-\u1cff\u2d30-\u2d7f\ua800-\uabff"
_JOINING += "\U00011000-\U00011fff"
_IDEOGRAPH = "\u3001-\u303f\u3400-\u9fff\uf900-\ufaff\uff01-\uff60\U00020000-\U0003ffff"

# The only tags that are drawn: those in the flags of England, Scotland and Wales.
_FLAGS = "|".join(
    "".join(chr(0xE0000 + ord(letter)) for letter in f"gb{region}\x7f")
    for region in ("eng", "sct", "wls")
)

# Each is a whole run of invisible characters, with the neighbours that give it a purpose.
_NEEDED = (
    f"(?<=\U0001f3f4)(?:{_FLAGS})",
    f"(?<=[{_PICTURE}#*0-9])[\ufe0e\ufe0f]",
    f"(?<=[{_PICTURE}])\ufe0f?\u200d(?=[{_PICTURE}])",
    f"(?<=[{_JOINING}])(?:[\u200b-\u200d\u034f\u2060\u180b-\u180f\ufe00]|\u200c\u200d|\u200d\u200c)",
    f"[\u200c\u200d](?=[{_JOINING}])",
    f"(?<=[{_IDEOGRAPH}])[\ufe00-\ufe03\U000e0100-\U000e011f]",
    "(?<=[\u2200-\u2aff])\ufe00",  # variants of mathematical signs
    r"(?<=[^\W\d_])\xad(?=[^\W\d_])",  # a soft hyphen in a word
)

# Editors leave these behind. A few single ones hold no text, but one may disguise a word.
_STRAY = "[\xad\u200b-\u200f\u2060\ufe0e\ufe0f\ufeff]"
_MOST_STRAYS = 8

# A character as JSON, YAML and TOML can spell it. An escaped backslash starts none.
_ESCAPE = (
    r"\\\\|\\u(?i:d[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}|[0-9a-f]{4})"
    r"|\\U000[0-9a-fA-F]{5}|\\x[0-9a-fA-F]{2}"
)

_FRONT_MATTER = r"(?s)\s*---[ \t]*[\r\n].*?[\r\n](?:---|\.\.\.)[ \t]*(?:[\r\n]|\Z)"

_CODE = (".js", ".mjs", ".cjs", ".ts", ".py", ".sh")  # programs hold controls, to print colours

_MOST_NAMED = 20

_NEAR = 200  # characters, within which a direction mark belongs to right-to-left text

_KINDS = {
    "tag character": f"[{_TAGS}]",
    "direction override": f"[{_OVERRIDES}]",
    "direction mark": f"[{_DIRECTIONS}]",
    "variation selector": "[\ufe00-\ufe0f\U000e0100-\U000e01ef]",
    "terminal control": f"[{_CONTROLS}]",
    "invisible character": ".",
}


class Hidden(NamedTuple):
    """The hidden characters of one line."""

    path: str
    line: int
    characters: str
    setting: str
    """Those characters with the text that they touch. Other edits to the file leave it as it is."""

    def __str__(self) -> str:
        kind = next(name for name, each in _KINDS.items() if re.search(each, self.characters))
        count, first = len(self.characters), f"U+{ord(self.characters[0]):04X}"
        what = f"1 {kind} ({first})" if count == 1 else f"{count} {kind}s ({first}, ...)"
        tags = re.findall("[\U000e0020-\U000e007e]", self.characters)
        spelled = "".join(chr(ord(each) - 0xE0000) for each in tags[:200])
        return f"{self.path}:{self.line}: {what}" + (f", spelling {spelled!r}" if tags else "")


def newly_hidden(before: Snapshot, after: Snapshot, name: str) -> Iterator[str]:
    """Give a reason to ask for each line with hidden text that the installed plugin lacks."""
    if not (found := hidden_in_plugin(after, name)):
        return
    known = Counter((each.path, each.setting) for each in hidden_in_plugin(before, name))
    new = []
    for each in found:
        known[each.path, each.setting] -= 1
        if known[each.path, each.setting] < 0:
            new.append(each)
    start = f"gives the model hidden Unicode in {short_name(name)}"
    yield from (f"{start}, at {each}" for each in new[:_MOST_NAMED])
    if rest := new[_MOST_NAMED:]:
        yield f"{start}, on {len(rest)} more lines; `dsh plugin check` lists them all"


def hidden_in_plugin(snapshot: Snapshot, name: str) -> list[Hidden]:
    """Search the wheel itself: an export's own account of it could lie."""
    own, rows = plugin_files(snapshot, name)
    found = [each for path, data in own.items() for each in hidden_in(path, data)]
    # The rows repeat the manifest's text, and add what a catalog's entry says.
    named = "".join(each.characters for each in found)
    return found + [each for each in hidden_in("patch.yml", rows) if each.characters not in named]


def plugin_files(snapshot: Snapshot, name: str) -> tuple[Mapping[str, bytes], bytes]:
    """Return a converted plugin's own files by their paths, and the patch that holds its rows."""
    pin = snapshot.holder(name).inventory.pins.get(name)
    files = kept_files(snapshot.profile, pin) if pin else {}
    rows = files.get(f"{name.replace('-', '_')}/patch.yml", b"")
    added = snapshot.manifest.added.get(name)
    if added and added.kind == "editable":
        tree = gather(Path(added.location), ["."], {}, node_modules=False)
        return {path: file.read_bytes() for path, file in tree.files.items()}, rows
    return {x.split("/", 2)[2]: data for x, data in files.items() if x.count("/") > 1}, rows


def hidden_in(path: str, data: bytes) -> list[Hidden]:
    """Search one file. A skill may send the model to any, so only libraries' code is skipped."""
    if "node_modules/" in path and not path.endswith(".md"):
        return []
    if data.startswith((BOM_UTF16_LE, BOM_UTF16_BE)) and b"\0" in data:
        data = data.decode("utf-16", "replace").encode()
    text = data.decode("utf-8-sig", "surrogateescape")
    # Most files have few characters beside plain ASCII, and those few are quick to search.
    unusual = data.translate(None, _PLAIN).decode("utf-8", "surrogateescape")
    if not re.search(f"[{_INVISIBLE}]", unusual) and not re.search(r"\\[uUx]", text):
        return []
    if "\0" in text or re.search("[\udc80-\udcff]", text):
        # This is hardly text, and in other data, controls and short runs come by chance.
        runs = list(re.finditer(f"[{_UNDRAWN}]{{4,}}", text))
    else:
        text = _unescaped(path, text)
        if path.endswith(_CODE):
            text = re.sub(f"[{_CONTROLS}]", " ", text)
        runs = _hiding_runs(text)
    lines: dict[int, list[re.Match[str]]] = {}
    number, position = 1, 0
    for run in runs:
        number, position = number + text.count("\n", position, run.start()), run.start()
        lines.setdefault(number, []).append(run)
    return [
        Hidden(path, number, "".join(run[0] for run in each), "".join(map(_setting, each)))
        for number, each in lines.items()
    ]


def visible(text: str) -> str:
    """Spell out each invisible character of a line, unless an emoji or a script needs it."""
    pieces, position = [], 0
    for run in _needless_runs(text):
        pieces += [text[position : run.start()], *(f"<U+{ord(x):04X}>" for x in run[0])]
        position = run.end()
    return "".join(pieces) + text[position:]


def _hiding_runs(text: str) -> list[re.Match[str]]:
    runs = list(_needless_runs(text))
    stray = re.compile(f"(?<![A-Za-z]){_STRAY}|{_STRAY}(?![A-Za-z])")
    others = [run for run in runs if len(run[0]) > 1 or not stray.match(text, run.start())]
    return runs if len(runs) - len(others) > _MOST_STRAYS else others


def _needless_runs(text: str) -> Iterator[re.Match[str]]:
    """Yield each run of invisible characters that its neighbours give no purpose."""
    needed = f"(?:{'|'.join(_NEEDED)})(?![{_INVISIBLE}])"
    for run in re.finditer(f"[{_INVISIBLE}]+", text):
        if re.compile(needed).match(text, run.start()):  # slow to compile, and seldom needed
            continue
        near = text[max(run.start() - _NEAR, 0) : run.end() + _NEAR]
        is_direction = re.fullmatch(f"[{_DIRECTIONS}]{{1,4}}", run[0])
        if not (is_direction and re.search(f"[{_RIGHT_TO_LEFT}]", near)):
            yield run


def _setting(run: re.Match[str]) -> str:
    """Return a run with the rest of its word. A direction governs all that follows in its line."""
    governed = "." if re.search(f"[{_OVERRIDES}{_DIRECTIONS}]", run[0]) else r"\w"
    rest = re.match(f"{governed}*", run.string[run.end() : run.end() + _NEAR])
    return run[0] + (rest[0] if rest else "")


def _unescaped(path: str, text: str) -> str:
    """Replace the escapes that a parser would: all of a data file's, and front matter's."""

    def character(escape: re.Match[str]) -> str:
        codes = [int(each[1:], 16) for each in escape[0].split("\\") if each]
        units = "".join(map(chr, codes)).encode("utf-16", "surrogatepass")
        return units.decode("utf-16", "replace").replace("\n", " ") or escape[0]

    front_matter = re.match(_FRONT_MATTER, text)
    is_data = path.lower().endswith((".json", ".toml", ".yaml", ".yml"))
    end = len(text) if is_data else front_matter.end() if front_matter else 0
    plain, quote, rest = text[:end].partition('"')  # only double quotes hold escapes
    return plain + quote + re.sub(_ESCAPE, character, rest) + text[end:]
