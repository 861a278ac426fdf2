"""The `prompt` service: the system prompt, in named sections."""

from collections.abc import Callable

from dsh.core.kernel.scope import Disposer, Scope, Scoped

Section = str | Callable[[], str]


class Prompt(Scoped[Scope]):
    def __init__(self, ctx: Scope) -> None:
        super().__init__(ctx)
        self._sections: dict[str, tuple[str, Section]] = {}

    def add(self, name: str, section: Section) -> Disposer:
        """Add a section. A function is called once a turn, so a turn's steps share a prefix."""
        return self.ctx.claim(self._sections, "prompt section", name, section)

    def sections(self) -> dict[str, Section]:
        return {name: section for name, (_, section) in self._sections.items()}

    def render(self) -> str:
        texts = (each if isinstance(each, str) else each() for each in self.sections().values())
        return "\n\n".join(text.strip() for text in texts if text.strip())
