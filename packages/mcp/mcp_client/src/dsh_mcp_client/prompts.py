"""A server's prompts, as slash commands."""

import asyncio
import re
from collections.abc import Iterator, Sequence
from functools import partial

from dsh import Agent, DshError, PromptCommand, ToolError
from dsh_mcp_client.record import Prompt
from dsh_mcp_client.server import Server

# Not a shell's rules, under which an apostrophe in a sentence would be an error.
_WORD = r"""(?:([\w-]+)=)?(?:"([^"]*)"(?!\S)|'([^']*)'(?!\S)|(\S+))"""


def commands_of(server: Server) -> Iterator[PromptCommand]:
    for prompt in server.catalog.prompts:
        name = re.sub(r"[^\w-]+", "-", prompt.name).strip("-") or "prompt"
        names = [f"{server.name}:{name}", f"mcp__{server.name}__{name}"]
        about = " ".join([_usage(prompt), *prompt.description.split()])
        yield PromptCommand(names, partial(_message, server, prompt), about.strip()[:200])


def arguments_in(text: str, names: Sequence[str]) -> dict[str, str]:
    """Parse `name=value` pairs, or values in the order of `names`. The last name takes the rest."""
    given: dict[str, str] = {}
    unnamed: list[re.Match[str]] = []
    for word in re.finditer(_WORD, text):
        if word[1] in names:
            given[word[1]] = _unquoted(word)
        else:
            unnamed.append(word)
    free = [name for name in names if name not in given]
    given |= {x: w[0] if w[1] else _unquoted(w) for x, w in zip(free, unnamed, strict=False)}
    if len(unnamed) > len(free):
        # Keep the white space after each word, which matters in pasted code.
        rest = (x[0] + _space_after(x) for x in unnamed[max(len(free) - 1, 0) :])
        given[free[-1] if free else ""] = "".join(rest).rstrip()
    return given


async def _message(server: Server, prompt: Prompt, text: str, agent: Agent) -> str:
    given = arguments_in(text, [*prompt.arguments])
    given.pop("", None)  # the model gets the whole line anyway
    what = f"the prompt {prompt.name!r} of the MCP server {server.name!r}"
    if missing := [
        x for x, is_required in prompt.arguments.items() if is_required and x not in given
    ]:
        raise DshError(f"{what} needs {', '.join(missing)}", f"its arguments: {_usage(prompt)}")
    config = server.supervisor.config
    seconds = config.timeout_seconds or config.start_timeout_seconds
    try:
        async with asyncio.timeout(seconds):
            return await server.supervisor.prompt(prompt.name, given)
    except TimeoutError:
        late = f"{what} did not come in {seconds:g} s"
        raise DshError(late, "if it is only slow, raise its timeoutSeconds") from None
    except ToolError as error:
        raise DshError(
            f"{what} failed: {error}", f"its arguments: {_usage(prompt) or 'none'}"
        ) from None


def _usage(prompt: Prompt) -> str:
    return " ".join(x if is_required else f"[{x}]" for x, is_required in prompt.arguments.items())


def _unquoted(word: re.Match[str]) -> str:
    return word[2] or word[3] or word[4] or ""


def _space_after(word: re.Match[str]) -> str:
    space = re.compile(r"\s*").match(word.string, word.end())
    return space[0] if space else ""
