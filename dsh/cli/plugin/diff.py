"""`dsh plugin diff`."""

from collections.abc import Iterator, Sequence
from fnmatch import fnmatch
from typing import Any

import click

from dsh.cli import common
from dsh.cli.common import Command, complete_plugins
from dsh.cli.options import index_options, json_option, project_option
from dsh.core.errors import DshError
from dsh.core.terminal import show, warn
from dsh.plugin_manager.commands.projects import profile_for
from dsh.plugin_manager.commands.reports.diff import Diff, FileChange, diff_in_project
from dsh.plugin_manager.commands.reports.diff import diff as compare
from dsh.plugin_manager.resolve.uv import with_options
from dsh.plugin_manager.store.transaction import transaction
from dsh.profiles.host import open_host

# What is shown unless `--full` or a path asks for more.
_MOST_FILES, _LINES_PER_FILE, _MOST_LINES, _MOST_COLUMNS = 100, 120, 600, 2000

_SIGNS = {"added": "+", "removed": "-", "changed": "~"}


@click.command(cls=Command)
@click.argument("name", shell_complete=complete_plugins)
@click.argument("paths", nargs=-1)
@click.option("--full", is_flag=True, help="Show every changed line, however many there are.")
@json_option
@index_options
@project_option
def diff(name: str, paths: tuple[str, ...], full: bool, as_json: bool, **uv_options: Any) -> None:
    """Show what `update` would change in a plugin, and run none of it.

    PATHS are files, folders or patterns within the plugin. Only those are shown, and in full.
    """
    project = common.project()
    # A project's plugins can be reviewed before its first sync.
    profile = profile_for(project, common.home()) if project else common.profile()
    with transaction(profile, open_host(profile), create=bool(project)) as store:
        store.uv = with_options(store.uv, **uv_options)
        found, warnings = diff_in_project(store, project, name) if project else compare(store, name)
    for each in warnings:
        warn(each.message, each.hint)
    if paths:
        found = Diff(found.name, files=_chosen(found.files, paths))
    if as_json:
        common.out_json(found._asdict() | {"files": [each._asdict() for each in found.files]})
    elif any(found[1:]):
        command = profile.command(f"plugin diff {found.name}")
        common.out("\n".join(_lines(found, full or bool(paths), command)).lstrip("\n"))
    else:
        show("Nothing to change")


def _chosen(files: Sequence[FileChange], paths: Sequence[str]) -> list[FileChange]:
    def fits(file: FileChange, path: str) -> bool:
        path = path.removeprefix("./").rstrip("/")
        return f"{file.path}/".startswith(f"{path}/") or fnmatch(file.path, path)

    for path in paths:
        if not any(fits(file, path) for file in files):
            hint = "after the plugin's name come paths within it; leave them out to see the list"
            raise DshError(f"the update changes no file {path!r}", hint)
    return [file for file in files if any(fits(file, path) for path in paths)]


def _lines(found: Diff, is_full: bool, command: str) -> Iterator[str]:
    """Yield the overview, and then the changed lines. No line of a plugin's starts a line here."""
    listed = [*map(_statistics, found.files if is_full else found.files[:_MOST_FILES])]
    if rest := len(found.files) - len(listed):
        listed.append(f"and {rest:,} more")
    for title, lines in (
        (f"An update of {found.name}", found.summary),
        ("Parts", found.parts),
        ("Hooks, servers and settings", found.values),
        ("Among the things that it would ask you about", [f"it {x}" for x in found.consent]),
        ("Files", listed),
    ):
        if lines:
            yield from ("", f"{title}:", *(f"  {each}" for each in lines))
    room, cut = _MOST_LINES, 0
    for file in found.files:
        patch = file.patch
        if not is_full:
            most = 0 if file.change == "removed" else min(room, _LINES_PER_FILE)
            patch = [_shortened(line) for line in patch[:most]]
            room, cut = room - len(patch), cut + (patch != file.patch and file.change != "removed")
        if patch:
            yield from ("", f"=== {file.path}", *patch)
            if rest := len(file.patch) - len(patch):
                yield f"({rest:,} more lines)"
    if cut:
        counted = "1 file is" if cut == 1 else f"{cut:,} files are"
        yield from ("", f"{counted} not shown whole: see `{command} PATH`, or add --full")


def _statistics(file: FileChange) -> str:
    added, removed = (sum(line.startswith(sign) for line in file.patch) for sign in "+-")
    counts = " ".join(f"{sign}{count}" for sign, count in (("+", added), ("-", removed)) if count)
    return f"{_SIGNS[file.change]} {file.path}" + (f" ({counts})" if counts else "")


def _shortened(line: str) -> str:
    rest = len(line) - _MOST_COLUMNS
    return f"{line[:_MOST_COLUMNS]} ({rest:,} more characters)" if rest > 0 else line
