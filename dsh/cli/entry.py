"""The `dsh` executable: turn whatever happens into a message and an exit status."""

import gc
import sys
from io import TextIOWrapper

import click

from dsh.cli.root import root
from dsh.core.errors import DshError, describe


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
