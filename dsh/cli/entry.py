"""The `dsh` executable: find the command or the task, and turn any error into a message."""

import gc
import os
import re
import sys
from difflib import get_close_matches
from io import TextIOWrapper
from typing import Any

import click
from click.shell_completion import CompletionItem

from dsh import __version__
from dsh.cli import common
from dsh.cli.common import SYNONYMS, Command, Group, Lazy, Usage
from dsh.cli.menu import COMMANDS, offered
from dsh.cli.options import task_options
from dsh.core.errors import DshError, describe
from dsh.core.terminal import printable
from dsh.profiles.home import DEFAULT_PROFILE

# The options of `dsh run`, which the top level shows, completes and sorts without importing it.
_TASK = click.command("run", cls=Command)(task_options(lambda: None))

_NAME = r"\w[\w-]*"


class Root(Group):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        words, options = _sort_arguments(args)
        first = args[words[0]] if words and "--" not in args[: words[0]] else ""
        # After an unknown option, words cannot be told from values.
        is_known = options <= {name for x in _TASK.params for name in (*x.opts, *x.secondary_opts)}
        # The commands of a package of --with are not known until it is installed.
        may_be_tried = (
            re.fullmatch(_NAME, first) and "--with" in _sort_arguments(args[: words[0]])[1]
        )
        if first in self.commands:
            # Options before the command, or between its two words, are the command's.
            own = words[: 2 if isinstance(self.commands[first], Group) else 1]
            args = [*(args[at] for at in own), *(x for at, x in enumerate(args) if at not in own)]
        elif first in _offered(args, first) or (may_be_tried and (words[1:] or not is_known)):
            return self._hand_over(ctx, args, words[0])
        elif args and not ctx.resilient_parsing and not {"--help", "-h", "--version"} & options:
            if is_known:  # or `run` will report the option
                self._refuse_mistyped([args[position] for position in words])
            command = [first, *_parted(args, words[0])[1]] if may_be_tried else []
            args = ["run", *(f"--or-command={word}" for word in command), *args]
        return super().parse_args(ctx, args)

    def _hand_over(self, ctx: click.Context, args: list[str], at: int) -> list[str]:
        ours, theirs = _parted(args, at)
        self.add_command(Lazy(args[at], "boot.plugin_command:plugin_command", ""))
        return super().parse_args(ctx, [args[at], *ours, "--", args[at], *theirs])

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list[Any]:
        if incomplete.startswith("-"):
            return _TASK.shell_complete(click.Context(_TASK), incomplete)
        added = (name for name in _offered([]) if name.startswith(incomplete))
        return [*super().shell_complete(ctx, incomplete), *map(CompletionItem, added)]

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        version = [each for each in self.params if each.name == "version"]
        options = [each for each in _TASK.get_params(ctx) if isinstance(each, click.Option)]
        records = (each.get_help_record(ctx) for each in (*options, *version))
        with formatter.section("Options"):
            formatter.write_dl([record for record in records if record])
        self.format_commands(ctx, formatter)
        if added := _offered(sys.argv[1:]):
            with formatter.section("Commands of this profile's plugins"):
                formatter.write_dl(sorted((name, printable(text)) for name, text in added.items()))

    def _refuse_mistyped(self, arguments: list[str]) -> None:
        words = " ".join(arguments).lower().split()
        if meant := words and self._command_like(words, several=len(arguments) > 1):
            raise Usage(
                f"{' '.join(words[:2])!r} is not a command, but looks like one",
                f"did you mean `dsh {meant}`? To send it to the model as a task, use `dsh run`",
            )
        if len(arguments) > 1:
            raise Usage(f"there is no command {arguments[0]!r}", 'quote a task: dsh "fix the test"')

    def _command_like(self, words: list[str], several: bool) -> str | None:
        groups = {n: each.commands for n, each in self.commands.items() if isinstance(each, Group)}
        near = next(iter(get_close_matches(words[0], self.commands, 1, 0.75)), None)
        second = (
            get_close_matches(words[1], groups[near], 1, 0.75)
            if near in groups and words[1:]
            else []
        )
        if near and second:
            return f"{near} {second[0]}"
        if len(words) > 1 and not several:
            return None
        if words[0] in ("help", "version"):
            return f"--{words[0]}"
        word = SYNONYMS.get(words[0], words[0])
        inner = (f"{name} {word}" for name, commands in groups.items() if word in commands)
        return near or next(inner, None)


