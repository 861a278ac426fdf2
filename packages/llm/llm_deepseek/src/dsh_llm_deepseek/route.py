"""A route's requests, and what their answers show about its server."""

import re
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing

from dsh import Block, Chunk, Finish, GenerateOptions, ImageBlock, LlmFailure, Usage, warn
from dsh_llm_deepseek.answer import Answer
from dsh_llm_deepseek.chat_api import ChatAnswer, ChatBodies
from dsh_llm_deepseek.config import Config
from dsh_llm_deepseek.messages_api import MessagesAnswer, MessagesBodies
from dsh_llm_deepseek.refused_blocks import blamed, without
from dsh_llm_deepseek.request import Api, Bodies, Form
from dsh_llm_deepseek.responses_api import ResponsesAnswer, ResponsesBodies
from dsh_llm_deepseek.transport import Transport
from dsh_llm_deepseek.window import Count, count

_APIS: dict[Api, tuple[Callable[[Config], Bodies], Callable[[GenerateOptions], Answer]]] = {
    "chat": (ChatBodies, ChatAnswer),
    "responses": (ResponsesBodies, ResponsesAnswer),
    "messages": (MessagesBodies, MessagesAnswer),
}
_API_OF: dict[str, Api] = {"responses": "responses", "anthropic": "messages"}

# OpenAI's reasoning models refuse the old name. Other servers ignore or refuse the new name.
_OLD_LIMIT, _NEW_LIMIT = "max_tokens", "max_completion_tokens"
# How Groq, Cerebras and Mistral refuse the reasoning field.
_NO_REASONING = r"\breasoning(_content)?\W+(is unsupported|(msg\W+)?Extra inputs are not permitted)"
# A server that lacks a path, or takes every path for chat completions.
_NO_RESPONSES = r"\(HTTP (404|405|501)\)|chat/completions"


class Route:
    def __init__(self, config: Config) -> None:
        self._config, self.transport = config, Transport(config)
        limit_name = _NEW_LIMIT if config.is_openai_itself else _OLD_LIMIT
        api = _API_OF.get(config.speaks, "chat")
        self._usual = Form(api, limit_name, takes_reasoning=config.speaks != "gemini")
        self._learnt: dict[str, Form] = {}
        """Keyed by model, since a gateway has several providers behind it."""
        self._refused: dict[str, set[int]] = {}
        """By model, the hashes of the images and signed blocks that its server has refused."""
        self._bodies = {name: bodies(config) for name, (bodies, _) in _APIS.items()}
        self._has_warned = False
        self._last: Count | None = None

    async def stream(self, options: GenerateOptions, key: str | None) -> AsyncGenerator[Chunk]:
        """Send a request, and again in another form for as long as a refusal suggests one."""
        model, sees = options.model, self._config.sends_images(options.model)
        request = without(options, self._refused.setdefault(model, set()), images=not sees)
        suspects: list[tuple[LlmFailure, list[Block]]] = []
        while True:
            form = self._learnt.get(model, self._usual)
            api, answer = self._bodies[form.api], _APIS[form.api][1](request)
            body, has_begun = api.of(request, form), False
            async with aclosing(self.transport.stream(api, body, key, answer)) as chunks:
                async for chunk in chunks:
                    if isinstance(chunk, Finish):
                        finish = chunk
                    else:
                        has_begun = True
                        yield chunk
            if has_begun or (failure := finish.failure) is None:
                break
            # Neither change is ever undone, so the repeats end.
            if (wanted := self._asked_for(failure, form)) != form:
                if form.reasons_with_tools and not wanted.reasons_with_tools:
                    warn(f"{model} will not reason: with tools, it needs a server with /responses")
                self._learnt[model] = wanted
            elif blocks := blamed(failure, request):
                suspects.append((failure, blocks))
                request = without(request, set(map(hash, blocks)))
            else:
                break
        for refusal, blocks in suspects if has_begun else ():  # only an answer proves the blame
            self._refused[model].update(map(hash, blocks))
            if isinstance(blocks[0], ImageBlock):
                warn(f"{model} is not shown the images so far, since {refusal.message}")
        yield self._unless_cut(finish, request, len(body), answer.usage)

    def _asked_for(self, failure: LlmFailure, form: Form) -> Form:
        if failure.code not in ("INVALID_REQUEST", "NOT_FOUND", "SERVER"):
            return form
        said = failure.message
        if f"Use '{_NEW_LIMIT}'" in said:
            form = form._replace(limit_name=_NEW_LIMIT)
        if re.search(_NO_REASONING, said):
            form = form._replace(takes_reasoning=False)
        if "reasoning summaries" in said:  # only for organisations that OpenAI has verified
            form = form._replace(gives_summaries=False)
        if form.api == "chat" and form.reasons_with_tools and "v1/responses" in said:
            return form._replace(api="responses")
        if form.api != self._usual.api and re.search(_NO_RESPONSES, said):
            return form._replace(api="chat", reasons_with_tools=False)
        return form

    def _unless_cut(
        self, finish: Finish, options: GenerateOptions, body_bytes: int, usage: Usage | None
    ) -> Finish:
        """Fail if the server cut the prompt: a model that lost its task must not call tools."""
        may_cut = self._config.speaks == "openai" and not self._config.is_hosted
        if finish.failure or usage is None or not may_cut:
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
