"""A model with a window, which holds every request to it."""

import asyncio
import json

from dsh import (
    BlockEnd,
    Finish,
    ImageBlock,
    LlmAdapter,
    LlmFailure,
    ModelChoice,
    TextBlock,
    ToolCallBlock,
    ToolResultBlock,
    Usage,
    define_tool,
)

MODEL = "small/m"
TASK = "Fix the parser.\n\nKeep `naïve()`   exactly as it is."


def text_of(blocks):
    parts = []
    for block in blocks:
        if isinstance(block, ToolResultBlock):
            parts.append(text_of(block.content))
        elif isinstance(block, ImageBlock):
            parts.append("." * 4000)
        else:
            parts.append(block.arguments if isinstance(block, ToolCallBlock) else block.text)
    return "".join(parts)


def whole(messages):
    return "\n".join(text_of(each.content) for each in messages)


def is_summary(options):
    return "Summarise the conversation so far" in options.messages[-1].text


def overflow(size):
    return LlmFailure("CONTEXT_OVERFLOW", "it does not fit", context_window=size)


def fails(code, said="it says no", retryable=False):
    return [Finish("error", LlmFailure(code, said, retryable))]


def run(harness, task=TASK, **options):
    turn = harness.turn(task, model=MODEL, **options)
    assert turn.kind == "completed", turn.failure
    return turn


def agent_of(harness, session=None):
    return harness.ctx.agents.create(session, ModelChoice("small", "m"))


class Small(LlmAdapter):
    """Each of `steps` is the sizes of the results that one answer asks `fetch` for."""

    vision = True

    def __init__(self, size, steps=(), *, tells=True, bytes_a_token=4, refusal=overflow):
        self.size, self.steps, self.refusal = size, list(steps), refusal
        self.context_window = size if tells else None
        self.bytes_a_token, self.counts = bytes_a_token, True
        self.requests, self.summaries, self.refused = [], [], []
        self.summarising = []
        """What the next summaries get in the place of the usual: chunks, or None to hang."""
        self.answering = []
        """The same for the next other requests."""
        self.hanging = asyncio.Event()

    def tokens(self, options):
        text = options.system + json.dumps(options.tools) + whole(options.messages)
        return int(len(text.encode()) / self.bytes_a_token) + 4 * len(options.messages)

    async def stream(self, options):
        if (tokens := self.tokens(options)) > self.size:
            self.refused.append(options)
            yield Finish("error", self.refusal(self.size))
            return
        if is_summary(options):
            self.summaries.append(options)
            usual = [BlockEnd(0, TextBlock(f"summary {len(self.summaries)} " * 20)), Finish("stop")]
            if (chunks := self.summarising.pop(0) if self.summarising else usual) is None:
                self.hanging.set()
                await asyncio.Future()
        else:
            self.requests.append(options)
            chunks = self._step()
        if self.counts:
            yield Usage(tokens, 5)
        for chunk in chunks:
            yield chunk

    def _step(self):
        if self.answering:
            return self.answering.pop(0)
        if not self.steps:
            return [BlockEnd(0, TextBlock("done")), Finish("stop")]
        calls = [
            ToolCallBlock(f"c{len(self.requests)}-{index}", "fetch", json.dumps({"size": size}))
            for index, size in enumerate(self.steps.pop(0))
        ]
        return [*(BlockEnd(*each) for each in enumerate(calls)), Finish("tool-calls")]


def set_up(harness, model, config=None):
    """With a prompt as large as dsh's own and its tools."""

    async def fetch(args, call):
        return f"FIRST {'lorem ipsum ' * (args['size'] // 12)}LAST"

    harness.mount("dsh-compaction", config)
    if model:
        harness.ctx.llm.register_adapter(["small"], model)
    harness.ctx.prompt.add("filler", "rule " * 1900)
    tool = define_tool(name="fetch", description="Fetch", input_schema={}, execute=fetch)
    harness.ctx.tools.register(tool)
    return model


class SmallPlugin:
    """To mount in a process of its own."""

    inject = ["llm"]

    @staticmethod
    def apply(ctx):
        ctx.llm.register_adapter(["small"], Small(8192, [[1000]] * 45, tells=False))
