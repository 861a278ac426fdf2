"""Find the paths that a program's errors name. Pure."""

import re
from pathlib import PurePath

# Matched against lower-case text, which is faster than ignoring case.
_MISSING = r"no such file|not (?:found|exist)|permission denied|not appear to be|enoent"
_READ_ONLY = r"(?i)read-only file system|permission denied|EROFS|EACCES"
_PATH = r"(?<![\w/.:-])(?:~|\$HOME|\.\.|\.venv|\.git)?/[^\s'\"`\u2018\u2019:;,|&<>()\0]+"
_OF_A_FILE = r"touch|tee: |: line \d+: |\bopen\b|regular file"
_MOST_LINES, _MOST_PATHS = 200, 50


def named_paths(command: str, exit_code: int | None, output: str) -> list[str]:
    """Return the paths that a failed command, or an error in its output, may have missed."""
    lines, missing = output.splitlines()[-_MOST_LINES:], re.compile(_MISSING)
    errors = [line for line in lines if missing.search(line.lower())]
    return _paths("\n".join([*errors, command if errors or exit_code else ""]))


def written_paths(output: str) -> list[str]:
    """Return the paths that errors call read-only, with a slash after a likely directory."""
    lines, found = output.splitlines()[-_MOST_LINES:], []
    for number, line in enumerate(lines):
        if re.search(_READ_ONLY, line):
            # Programs in Rust give the path a few lines above the cause.
            text = line if _paths(line) else "\n".join(lines[max(number - 3, 0) : number])
            is_directory = "mkdir" in text or not re.search(_OF_A_FILE, text)
            found += [x + "/" * (is_directory and not PurePath(x).suffix) for x in _paths(text)]
    return found[:_MOST_PATHS]


def _paths(text: str) -> list[str]:
    return list(dict.fromkeys(each.rstrip(".") for each in re.findall(_PATH, text)))[:_MOST_PATHS]
