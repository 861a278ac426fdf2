"""Decide what a compaction keeps, cuts and summarises. Sizes are weights, as in `meter`."""

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

from dsh import Message, TextBlock
from dsh.builtin.compaction.cuts import SMALLEST, cut_message, fair_share
from dsh.builtin.compaction.meter import FULL, weigh

ORIGIN = "compaction"
LEAST_ROOM = 3000
"""The least room to work in: enough for a call, its result and a summary."""

_OLD_RESULT, _LONGEST_SUMMARY = 8192, 24_000
_EARLIER_TASKS = 3
_MOST_UNSEEN = 8  # each failed turn adds a message, and enough would fill any window


class Space(NamedTuple):
    window: int
    header: int

    @property
    def free(self) -> int:
        return self.window - self.header

    def room(self, pinned: int) -> int:
        """Return the weight that the history may take beside its pinned messages.

        If those and the header fill most of the window, it is half of the rest: a fixed headroom
        would leave nothing.
        """
        taken = self.header + pinned
        return max(int(FULL * self.window) - taken, (self.window - taken) // 2)


class Plan(NamedTuple):
    """The new history: `before`, then a summary of the first `span` old messages, then `after`."""

    after: Sequence[Message]
    span: int = 0
    before: Sequence[Message] = ()
    summary_size: int = 0


def is_typed(message: Message) -> bool:
    return message.role == "user" and not message.origin


def pinned_in(messages: Sequence[Message], task: Message | None) -> set[int]:
    """Return the indexes of the messages that always stay verbatim: the task, and the last few
    messages that the user has typed and the model has not seen yet."""
    typed = [index for index, each in enumerate(messages) if is_typed(each)]
    tasks = [index for index in typed if messages[index] == task] or typed
    fresh = _fresh_start(messages)
    return {*tasks[-1:], *(index for index in typed[-_MOST_UNSEEN:] if index >= fresh)}


def too_large(messages: Sequence[Message], pinned: set[int], space: Space) -> dict[int, int]:
    """Map the index of each pinned message that leaves no room to work in to its new size."""
    sizes = {index: weigh([messages[index]]) for index in pinned}
    if sum(sizes.values()) <= space.free - max(LEAST_ROOM, space.window // 20):
        return {}
    share = max(fair_share([*sizes.values()], space.free // 3), 3 * SMALLEST)
    return {index: share for index, size in sizes.items() if size > share}


def plan(messages: Sequence[Message], pinned: set[int], space: Space, manual: bool) -> Plan:
    sizes = [0 if index in pinned else weigh([each]) for index, each in enumerate(messages)]
    room = space.room(weigh(messages) - sum(sizes))
    if sum(sizes) <= room and not manual:
        return Plan(messages)
    allowed = room * 85 // 100
    start = _recent_start(messages, sizes, (min(room, sum(sizes)) if manual else room) // 5)

    # Cutting old results costs no request. It is enough if it buys more than a few steps, or if
    # what it leaves is hardly more than a summary would be.
    limit = max(min(_OLD_RESULT, room // 8), SMALLEST)
    old = [
        cut_message(each, limit * 5 // 8) if each.role == "tool" and size > limit else each
        for each, size in zip(messages[:start], sizes, strict=False)
    ]
    left = weigh(each for index, each in enumerate(old) if index not in pinned)
    if not manual and left <= max(room * 6 // 10 - sum(sizes[start:]), room // 4):
        recent = _fitted(messages[start:], sizes[start:], allowed - left)
        if recent is not None:
            return Plan([*old, *recent])

    summary_size = min(room // 4, _LONGEST_SUMMARY)
    kept = _verbatim(messages[:start], sizes, pinned, room)
    taken = summary_size + sum(sizes[index] for index in kept)
    recent = _fitted(messages[start:], sizes[start:], allowed - taken)
    if recent is None:  # the last answer is itself too large, or made too many calls
        start, recent, kept = len(messages), [], _verbatim(messages, sizes, pinned, room)
    if len(kept) == start:  # there is nothing to summarise
        return Plan([*messages[:start], *recent])
    return Plan(recent, start, [messages[index] for index in kept], summary_size)


def plan_to_drop_all(messages: Sequence[Message], space: Space) -> Plan:
    """Plan to keep only the text of the user's messages that were answered.

    The server has accepted that text, so whatever it refuses is in the rest.
    """
    ends = (n for n, x in enumerate(messages) if x.role == "assistant" or x.origin == ORIGIN)
    answered = messages[: max(ends, default=0)]
    texts = [Message("user", (TextBlock(x.text),)) for x in answered if is_typed(x) and x.text]
    room = space.room(0)
    kept = _verbatim(texts, [weigh([each]) for each in texts], set(), room)
    return Plan((), len(messages), [texts[n] for n in kept], min(room // 4, _LONGEST_SUMMARY))


def _fresh_start(messages: Sequence[Message]) -> int:
    """Return the index where the unanswered messages begin, with the calls of their results."""
    for index in reversed(range(len(messages))):
        if messages[index].origin == ORIGIN:
            return index + 1
        if messages[index].role == "assistant":
            has_calls = any(block.type == "tool-call" for block in messages[index].content)
            return index if has_calls else index + 1
    return 0


def _recent_start(messages: Sequence[Message], sizes: Sequence[int], budget: int) -> int:
    """Return the index where the verbatim tail begins. It never parts a call from its result."""
    fresh, total = _fresh_start(messages), sum(sizes)
    for index, before in enumerate(accumulate(sizes[:fresh], initial=0)):
        if index < fresh and total - before <= budget and messages[index].role != "tool":
            return index
    return fresh


def _fitted(messages: Sequence[Message], sizes: Sequence[int], total: int) -> list[Message] | None:
    """Cut the largest results and notices equally until all fit. Return None if they cannot."""
    if sum(sizes) <= total:
        return list(messages)
    can_cut = [not (each.role == "assistant" or is_typed(each)) for each in messages]
    cuttable = [size for size, can in zip(sizes, can_cut, strict=True) if can]
    total -= sum(sizes) - sum(cuttable)
    if total < 0 or (share := fair_share(cuttable, total)) < SMALLEST:
        return None
    return [cut_message(x, share) if can else x for x, can in zip(messages, can_cut, strict=True)]


def _verbatim(
    span: Sequence[Message], sizes: Sequence[int], pinned: set[int], room: int
) -> list[int]:
    """Return the indexes of the user's messages to keep beside a summary.

    In order of priority: the pinned messages, those since the task, the session's first, and the
    last few before the task, which a "go on" refers to. Others stay only while they are small, or a
    day's small requests would crowd out the work.
    """
    typed = [index for index, each in enumerate(span) if is_typed(each)]
    task = min(pinned, default=len(span))
    since, earlier = [x for x in typed if x > task][::-1], [x for x in typed if x < task][::-1]
    kept, used = {index for index in typed if index in pinned}, 0
    for budget, indexes in (
        (room // 2, [*since, *earlier[-1:], *earlier[:_EARLIER_TASKS]]),
        (room // 8, earlier),
    ):
        for index in indexes:
            if index not in kept and used + sizes[index] <= budget:
                kept.add(index)
                used += sizes[index]
    return sorted(kept)
