from dsh import Option, UserQuestion

PICK = {
    "question": "Which?",
    "header": "Store",
    "options": [{"label": "a\nb", "description": "First", "preview": "ignored"}, {"label": "c"}],
    "multiSelect": True,
}


def test_questions_reach_the_app_if_there_is_one(harness):
    def ask(*questions):
        return harness.call("ask_user_question", {"questions": questions})

    async def asker(call, questions):
        seen.extend(questions)
        return [["a b", "my own"], []]

    harness.mount("dsh-ask-user")
    assert ask(PICK).error.code == "NO_USER" and "nobody is there" in ask(PICK).text
    seen = []
    harness.ctx.approval.ask_with(asker)
    result = ask(PICK, {"question": "Why?"})
    assert result.value == {"answers": {"Which?": "a b, my own", "Why?": ""}}
    assert "The user answered: a b, my own\n\nWhy?\n(no answer)" in result.text
    twice = PICK | {"options": [{"label": "c"}] * 2}
    for bad in ([], [PICK, PICK], [twice], [{"question": " "}], [{"question": "x" * 2001}]):
        assert ask(*bad).error.code == "INVALID_ARGS"
    options = [Option("a b", "First"), Option("c")]
    assert seen == [UserQuestion("Which?", options, "Store", True), UserQuestion("Why?", [])]
