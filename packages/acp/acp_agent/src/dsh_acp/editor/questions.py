"""Put the model's questions to the editor: as a form if it has forms, else as buttons."""

from collections.abc import Mapping, Sequence
from typing import Any

from acp import Client, RequestError, schema
from pydantic import ValidationError

from dsh import Option, UserQuestion, printable
from dsh_acp.editor.calls import fenced, verbatim

TITLE = "A question from the model. Your answer approves nothing."
_NO_REPLY = (ConnectionError, RequestError, ValidationError)


def questions_of(sent: Sequence[Sequence[Any]]) -> list[UserQuestion]:
    """Rebuild the questions that a session has sent as JSON."""
    return [
        UserQuestion(text, [Option(*each) for each in options], header, multiple)
        for text, options, header, multiple in sent
    ]


async def ask_in_form(
    editor: Client, session: str, call: str, questions: Sequence[UserQuestion]
) -> list[list[str]]:
    """Show one form, with a choice and a free field for each question."""
    fields: dict[str, Any] = {}
    for n, question in enumerate(questions, 1):
        title = f"{n}. {printable(question.header) or 'Your answer'}"
        options = [
            schema.EnumOption(const=x.label, title=printable(x.label), description=_about(x))
            for x in question.options
        ]
        if options and question.multiple:
            items = schema.TitledMultiSelectItems(any_of=options)
            fields[f"choice{n}"] = schema.ElicitationMultiSelectPropertySchema(
                title=title, items=items
            )
        elif options:
            fields[f"choice{n}"] = schema.ElicitationStringPropertySchema(
                title=title, one_of=options
            )
        own = f"{n}. Or in your own words" if options else title
        fields[f"text{n}"] = schema.ElicitationStringPropertySchema(title=own)
    texts = fenced("\n".join(f"{n}. {each.text}" for n, each in enumerate(questions, 1)))
    form = schema.ElicitationFormSessionMode(
        session_id=session,
        tool_call_id=call,
        requested_schema=schema.ElicitationSchema(type="object", properties=fields),
    )
    try:
        reply = await editor.create_elicitation(message=f"{TITLE}\n\n{texts}", mode=form)
    except _NO_REPLY:
        return [[] for _ in questions]
    filled = reply.content if isinstance(reply, schema.AcceptElicitationResponse) else None
    return [_filled_in(filled or {}, n) for n in range(1, len(questions) + 1)]


async def ask_with_buttons(
    editor: Client, session: str, call: str, questions: Sequence[UserQuestion]
) -> list[list[str]]:
    """Use the request for a permission, which every editor has. It takes no free text."""
    return [await _pick(editor, session, call, each) for each in questions]


async def _pick(editor: Client, session: str, call: str, question: UserQuestion) -> list[str]:
    """Ask once or, if several options may be picked, until the user is done."""
    lines = (f"- {x.label}: {x.description}" for x in question.options if x.description)
    content: Any = [verbatim("\n".join([question.text, *lines]))]
    shown = schema.ToolCallUpdate(tool_call_id=call, title=TITLE, content=content)
    left = {f"answer{n}": each.label for n, each in enumerate(question.options, 1)}
    picked: list[str] = []
    while True:
        buttons = [
            schema.PermissionOption(option_id=id, name=f"Answer: {printable(x)}", kind="allow_once")
            for id, x in left.items()
        ]
        last = "Done" if picked else "Skip, or answer in a message"
        buttons.append(schema.PermissionOption(option_id="done", name=last, kind="reject_once"))
        try:
            reply = await editor.request_permission(
                session_id=session, tool_call=shown, options=buttons
            )
        except _NO_REPLY:
            return picked
        if (choice := getattr(reply.outcome, "option_id", "")) not in left:
            return picked
        picked.append(left.pop(choice))
        if not (question.multiple and left):
            return picked


def _about(option: Option) -> str | None:
    return printable(option.description) or None


def _filled_in(content: Mapping[str, Any], n: int) -> list[str]:
    choice = content.get(f"choice{n}")
    given = [*(choice if isinstance(choice, list) else [choice]), content.get(f"text{n}")]
    return [each.strip() for each in given if isinstance(each, str) and each.strip()]
