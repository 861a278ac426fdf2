"""`dsh plugin search`. It opens no profile, and imports nothing that installs."""

import click

from dsh.cli import common
from dsh.cli.common import Command
from dsh.cli.options import json_option
from dsh.core.terminal import printable, show, warn
from dsh.plugin_manager.fetch.catalogs import stored
from dsh.plugin_manager.fetch.catalogs.search import Match
from dsh.plugin_manager.fetch.catalogs.search import search as find


@click.command(cls=Command)
@click.argument("words", metavar="[WORD]...", nargs=-1)
@json_option
def search(words: tuple[str, ...], as_json: bool) -> None:
    """Find plugins in the catalogs and among dsh's own, offline."""
    catalogs, errors = stored.read_all(common.home())
    for error in errors:
        warn(error.message, error.hint)
    matches = find(words, common.home(), catalogs)
    if as_json:
        common.out_json([each._asdict() for each in matches])
    elif matches:
        blocks = (
            [f"{x.name} ({x.kind})", x.description, *_left_out(x), x.command] for x in matches
        )
        common.out(printable("\n".join("\n  ".join(filter(None, each)) for each in blocks)))
    if not (matches and catalogs):
        found = "Only dsh's own packages were searched" if matches else "Nothing matches"
        show(f"{found}; {stored.suggestion([each.name for each in catalogs])}")


def _left_out(match: Match) -> list[str]:
    lines = [f"would leave out {each['what']}: {each['why']}" for each in match.left_out]
    return lines if len(lines) <= 4 else [*lines[:3], f"and {len(lines) - 3} more: see --json"]
