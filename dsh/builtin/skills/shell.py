"""Fill in the placeholders of a shell command, so that no value is ever read as shell code.

A value that is more than a plain word goes in a variable, which the command then names. If this
module misjudges the quotes around a placeholder, the command gets a wrong word, and runs no other.
"""

import re
import shlex

from dsh.builtin.skills.placeholders import PLACEHOLDER, Template, Value

_QUOTED = re.compile(
    r"""(?P<opening><<-?[ \t]*)(?P<quote>['"\\]?)(?P<word>\w+)['"]?(?P<rest>[^\n]*\n)
            (?P<document>.*?)(?P<closing>^\t*(?P=word)$)
        | \\[^$] | (?<!\S)\#[^\n]*
        | (?P<single>'[^']*') | (?P<double>"(?:[^"\\]|\\.)*")""",
    re.VERBOSE | re.DOTALL | re.MULTILINE,
)
# How to name a variable, by the quotes around it.
_BARE, _IN_SINGLE, _IN_DOUBLE = '"${%s}"', "'\"${%s}\"'", "${%s}"


class Command:
    def __init__(self, template: Template) -> None:
        self._template = template
        self._variables: dict[str, str] = {}

    def filled(self, code: str) -> str:
        command = self._code(code)
        assignments = (f"{name}={shlex.quote(text)}; " for text, name in self._variables.items())
        return "".join([*assignments, command])

    def _code(self, code: str) -> str:
        parts, start = [], 0
        for match in _QUOTED.finditer(code):
            parts.append(self._fill(code[start : match.start()], _BARE))
            if match["opening"]:
                parts.append(self._here_document(match))
            else:
                parts.append(self._fill(match[0], _IN_SINGLE if match["single"] else _IN_DOUBLE))
            start = match.end()
        return "".join([*parts, self._fill(code[start:], _BARE)])

    def _here_document(self, match: re.Match[str]) -> str:
        """A quoted document expands no variable, so it becomes an unquoted one, with escapes."""
        document = self._fill(match["document"], _IN_DOUBLE, escapes=bool(match["quote"]))
        first_line = f"{match['opening']}{match['word']}{self._code(match['rest'])}"
        return f"{first_line}{document}{match['closing']}"

    def _fill(self, text: str, form: str, escapes: bool = False) -> str:
        def literal(part: str) -> str:
            return re.sub(r"[\\$`]", r"\\\g<0>", part) if escapes else part

        parts, start = [], 0
        for match in PLACEHOLDER.finditer(text):
            value = self._template.value(match, in_command=True)
            kept = literal(self._template.kept(match))
            parts += [literal(text[start : match.start()])]
            parts += [self._words(value, form) if value else kept]
            start = match.end()
        return "".join([*parts, literal(text[start:])])

    def _words(self, value: Value, form: str) -> str:
        words = value.words if form == _BARE else filter(None, [value.text])
        # Plain words stay in the command, where deny rules and the user can read them.
        return " ".join(x if shlex.quote(x) == x else form % self._variable(x) for x in words)

    def _variable(self, text: str) -> str:
        return self._variables.setdefault(text, f"dsh_{len(self._variables) + 1}")
