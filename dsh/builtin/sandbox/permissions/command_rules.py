"""Decide whether rules forbid a command or cover the access that it asks for, or what to ask.

Pure.
"""

import os
import re
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

from dsh import Ask
from dsh.builtin.sandbox.permissions.filters import is_filter
from dsh.builtin.sandbox.permissions.shell import every_command, simple_commands

NETWORK, GIT, OUTSIDE = "use the network", "write git's data", "run outside the sandbox"

# A confined command may combine these with a covered command: `git commit … && git log -1`.
_HARMLESS = [
    ["cd"],
    *(["git", verb] for verb in ("status", "log", "diff", "show", "rev-parse")),
]
# For these programs, "always" covers a command's first words, such as `git commit`.
_HAS_VERBS = "git gh uv pip pip3 poetry pdm npm pnpm yarn bun cargo go bundle composer"
_NEEDS_AN_OBJECT = "run exec x dlx pip tool python mod pr issue repo release submodule bisect"
_OPTION_THAT_RUNS = r"--(upl|rece|exe|ext-|output).*"


class ExtraAccess(NamedTuple):
    network: bool = False
    git: bool = False
    outside: bool = False

    def requested(self) -> list[str]:
        return [OUTSIDE] if self.outside else [NETWORK] * self.network + [GIT] * self.git


def extra_of(args: Mapping[str, Any]) -> ExtraAccess:
    return ExtraAccess(*(bool(args.get(key)) for key in ("network", "gitWrite", "outsideSandbox")))


def rule_of(text: str) -> list[str]:
    """Parse a rule into the words that a covered command starts with."""
    commands = simple_commands(text)
    is_misleading = re.search(r"[*?]|>&|[<>]\s*/dev/null", text)
    if not commands or len(commands) > 1 or is_misleading or "=" in commands[0][0]:
        raise ValueError(
            f"{text!r} is no rule: give the words that one command starts with, such as "
            "'git commit', with no wildcard, variable or operator"
        )
    return commands[0]


def denial(command: str, rules: Sequence[Sequence[str]]) -> str | None:
    """Return why `denyCommands` forbids a command, if it does."""
    for rule in rules:
        if any(_is_denied(rule, words) for words in every_command(command)):
            return (
                f"`{' '.join(rule)} …` is forbidden by denyCommands on the row permissions, which "
                "no approval lifts; nothing was run. Do not run it another way"
            )
    return None


def _is_denied(rule: Sequence[str], words: Sequence[str]) -> bool:
    """Whether a command starts with a rule's words, apart from options: `git -C x push` is a
    `git push`, and `git push origin --force` a `git push --force`."""
    if os.path.basename(rule[0]) != os.path.basename(words[0]):
        return False
    wanted = [each for each in rule[1:] if not each.startswith("-")]
    for before, word in pairwise(words):
        if wanted[:1] == [word]:
            del wanted[0]
        elif not (word.startswith("-") or before.startswith("-")):  # no option, and no value of one
            break
    return not wanted and all(each in words for each in rule[1:])


def question(
    args: Mapping[str, Any],
    requested: Sequence[str],
    rules: Mapping[str, Sequence[Sequence[str]]],
    circumstances: str,
    has_safe_path: bool = False,
) -> Ask | None:
    """Return the question, or None if rules cover all the access. An "always" applies only under
    the same `circumstances`. `has_safe_path` says that no command can put a program on PATH."""
    command = str(args.get("command", ""))
    commands = simple_commands(command)
    if commands and (has_safe_path or OUTSIDE not in requested):
        commands = [words for words in commands if not is_filter(words)] or commands
    where = f" in {args['workdir']}" if args.get("workdir") else ""
    if where and OUTSIDE in requested:
        # No git rule applies in another directory: a command may have made a repository with hooks
        # there.
        rules = {OUTSIDE: [rule for rule in rules.get(OUTSIDE, ()) if rule[0] != "git"]}
    uncovered, always = [], []
    for access in requested:
        covering = [*rules.get(access, ()), *(_HARMLESS if access != OUTSIDE else ())]
        rest = [words for words in commands or () if not any(_fits(x, words) for x in covering)]
        is_ruled = any(_fits(x, words) for x in rules.get(access, ()) for words in commands or ())
        if is_ruled and not rest:
            continue
        starts = [] if where and access == OUTSIDE else [_start(words, access) for words in rest]
        whole = f"exactly `{command}`{where}"
        subjects = [f"`{each} …`" for each in starts] if starts and all(starts) else [whole]
        always += [f"{subject} may {access}{circumstances}" for subject in subjects]
        uncovered.append(access)
    if not uncovered:
        return None
    reason = f"the command asks to {' and '.join(uncovered)}{circumstances}"
    if NETWORK in uncovered:
        reason += ", which opens this machine's own ports to it too"
    if starts_of_rules := [" ".join(x) for access in uncovered for x in rules.get(access, ())]:
        covered = ", ".join(f"`{each} …`" for each in dict.fromkeys(starts_of_rules))
        reason += f"; rules cover only {covered}, with no substitution or redirection to a file"
    return Ask(reason, tuple(always))


def _fits(start: Sequence[str], words: Sequence[str]) -> bool:
    if list(words[: len(start)]) != list(start):
        return False
    # Reject options such as `git fetch --upload-pack=PROGRAM`, and braces that could spell them.
    suspect = rf"(?s){_OPTION_THAT_RUNS}|(--?[\w-]*)?\{{[^\s]*,[^\s]*\}}\S*"
    return words[0] != "git" or not any(re.fullmatch(suspect, x) for x in words[len(start) :])


def _start(words: Sequence[str], access: str) -> str | None:
    """Return the first words that "always" covers, or None if it covers only this command."""
    if re.fullmatch(r"python[\d.]* -m pip", " ".join(words[:3])):
        length, verbs = 4, words[3:4]
    elif words[0] in _HAS_VERBS.split() and len(words) > 1:
        length = 3 if words[1] in _NEEDS_AN_OBJECT.split() else 2
        verbs = words[1:length]
    else:
        return None
    start = words[:length]
    if len(start) < length or not all(re.fullmatch(r"[a-z][\w:-]*", each) for each in verbs):
        return None
    # Most programs can be told to run another, and unconfined that would be anything at all.
    if access == OUTSIDE and list(start) not in (["git", "add"], ["git", "commit"]):
        return None
    return " ".join(start) if _fits(start, words) else None
