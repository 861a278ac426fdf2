"""Ask before a change that loosens what protects the user."""

import sys
from collections.abc import Sequence

from dsh.core.errors import DshError
from dsh.core.terminal import show
from dsh.profiles.home import Profile


def require_consent(profile: Profile, reasons: Sequence[str], yes: bool) -> None:
    if not reasons:
        return
    listed = "".join(f"\n  it {reason}" for reason in reasons)
    if yes:
        show(f"dsh: as --yes allows:{listed}")
        return
    refused = f"refused, and the profile {profile.name!r} is unchanged"
    if not all(stream and stream.isatty() for stream in (sys.stdin, sys.stderr)):
        raise DshError(
            f"{refused}: this needs your consent, and there is no terminal to ask on:{listed}",
            "if that is what you want, run the command again with --yes",
        )
    show(f"This needs your consent:{listed}\nGo on? [y/N] ", end="")
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise DshError(f"{refused}: you did not consent", "answer y, or pass --yes")
