"""The options that several commands share."""

import click

from dsh.cli.common import Usage, option_group, remember


def parse_model(ctx: click.Context, param: object, text: str | None) -> tuple[str, str] | None:
    if text is None or ctx.resilient_parsing:
        return None
    provider, _, model = text.strip().partition("/")
    if not provider or not model:
        hint = "write PROVIDER/MODEL, such as deepseek-official/deepseek-flash"
        raise Usage(f"{text!r} does not name a provider and a model", hint)
    return provider, model


def check_session_choice(latest: bool, resume: str | None) -> None:
    if latest and resume is not None:
        raise Usage("--continue and --resume both choose a session", "give one of them")


project_option = click.option(
    "--project",
    is_flag=True,
    expose_value=False,
    callback=remember,
    help="Use this repository's dsh.toml in place of your profile.",
)

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")

patch_option = click.option(
    "--patch", "patches", type=click.Path(), multiple=True, help="Apply a patch file on top."
)

yes_option = click.option(
    "--yes", "-y", is_flag=True, help="Consent, if the change loosens what protects you."
)

dry_run_option = click.option("--dry-run", is_flag=True, help="Try it and say what would change.")

edit_options = option_group(
    click.option(
        "--set",
        "values_to_set",
        metavar="ROW.KEY=VALUE",
        multiple=True,
        help="Set a value, as `dsh config set` does.",
    ),
    click.option(
        "--unset",
        "keys_to_unset",
        metavar="ROW.KEY",
        multiple=True,
        help="Take back a value that was set.",
    ),
)

# A command takes these as `**uv_options`, and passes them on unread.
index_options = option_group(
    click.option("--index", metavar="URL", multiple=True, help="An index to search first."),
    click.option(
        "--default-index", metavar="URL", help="The index to use in place of the usual one."
    ),
    click.option(
        "--find-links", "-f", metavar="PLACE", multiple=True, help="A directory or page of wheels."
    ),
    click.option("--offline", is_flag=True, help="Use no network."),
    click.option(
        "--exclude-newer",
        metavar="WHEN",
        help="Take nothing uploaded after a date, or within an age such as '7 days'. "
        "'false' lifts it.",
    ),
    click.option(
        "--prerelease",
        type=click.Choice(["allow", "disallow", "if-necessary", "explicit"]),
        help="Whether pre-releases may be chosen.",
    ),
    click.option("--no-build", is_flag=True, help="Install wheels only; build nothing."),
)

isolation_options = option_group(
    click.option(
        "--isolated/--no-isolated",
        default=None,
        help="Give the package an environment of its own and a sandbox, or take it out of them.",
    ),
    click.option(
        "--allow",
        metavar="WHAT",
        multiple=True,
        help="Grant a plugin network[=HOST], write[=PATH], read=PATH, key=NAME, build or all.",
    ),
)

# These are the fields of `boot.plan.BootOptions`.
boot_options = option_group(
    patch_option,
    isolation_options,
    click.option("--yes", is_flag=True, help="Consent to what --with loosens."),
    click.option(
        "--with", "specs", metavar="SPEC", multiple=True, help="Add a package for this run only."
    ),
    click.option(
        "--model", metavar="PROVIDER/MODEL", callback=parse_model, help="The model for this run."
    ),
    click.option(
        "--permission",
        type=click.Choice(["read-only", "workspace-write", "full-access"]),
        help="What tools may do without asking.",
    ),
    click.option("--safe", is_flag=True, help="Boot only what ships with dsh, read-only."),
)

session_options = option_group(
    click.option(
        "--continue", "latest", is_flag=True, help="Go on with this directory's latest session."
    ),
    click.option("--resume", metavar="ID", help="Go on with this session."),
)

task_options = option_group(
    boot_options,
    session_options,
    click.option("--json", "as_json", is_flag=True, help="Print the session's events, one a line."),
    click.option("--dump-config", is_flag=True, help="Print the rows that would boot, and stop."),
    click.option(
        "--dump-default-config", is_flag=True, help="Print the bundles' rows alone, and stop."
    ),
)
