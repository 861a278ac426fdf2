"""A route's requests, and what their answers show about its server."""

import re
from collections.abc import AsyncGenerator
from contextlib import aclosing

from dsh import Chunk, Finish, GenerateOptions, Usage, warn
from dsh_llm_deepseek.answer import Answer
from dsh_llm_deepseek.config import Config
from dsh_llm_deepseek.request import Bodies, Form
from dsh_llm_deepseek.transport import Transport
from dsh_llm_deepseek.window import Count, count

# OpenAI's reasoning models refuse the old name. Other servers ignore or refuse the new name.
_OLD_LIMIT, _NEW_LIMIT = "max_tokens", "max_completion_tokens"
# How Groq, Cerebras and Mistral refuse the reasoning field.
_NO_REASONING = r"\breasoning(_content)?\W+(is unsupported|(msg\W+)?Extra inputs are not permitted)"


class Route:
    def __init__(self, config: Config) -> None:
        self._config, self.transport = config, Transport(config)
        self._usual = Form(_NEW_LIMIT if config.is_openai_itself else _OLD_LIMIT)
        self._learnt: dict[str, Form] = {}
        """Keyed by model, since a gateway has several providers behind it."""
        self._bodies, self._has_warned = Bodies(config), False
        self._last: Count | None = None

    async def stream(self, options: GenerateOptions, key: str | None) -> AsyncGenerator[Chunk]:
        form = self._learnt.get(options.model, self._usual)
        while True:
            body, answer = self._bodies.of(options, form), Answer(options)
            async with aclosing(self.transport.stream(body, key, answer)) as chunks:
                async for chunk in chunks:
                    if not isinstance(chunk, Finish):
                        yield chunk
                    elif (wanted := _asked_for(chunk, form)) != form:
                        form = self._learnt[options.model] = wanted
                    else:
                        yield self._unless_cut(chunk, options, len(body), answer.usage)
                        return

    def _unless_cut(
        self, finish: Finish, options: GenerateOptions, body_bytes: int, usage: Usage | None
    ) -> Finish:
        """Fail if the server cut the prompt: a model that lost its task must not call tools."""
        if finish.failure or usage is None or self._config.speaks_deepseek:
            return finish
        # A hosted gateway may pass each step to another provider, whose template counts otherwise.
        before = self._last if self._config.endpoint.startswith("http://") else None
        self._last = count(options, body_bytes, usage, before)
        if (cut := self._last.failure) is None:
            return finish
        if self._config.context_window is None:
            return Finish("error", cut)
        if not self._has_warned:  # the row has stated its window, so the count may be what is wrong
            self._has_warned = True
            warn(cut.message, cut.hint)
        return finish


def _asked_for(finish: Finish, form: Form) -> Form:
    """Return `form` changed as the server's refusal asks. No change is undone, so retries end."""
    failure = finish.failure
    if failure is None or failure.code != "INVALID_REQUEST":
        return form
    if f"Use '{_NEW_LIMIT}'" in failure.message:
        form = form._replace(limit_name=_NEW_LIMIT)
    if re.search(_NO_REASONING, failure.message):
        form = form._replace(takes_reasoning=False)
    return form