def _parted(args: list[str], at: int) -> tuple[list[str], list[str]]:
    """dsh's, and those of the package's command at `at`: all after it but --profile, --verbose."""
    ours, theirs, later = args[:at], [], iter(args[at + 1 :])
    for word in later:
        if word.partition("=")[0] in ("--profile", "--verbose"):
            ours += [word, next(later, "")] if word == "--profile" else [word]
        else:
            theirs += [word, *later] if word == "--" else [word]
    return ours, theirs


def _offered(args: list[str], word: str = "any") -> dict[str, str]:
    """The commands of the profile that `args` choose, with their help; none for a `word` that is
    plainly a task."""
    if not re.fullmatch(_NAME, word):
        return {}
    chosen = re.findall(r"\0--profile[=\0]([^\0]*)", "\0".join(["", *args]))
    name = chosen[-1] if chosen else os.environ.get("DSH_PROFILE") or DEFAULT_PROFILE
    try:
        return {command: offer.help for command, offer in offered(common.profile(name)).items()}
    except (Usage, DshError):  # whichever command runs says so
        return {}


def _sort_arguments(args: list[str]) -> tuple[list[int], set[str]]:
    """Where the plain words stand, and the names of the options."""
    known = (each for each in _TASK.params if isinstance(each, click.Option))
    valued = {name for option in known if not option.is_flag for name in option.opts}
    words, options, remaining = [], set(), iter(enumerate(args))
    for position, argument in remaining:
        if argument == "--":
            words += [later for later, _ in remaining]
        elif argument == "-" or not argument.startswith("-"):
            words.append(position)
        else:
            options.add(argument.partition("=")[0])
            if argument in valued:
                next(remaining, None)
    return words, options


@click.group(
    cls=Root,
    commands=COMMANDS,
    subcommand_metavar="TASK | COMMAND [ARGS]...",
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__, message="dsh %(version)s")
def root() -> None:
    """Run an agent on a task in this directory, or manage the plugins that it is made of.

    \b
      dsh "fix the failing test"
      dsh plugin add ./my-plugin
    """


def main() -> None:
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # results, whatever the locale
    gc.set_threshold(50_000)  # starting up makes many objects and next to no garbage
    status = _run()
    gc.freeze()  # nor need they be searched for cycles on the way out
    sys.exit(status)


def _run() -> int:
    status, hint = 1, None
    try:
        return root.main(prog_name="dsh", standalone_mode=False) or 0
    except (KeyboardInterrupt, click.Abort):
        return 130
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        return 2
    except click.ClickException as error:
        command = getattr(getattr(error, "ctx", None), "command_path", "dsh")
        status, message = error.exit_code, error.format_message()
        hint = getattr(error, "hint", None) or f"see `{command} --help`"
    except Exception as error:
        message = describe(error)
        if isinstance(error, DshError):
            hint = error.hint
        elif isinstance(error, OSError):
            message = f"{error.strerror or error}" + f": {error.filename}" * bool(error.filename)
            hint = "check the path, its permissions and the free disk space; then try again"
        else:
            message += _raised_by(error)
        from dsh.profiles.boot.verbose import show_traceback

        show_traceback(error)

    from dsh.core.secrets import without_passwords
    from dsh.core.terminal import report_error

    hint = hint or "run it again with --verbose to see where this happened"
    report_error(without_passwords(message), without_passwords(hint))
    return status


def _raised_by(error: Exception) -> str:
    """For an error that nothing expected, outside any plugin."""
    from dsh.profiles.boot.failure import origin_of
    from dsh.profiles.host_scan import scan_host

    origin = origin_of(error)
    # click's frames lie beneath every command, and are not to blame for it.
    if origin is None or "/click/" in origin.file:
        return " (raised by dsh itself)"
    return f" ({origin.describe(scan_host().packages.values())})"
