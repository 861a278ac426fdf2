"""Add up the tokens in the logs of a session and its subagents, so that a resume loses none."""

from collections import Counter
from collections.abc import Iterable, Iterator

from dsh import Agent, Context, Event, Sessions


def token_lines(sessions: Sessions, session_id: str) -> list[str]:
    own = _counted(sessions.events(session_id))
    theirs = _counted(x for each in _below(sessions, session_id) for x in sessions.events(each))
    starts = [each.time for each in own if each.type == "turn/start"]
    if not starts:
        return ["No tokens are used yet."]
    whole = f"Session ({len(starts)} turn{'s' * (len(starts) > 1)})"
    lines = []
    for title, since in (("Last turn", starts[-1]), (whole, 0)):
        lines.append(f"{title}: {_worded(_total([*own, *theirs], since))}")
        if delegated := _total(theirs, since):
            lines.append(f"  of which subagents: {_worded(delegated)}")
    return lines


def context_line(ctx: Context, agent: Agent) -> Iterator[str]:
    if compaction := ctx.get("dsh-compaction"):
        tokens, window = compaction.fullness(agent)
        share = f" of {window:,} ({tokens / window:.0%})" if window else "; its size is not known"
        yield f"Context: about {tokens:,} tokens{share}"


def _below(sessions: Sessions, session_id: str) -> list[str]:
    stored, found = sessions.list(), [session_id]
    for parent in found:
        found += [each.id for each in stored if each.parent == parent and each.id not in found]
    return found[1:]


def _counted(events: Iterable[Event]) -> list[Event]:
    """Keep the events that matter here. Chunks also have the usage of requests that failed."""
    return [
        each
        for each in events
        if each.type in ("turn/start", "compaction/end")
        or (each.type == "assistant/chunk" and each.data["type"] == "usage")
    ]


def _total(events: Iterable[Event], since: int) -> Counter[str]:
    total: Counter[str] = Counter()
    for event in (each for each in events if each.time >= since):
        usage = event.data.get("usage") or event.data
        total.update({key: n for key, n in usage.items() if key.endswith("_tokens")})
    return total


def _worded(tokens: Counter[str]) -> str:
    read, cached, written = (tokens[f"{x}_tokens"] for x in ("input", "cached", "output"))
    return f"{read:,} tokens in ({cached:,} cached), {written:,} out"
