"""Fill in a text's placeholders, in one pass, so that inserted text is never expanded."""

import re
from collections.abc import Callable, Sequence
from functools import partial
from itertools import takewhile

Variables = dict[str, Callable[[], object]]

_PLACEHOLDER = re.compile(
    r"""(?<!\{print\ )  # awk's
        \$(?: ARGUMENTS\[(?P<index>\d{1,3})\]
            | (?P<digit>\d)(?![.,]?\d)  # not a price, such as $10 or $1.50
            | \{(?P<braced>\w+)\}
            | (?P<bare>[A-Za-z_]\w*) )""",
    re.VERBOSE | re.ASCII,
)
_CODE = re.compile(r"(```.*?(?:```|\Z)|~~~.*?(?:~~~|\Z)|`[^`\n]*`)", re.DOTALL)
# Not shlex: people type sentences, in which an apostrophe opens nothing and a backslash is itself.
_WORD = re.compile(r"""  "([^"]*)"(?!\S) | '([^']*)'(?!\S) | (\S+)  """, re.VERBOSE)


def filled(
    text: str, arguments: str, variables: Variables, names: Sequence[str], expects: bool
) -> str:
    """Return the text with its placeholders filled in.

    `names` are the arguments' names, in order. `expects` is true if the text is known to take
    arguments.
    """
    words = ["".join(groups) for groups in _WORD.findall(arguments)]
    parts = [text] if expects else _CODE.split(text)  # prose, code, prose...
    numbered = _numbered(parts[::2], expects)
    used_all = False

    def fill(match: re.Match[str], in_code: bool) -> str:
        nonlocal used_all
        name = match["braced"] or match["bare"]
        if name == "ARGUMENTS":
            used_all = True
            return arguments
        if name in variables:
            return str(variables[name]())
        if match["index"]:
            position = int(match["index"])
        elif name in names:
            position = names.index(name)
        else:
            position = len(words) if in_code else numbered.get(match["digit"], len(words))
        return words[position] if position < len(words) else match[0]

    result = "".join(
        _PLACEHOLDER.sub(partial(fill, in_code=index % 2 == 1), part)
        for index, part in enumerate(parts)
    )
    return f"{result}\n\nARGUMENTS: {arguments}" if arguments and not used_all else result


def _numbered(prose: Sequence[str], expects: bool) -> dict[str, int]:
    """Map each `$DIGIT` to an argument's position.

    Claude Code once counted from 1 and now counts from 0, so a text counts from 0 only if it has
    `$0`.
    """
    used = {match["digit"] for part in prose for match in _PLACEHOLDER.finditer(part)}
    digits = "0123456789" if "0" in used else "123456789"
    # If no arguments are expected, a `$5` with no `$4` is five dollars.
    counted = digits if expects else takewhile(used.__contains__, digits)
    return {digit: position for position, digit in enumerate(counted)}
