"""Find the `@` imports and the comments in a file of instructions. Neither counts inside code."""

import re
from collections.abc import Iterator

# What is left open runs to the end, so that no part of the text is searched twice.
_MARK = r"""(?xms)
      ^[ \t>]*+(?P<fence>`{3,}+(?![^\n]*`)|~{3,}+) .*? (?:^[ \t>]*+(?P=fence)[`~]*+[ \t]*$|\Z)
    | (?<!`)(?P<ticks>`++) (?:(?!\n[ \t]*\n).){1,2000}? (?<!`)(?P=ticks)(?!`)
    | (?P<comment>^[ ]{0,3}<!--.*?(?:-->|\Z))
    | <!--.*?(?:-->|$)
    | (?<![^\s(\[*])@(?P<path>(?:\\[ ]|[^\s`\\\0])++)  # so not in an e-mail address
"""
_PUNCTUATION = ".,;:!?)]*\"'"


def imports(text: str) -> Iterator[str]:
    """Yield each word after an `@` that may be a path. Most are handles and packages."""
    for match in re.finditer(_MARK, text) if "@" in text else ():
        path = (match["path"] or "").partition("#")[0].replace("\\ ", " ")
        if path := path.rstrip(_PUNCTUATION):
            yield path


def only_imports(text: str) -> bool:
    return all(word.startswith("@") for word in text.split())


def without_comments(text: str) -> str:
    """Remove each comment that starts a line. Its line ends stay: a cut text names a line."""

    def kept(match: re.Match[str]) -> str:
        is_comment = match["comment"] and match[0].endswith("-->")
        return "\n" * match[0].count("\n") if is_comment else match[0]

    return re.sub(_MARK, kept, text) if "<!--" in text else text
