"""Packages add commands to `dsh`."""

from dsh.cli.entry import root
from dsh.profiles.packages import OWN_COMMANDS
from tests.support.packages import wheel
from tests.support.profiles import refused, tools

COMMANDS = """
import click, dsh
print("imported")

@click.command()
@click.option("--json", "as_json", is_flag=True)
@click.argument("words", nargs=-1)
def plain(as_json, words):
    "Echo."
    click.echo(f"{as_json} {words}")
    raise SystemExit(3)

@click.command()
@dsh.with_profile
async def booted(ctx):
    click.echo((await ctx.tools.call("a", {})).value["version"] + " " + str(ctx.data))

@click.command()
def raises():
    1 / 0
"""


def package(dsh, name="a", commands=("plain", "booted", "raises"), code=COMMANDS, **options):
    points = [f"{each} = {name}.cli:{each}" for each in commands]
    return wheel(dsh.root, name, commands=points, files={f"{name}/cli.py": code}, **options)


def test_a_command_is_listed_without_import_and_runs_in_its_profile(dsh):
    dsh("--profile", "p", "plugin", "add", package(dsh, metadata=["Summary: Does a thing"]))
    listed = dsh("--profile", "p", "--help")
    assert (
        "plain   Does a thing" in listed.stdout and "imported" not in listed.stdout + listed.stderr
    )
    assert "plain" not in dsh("--help").stdout
    run = dsh("plain", "--json", "x", "--profile", "p", "--", "--profile", code=3)
    assert (run.stdout, run.stderr) == ("True ('x', '--profile')\n", "imported\n")
    dsh.env["DSH_PROFILE"] = "p"
    assert "Usage: dsh plain" in dsh("plain", "--help").stdout
    assert dsh("booted").stdout == f"1.0 {dsh.home.resolve()}/profiles/p/plugin-data/a\n"
    dsh("plugin", "disable", "a")
    assert "plain" not in dsh("--help").stdout
    tried = ("--with", package(dsh))
    assert dsh(*tried, "plain", "--json", "--verbose", code=3).stdout == "True ()\n"
    assert dsh(*tried, "plain", "x", code=3).stdout == "False ('x',)\n"


def test_a_broken_command_breaks_no_other_and_a_broken_row_only_those_that_boot(dsh):
    broken = package(dsh, "b", ["broken"], code="import not_there")
    assert "`dsh broken` cannot be loaded" in dsh("plugin", "check", broken, code=1).stdout
    dsh("plugin", "add", package(dsh), broken)
    assert "`dsh broken` failed: ModuleNotFoundError" in dsh("broken", code=1).stderr
    assert "raised by the package a" in dsh("raises", code=1).stderr
    assert "1 / 0" in dsh("raises", "--verbose", code=1).stderr
    assert "b" in tools(dsh) and "broken" in dsh("--help").stdout
    dsh.write(dsh.home / "patch.yml", "- {id: bad, name: absent}")
    dsh("plain", code=3)
    assert "the row 'bad'" in dsh("booted", code=1).stderr


def test_a_name_that_is_taken_is_refused(dsh):
    dsh("plugin", "add", package(dsh))
    for name in ("plain", "plugin", "doctor"):
        message = refused(dsh, "plugin", "add", package(dsh, "b", [name]))
        assert f"the command {name!r} is claimed by both" in message


def test_every_command_of_dshs_own_is_reserved():
    assert {*root.commands} == {*OWN_COMMANDS}
