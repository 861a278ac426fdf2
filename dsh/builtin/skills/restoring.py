"""Give the model the text of its skills again, after a compaction has removed it.

The texts come from the log, as the gates let the model see them. No command in them runs again.
"""

import re
from collections.abc import Iterator

from dsh import Agent, Context, Message, Session, TextBlock, ToolResultBlock, cut_end

ORIGIN = "skill"
MAX_BYTES, MAX_TOTAL_BYTES = 32_000, 96_000
_LEAST_BYTES = 600
_BYTES_A_TOKEN = 3
# How `Instructions` begins. After a slash command, the line that was typed comes first.
_TITLE = r"The (?:skill|command|rule) (\S+)(?:\. Its|, from) "
_HEADING = "[The conversation was shortened. You had loaded {}; follow it where it still applies.]"
_CUT = "\n[cut to fit the context window; load it again for the rest]"


def restore(ctx: Context, agent: Agent) -> None:
    """Put each missing skill after the summary, the latest first for as long as there is room."""
    session, room = agent.session, _room(ctx, agent)
    system = (session.latest("request/header") or {}).get("system", "")
    present = [system, *_texts(session)]
    restored: list[Message] = []
    for title, text in reversed(_loaded(session).items()):
        heading = _HEADING.format(title)
        if any(text in each or each.startswith(heading) for each in present):
            continue
        if len(data := f"{heading}\n\n{text}".encode()) > (size := min(room, MAX_BYTES)):
            if size < _LEAST_BYTES:
                continue
            data = (cut_end(data[: size - len(_CUT)].decode(errors="ignore")) + _CUT).encode()
        room -= len(data)
        restored.insert(0, Message("user", (TextBlock(data.decode()),), ORIGIN))
    if restored:
        ends = (n + 1 for n, each in enumerate(session.messages) if each.origin == "compaction")
        place = max(ends, default=0)
        session.replace(place, place, restored)


def _room(ctx: Context, agent: Agent) -> int:
    """Return the bytes to spend. They must not bring on the next compaction, at four fifths."""
    compaction = ctx.get("dsh-compaction")
    tokens, window = compaction.fullness(agent) if compaction else (0, None)
    if not window:
        return MAX_TOTAL_BYTES
    spare = min(window // 5, (window * 4 // 5 - tokens) // 2)
    return int(min(spare * _BYTES_A_TOKEN, MAX_TOTAL_BYTES))


def _loaded(session: Session) -> dict[str, str]:
    """Return each skill's last text by its title, in the order of their last use."""
    loaded: dict[str, str] = {}
    for event in session.events():
        if event.type == "tool/result" and event.data.get("name") == "skill":
            lead = ""
        elif event.type == "user/message" and "origin" not in event.data:
            lead = r"/[\w:-]+\s.*?(?<=\n\n)"
        else:
            continue
        text = "".join(block.get("text", "") for block in event.data["content"])
        if found := re.match(f"{lead}({_TITLE}.*)", text, re.DOTALL):
            loaded.pop(found[2], None)
            loaded[found[2]] = found[1]
    return loaded


def _texts(session: Session) -> Iterator[str]:
    for message in session.messages:
        yield message.text
        for result in (each for each in message.content if isinstance(each, ToolResultBlock)):
            yield "".join(each.text for each in result.content)
