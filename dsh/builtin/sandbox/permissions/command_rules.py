"""What a command asks for beyond the sandbox, and which rules and answers cover that. Pure."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from dsh import Ask
from dsh.builtin.sandbox.permissions.shell import simple_commands

NETWORK, GIT, OUTSIDE = "use the network", "write git's data", "run outside the sandbox"

# These may stand beside a covered command, as in `git commit … && git log -1`, if it is confined.
_HARMLESS = [
    ["cd"],
    *(["git", verb] for verb in ("status", "log", "diff", "show", "rev-parse")),
]
# "Always" goes by the start of a command where that says what it does, as `git commit` does.
_HAS_VERBS = "git gh uv pip pip3 poetry pdm npm pnpm yarn bun cargo go bundle composer"
_NEEDS_AN_OBJECT = "run exec x dlx pip tool python mod pr issue repo release submodule bisect"
_OPTION_THAT_RUNS = r"--(upl|rece|exe|ext-|output).*"


class Extra(NamedTuple):
    network: bool = False
    git: bool = False
    outside: bool = False

    def wishes(self) -> list[str]:
        return [OUTSIDE] if self.outside else [NETWORK] * self.network + [GIT] * self.git


def extra_of(args: Mapping[str, Any]) -> Extra:
    return Extra(*(bool(args.get(key)) for key in ("network", "gitWrite", "outsideSandbox")))


def rule_of(text: str) -> list[str]:
    """The words that a covered command starts with."""
    commands = simple_commands(text)
    if not commands or len(commands) > 1 or re.search(r"[*?]", text) or "=" in commands[0][0]:
        raise ValueError(
            f"{text!r} is no rule: give the words that one command starts with, such as "
            "'git commit', with no wildcard, variable or operator"
        )
    return commands[0]


def question(
    args: Mapping[str, Any],
    wishes: Sequence[str],
    rules: Mapping[str, Sequence[Sequence[str]]],
    circumstances: str,
) -> Ask | None:
    """None if rules cover every wish. An answer holds only under the same `circumstances`."""
    command = str(args.get("command", ""))
    commands = simple_commands(command)
    where = f" in {args['workdir']}" if args.get("workdir") else ""
    if where and OUTSIDE in wishes:
        # As after `cd`: git would run the hooks of a repository that a command has made there.
        rules = {OUTSIDE: [rule for rule in rules.get(OUTSIDE, ()) if rule[0] != "git"]}
    open_wishes, always = [], []
    for wish in wishes:
        covering = [*rules.get(wish, ()), *(_HARMLESS if wish != OUTSIDE else ())]
        rest = [words for words in commands or () if not any(_fits(x, words) for x in covering)]
        is_ruled = any(_fits(x, words) for x in rules.get(wish, ()) for words in commands or ())
        if is_ruled and not rest:
            continue
        starts = [] if where and wish == OUTSIDE else [_start(words, wish) for words in rest]
        whole = f"exactly `{command}`{where}"
        subjects = [f"`{each} …`" for each in starts] if starts and all(starts) else [whole]
        always += [f"{subject} may {wish}{circumstances}" for subject in subjects]
        open_wishes.append(wish)
    if not open_wishes:
        return None
    reason = f"the command asks to {' and '.join(open_wishes)}{circumstances}"
    if NETWORK in open_wishes:
        reason += ", which opens this machine's own ports to it too"
    if starts_of_rules := [" ".join(x) for wish in open_wishes for x in rules.get(wish, ())]:
        covered = ", ".join(f"`{each} …`" for each in dict.fromkeys(starts_of_rules))
        reason += f"; rules cover only {covered}, with no redirection or substitution"
    return Ask(reason, tuple(always))


def _fits(start: Sequence[str], words: Sequence[str]) -> bool:
    if list(words[: len(start)]) != list(start):
        return False
    # As in `git fetch --upload-pack=PROGRAM`, which braces could spell in other ways.
    suspect = rf"(?s){_OPTION_THAT_RUNS}|(--?[\w-]*)?\{{[^\s]*,[^\s]*\}}\S*"
    return words[0] != "git" or not any(re.fullmatch(suspect, x) for x in words[len(start) :])


def _start(words: Sequence[str], wish: str) -> str | None:
    """What "always" is to cover, if that can be more than this very command."""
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
    if wish == OUTSIDE and list(start) not in (["git", "add"], ["git", "commit"]):
        return None
    return " ".join(start) if _fits(start, words) else None
