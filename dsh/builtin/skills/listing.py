"""List skills for the model: in the prompt, within a size limit, and in answer to a search."""

from collections.abc import Sequence
from itertools import repeat

from dsh.builtin.shared.messages import list_entry
from dsh.builtin.skills.catalog import Skill, named

MAX_MATCHES = 30
# The longest is Claude Code's limit. Few steps, so one more skill seldom rewrites the list.
_DESCRIPTION_CHARS = (1536, 1024, 500, 300, 200, 140, 100, 70, 50, 30, 0)

_INTRODUCTION = (
    "Skills are instructions for particular tasks. When a task fits one, call the tool `skill` "
    "with its name before you start, and follow what it says. The skills:"
)
_SHORTENED = "This list is shortened{}. To search every skill, call `skill` with `search`."


def prompt_section(skills: Sequence[Skill], limit: int) -> str:
    """List skills within `limit` characters. Cut all descriptions equally, then drop names."""
    entries = [(names[0], skill.description) for names, skill in named(skills) if not skill.globs]
    if not entries:
        return ""
    note = _SHORTENED.format(f", and leaves out {len(entries):,} skills")
    room = limit - len(_INTRODUCTION) - len(note) - 1

    lengths = [len(text) for _, text in entries]
    for_descriptions = room - sum(len(f"\n- {name}: ") for name, _ in entries)
    fitting = (
        n for n in _DESCRIPTION_CHARS if sum(map(min, lengths, repeat(n))) <= for_descriptions
    )
    chars = next(fitting, 0)
    lines = []
    for name, text in entries:
        entry = list_entry(name, text, chars)
        if (room := room - len(entry) - 1) < 0:
            break
        lines.append(entry)
    if more := len(entries) - len(lines):
        lines.append(_SHORTENED.format(f", and leaves out {more:,} skills"))
    elif max(lengths) > chars:
        lines.append(_SHORTENED.format(""))
    return "\n".join([_INTRODUCTION, *lines])


def matches(skills: Sequence[Skill], query: str) -> list[str]:
    """Return a line for each skill that has any of the query's words, the best match first."""
    words, scored = query.casefold().split(), []
    for names, skill in named(skills):
        name, text = names[-1], skill.description.casefold()
        score = sum(2 * (word in name) + (word in text) for word in words)
        if score or not words:
            scored.append((score, names[0], skill.description))
    scored.sort(key=lambda each: -each[0])
    lines = [
        list_entry(name, text, _DESCRIPTION_CHARS[0]) for _, name, text in scored[:MAX_MATCHES]
    ]
    if len(scored) > MAX_MATCHES:
        lines.append(f"[{len(scored) - MAX_MATCHES:,} more match; search for other words]")
    return lines
