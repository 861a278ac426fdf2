"""Make the system prompt and the tools leave room for a conversation."""

from collections import Counter
from collections.abc import Callable

from dsh import Agent, Context, Prompt, Tools, redact
from dsh.builtin.compaction.cuts import cut_text, fair_share, set_aside
from dsh.builtin.compaction.meter import Meter, weigh_tools
from dsh.builtin.shared.messages import Warnings

_HINT = "for it to have all, choose a model with a larger window"


class Header:
    def __init__(self, ctx: Context) -> None:
        self._ctx = ctx
        self._warnings = Warnings()

    def fewer_tools(self, tools: Tools, size: int) -> Tools:
        """Drop the largest plugin's largest tool, again and again, until the rest fit `size`."""
        owners = tools.owners()
        sizes = {each["name"]: weigh_tools([each]) for each in tools.schemas()}
        by_owner: Counter[str] = Counter()
        for name, each in sizes.items():
            by_owner[owners[name]] += each
        while by_owner.total() > size:
            [(owner, _)] = by_owner.most_common(1)
            name = max((x for x in sizes if owners[x] == owner), key=sizes.__getitem__)
            by_owner[owner] -= sizes.pop(name)
        lost = Counter(owner for name, owner in owners.items() if name not in sizes)
        self._warnings.once(
            "the tools do not fit the model's window, so it goes without "
            + ", ".join(f"{count} of {owner}" for owner, count in lost.items()),
            "disable the plugins that you do not need, or choose a model with a larger window",
        )
        return tools.only(sizes)

    def shorter_prompt(self, agent: Agent, meter: Meter, text: str, size: int) -> str:
        """Cut the largest sections equally. A section with a `shortened` method cuts itself."""

        def cut(text: str, size: int) -> str:
            # Reuse the file for the same text: a new path in each prompt would spoil the cache.
            if text not in meter.set_aside:
                meter.set_aside[text] = set_aside(self._ctx, agent.session, text)
            return cut_text(redact(text), size, meter.set_aside[text])

        prompt = self._ctx.get("prompt")
        sections = prompt.sections() if isinstance(prompt, Prompt) else {}
        rendered = {
            name: (x if isinstance(x, str) else x()).strip() for name, x in sections.items()
        }
        parts = {name: part for name, part in rendered.items() if part and part in text}
        sizes = [len(part.encode()) for part in parts.values()]
        # Text that `agent/prompt` listeners added is in no section, and may take half of the size.
        added = min(len(text.encode()) - sum(sizes), size // 2)
        share = fair_share(sizes, size - added)
        for name, part in parts.items():
            if len(part.encode()) > share:
                own: Callable[[int], str] | None = getattr(sections[name], "shortened", None)
                text = text.replace(part, own(share) if own else cut(part, share), 1)
                self._warnings.once(
                    f"the prompt's section {name!r} is cut to fit the model's window", _HINT
                )
        if len(text.encode()) > size:
            self._warnings.once("the system prompt is cut to fit the model's window", _HINT)
            return cut(text, size)
        return text
