"""`dsh-ask-user`: the tool `ask_user_question`. The app shows the questions."""

import math
from collections.abc import Mapping
from typing import Any

from dsh import (
    Context,
    Option,
    TextBlock,
    ToolCall,
    ToolError,
    ToolOutput,
    UserQuestion,
    define_tool,
)

inject = ["tools"]
wants = ["approval"]

MAX_QUESTIONS, MAX_OPTIONS, MAX_CHARS = 4, 9, 2000

_TEXT = {"type": "string"}
_OPTION = {
    "type": "object",
    "properties": {"label": _TEXT, "description": _TEXT},
    "required": ["label"],
}
_QUESTION = {
    "type": "object",
    "properties": {
        "question": _TEXT,
        "header": _TEXT,
        "options": {"type": "array", "items": _OPTION},
        "multiSelect": {"type": "boolean"},
    },
    "required": ["question"],
}
_NOBODY = (
    "nobody is there to answer in this run. Make the most sensible choice yourself, and say in "
    "your last message what you assumed"
)


def _parsed(given: Mapping[str, Any]) -> UserQuestion:
    options = [
        Option(_one_line(each["label"]), _one_line(each.get("description", "")))
        for each in given.get("options", ())
    ]
    text, header = given["question"].strip(), _one_line(given.get("header", ""))
    if len({each.label for each in options} - {""}) != len(options) or len(options) > MAX_OPTIONS:
        message = f"a question has up to {MAX_OPTIONS} options, each with a label of its own"
        raise ToolError(message, "INVALID_ARGS")
    if not text or len("".join([text, header, *map("".join, options)])) > MAX_CHARS:
        message = f"a question needs text, and with its options at most {MAX_CHARS} characters"
        raise ToolError(message, "INVALID_ARGS")
    return UserQuestion(text, options, header, given.get("multiSelect", False))


def _one_line(text: str) -> str:
    return " ".join(text.split())


def _render(args: Any, value: Mapping[str, Any]) -> list[TextBlock]:
    lines = [
        f"{question}\nThe user answered: {answer}" if answer else f"{question}\n(no answer)"
        for question, answer in value["answers"].items()
    ]
    if not all(value["answers"].values()):
        lines.append("Do not ask again. If you need an answer, end your turn: the user can write.")
    return [TextBlock("\n\n".join(lines))]


def apply(ctx: Context) -> None:
    async def execute(args: Mapping[str, Any], call: ToolCall) -> dict[str, Any]:
        questions = [_parsed(each) for each in args["questions"]]
        if not 0 < len({each.text for each in questions}) == len(questions) <= MAX_QUESTIONS:
            raise ToolError(f"ask 1 to {MAX_QUESTIONS} different questions", "INVALID_ARGS")
        ask = getattr(ctx.get("approval"), "ask", None)  # the row may be off, or a user's own
        if (answers := await ask(call, questions) if ask else None) is None:
            raise ToolError(_NOBODY, "NO_USER")
        pairs = zip(questions, answers, strict=True)
        return {"answers": {question.text: ", ".join(answer) for question, answer in pairs}}

    ctx.tools.register(
        define_tool(
            name="ask_user_question",
            description=f"Ask the user up to {MAX_QUESTIONS} questions that only they can decide. "
            "They can pick options or write their own answer. It grants no permission.",
            parameters={"questions": {"type": "array", "items": _QUESTION, "required": True}},
            output=ToolOutput({"type": "object", "required": ["answers"]}, _render),
            execute=execute,
            timeout=math.inf,
            writes=False,
        )
    )
