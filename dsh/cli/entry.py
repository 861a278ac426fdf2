"""The `dsh` executable: find the command or the task, and turn any error into a message."""

import gc
import re
import sys
from collections.abc import Iterable
from difflib import get_close_matches
from io import TextIOWrapper
from itertools import pairwise
from typing import Any

import click
from click.shell_completion import CompletionItem

from dsh import __version__
from dsh.cli import common
from dsh.cli.common import SYNONYMS, Command, Group, Lazy, Usage
from dsh.cli.menu import COMMANDS, FIRST_PARTY_COMMANDS, OTHER_AGENTS_COMMANDS, plugin_commands
from dsh.cli.options import task_options
from dsh.core.errors import DshError, describe
from dsh.core.terminal import has_terminal, printable
from dsh.profiles.home import implied_profile

# A stand-in for `dsh run`, so that its options can be listed and recognised without importing it.
_RUN = click.command("run", cls=Command)(task_options(lambda: None))

_COMMAND_NAME = r"\w[\w-]*"


class Root(Group):
    """`dsh` itself. Its first word is one of dsh's commands, a plugin's command, or a task."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        words, options = _words_and_options(args)
        first = args[words[0]] if words and "--" not in args[: words[0]] else ""
        may_be_command = re.fullmatch(_COMMAND_NAME, first) is not None
        # After an unknown option, a word cannot be told from that option's value.
        all_known = options <= {name for x in _RUN.params for name in (*x.opts, *x.secondary_opts)}
        # A package of --with may bring the command, but that is unknown until it is installed.
        may_come_with = may_be_command and "--with" in _words_and_options(args[: words[0]])[1]
        is_surely_no_task = may_come_with and (len(words) > 1 or not all_known)

        if first in self.commands:
            # Move the command's words to the front, so that options may stand anywhere.
            own = words[: 2 if isinstance(self.commands[first], Group) else 1]
            args = [*(args[at] for at in own), *(x for at, x in enumerate(args) if at not in own)]
        elif (may_be_command and first in _plugin_help(args)) or is_surely_no_task:
            self.add_command(Lazy(first, "boot.plugin_command:plugin_command", ""))
            for_dsh, for_plugin = _split_at_command(args, words[0])
            args = [first, *for_dsh, "--", first, *for_plugin]
        elif first in FIRST_PARTY_COMMANDS and not (may_come_with or ctx.resilient_parsing):
            package, profile = FIRST_PARTY_COMMANDS[first], common.profile(_profile_name(args))
            raise Usage(
                f"`dsh {first}` comes with {package}, which this profile does not use",
                profile.command(f"plugin add {package}"),
            )
        elif not (args or ctx.resilient_parsing) and has_terminal(sys.stdout):
            args = ["chat", "--set-up"]
        elif args and not ctx.resilient_parsing:
            arguments = [args[position] for position in words]
            # To a session that goes on, "continue" or "status" is a fair thing to say.
            if not (may_come_with or {"--continue", "--resume"} & options):
                _refuse_other_agents_command(arguments)
            if {"--help", "-h", "--version"} & options:
                return super().parse_args(ctx, args)
            if all_known:  # otherwise `run` reports the unknown option
                self._refuse_mistyped(arguments)
            command = [first, *_split_at_command(args, words[0])[1]] if may_come_with else []
            args = ["run", "--or-chat", *(f"--or-command={word}" for word in command), *args]
        return super().parse_args(ctx, args)

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list[Any]:
        if incomplete.startswith("-"):
            return _RUN.shell_complete(click.Context(_RUN), incomplete)
        added = (name for name in _plugin_help([]) if name.startswith(incomplete))
        return [*super().shell_complete(ctx, incomplete), *map(CompletionItem, added)]

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        version = [each for each in self.params if each.name == "version"]
        options = [each for each in _RUN.get_params(ctx) if isinstance(each, click.Option)]
        records = (each.get_help_record(ctx) for each in (*options, *version))
        with formatter.section("Options"):
            formatter.write_dl([record for record in records if record])
        self.format_commands(ctx, formatter)
        if added := _plugin_help(sys.argv[1:]):
            with formatter.section("Commands of this profile's plugins"):
                formatter.write_dl(sorted((name, printable(text)) for name, text in added.items()))

    def _refuse_mistyped(self, arguments: list[str]) -> None:
        """Raise for a mistyped command or an unquoted task, so that no model is paid for it."""
        words = " ".join(arguments).lower().split()
        if meant := words and self._command_like(words, is_quoted=len(arguments) == 1):
            raise Usage(
                f"{' '.join(words[:2])!r} is not a command, but looks like one",
                f"did you mean `dsh {meant}`? To send it to the model as a task, use `dsh run`",
            )
        if len(arguments) > 1:
            raise Usage(f"there is no command {arguments[0]!r}", 'quote a task: dsh "fix the test"')

    def _command_like(self, words: list[str], is_quoted: bool) -> str | None:
        """Return the command that `words` resemble, if any."""
        groups = {n: each.commands for n, each in self.commands.items() if isinstance(each, Group)}
        near = _closest(words[0], self.commands)
        if near in groups and words[1:] and (second := _closest(words[1], groups[near])):
            return f"{near} {second}"
        if is_quoted and len(words) > 1:  # a sentence, such as "profile the slow test"
            return None
        if words[0] in ("help", "version"):
            return f"--{words[0]}"
        word = SYNONYMS.get(words[0], words[0])
        in_group = (f"{name} {word}" for name, commands in groups.items() if word in commands)
        return near or next(in_group, None)


def _refuse_other_agents_command(arguments: list[str]) -> None:
    """Raise for `dsh login` and the like. Later words are not repeated, since one may be a key."""
    words = [each.lower().strip() for each in arguments]
    for typed in (" ".join(words[:2]), *words[:1]):
        if ours := OTHER_AGENTS_COMMANDS.get(typed):
            raise Usage(
                f"there is no command {typed!r}",
                f"in dsh that is `dsh {ours}`. To send it to the model as a task, use `dsh run`",
            )


def _closest(word: str, names: Iterable[str]) -> str | None:
    return next(iter(get_close_matches(word, names, n=1, cutoff=0.75)), None)


def _words_and_options(args: list[str]) -> tuple[list[int], set[str]]:
    """Return the positions of the positional arguments, and the names of the options."""
    known = (each for each in _RUN.params if isinstance(each, click.Option))
    takes_value = {name for option in known if not option.is_flag for name in option.opts}
    words, options, remaining = [], set(), iter(enumerate(args))
    for position, argument in remaining:
        if argument == "--":
            words += [later for later, _ in remaining]
        elif argument == "-" or not argument.startswith("-"):
            words.append(position)
        else:
            options.add(argument.partition("=")[0])
            if argument in takes_value:
                next(remaining, None)
    return words, options


def _split_at_command(args: list[str], position: int) -> tuple[list[str], list[str]]:
    """Return the arguments for dsh, and those for the plugin's command at `position`.

    The command gets everything after its name, except --profile and --verbose.
    """
    for_dsh, for_plugin, later = args[:position], [], iter(args[position + 1 :])
    for word in later:
        if word == "--":
            for_plugin += [word, *later]
        elif word == "--profile":
            for_dsh += [word, next(later, "")]
        elif word.partition("=")[0] in ("--profile", "--verbose"):
            for_dsh.append(word)
        else:
            for_plugin.append(word)
    return for_dsh, for_plugin


def _profile_name(args: list[str]) -> str:
    name = implied_profile()
    for before, word in pairwise(["", *args]):  # click has not parsed them yet
        if before == "--profile":
            name = word
        elif word.startswith("--profile="):
            name = word.removeprefix("--profile=")
    return name


def _plugin_help(args: list[str]) -> dict[str, str]:
    """Return the help line of each plugin's command, in the profile that `args` choose."""
    from dsh.cli.boot.project import in_project
    from dsh.plugin_manager.store.live import open_profile

    try:
        profile = common.profile(_profile_name(args))
        commands = plugin_commands(in_project(open_profile(profile))) if profile.exists() else {}
    except (Usage, DshError, OSError):  # the command that runs next reports it
        return {}
    return {word: command.help for word, command in commands.items()}


@click.group(
    cls=Root,
    commands=COMMANDS,
    subcommand_metavar="[TASK | COMMAND [ARGS]...]",
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__, message="dsh %(version)s")
def root() -> None:
    """Run an agent on a task in this directory, or manage the plugins that it is made of.

    \b
      dsh setup
      dsh                            (in a terminal, the chat)
      dsh "fix the failing test"
      dsh plugin add ./my-plugin
    """


def main() -> None:
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # results are UTF-8, whatever the locale
    gc.set_threshold(50_000)  # start-up makes many objects and almost no garbage
    status = _run()
    gc.freeze()  # skip the search for cycles at exit
    sys.exit(status)


def _run() -> int:
    """Run the command, print any error with a hint, and return the exit status."""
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
            message = str(error.strerror or error)
            if error.filename:
                message += f": {error.filename}"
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
    """Say whose code raised an unexpected error, in words to append to its message."""
    from dsh.profiles.boot.failure import origin_of
    from dsh.profiles.host_scan import scan_host

    origin = origin_of(error)
    # click is in every command's traceback, so its frames say nothing about the cause.
    if origin is None or "/click/" in origin.file:
        return " (raised by dsh itself)"
    return f" ({origin.describe(scan_host().packages.values())})"
