"""The three permission modes, their prompts, and the mode of a resumed session."""

import re
from typing import Literal, get_args

from dsh import Session

Mode = Literal["read-only", "workspace-write", "full-access"]
STRICTEST_FIRST: tuple[Mode, ...] = get_args(Mode)
DEFAULT: Mode = "workspace-write"
_EVENT = "permissions/mode"

_HIDDEN = "Of the files outside the workspace, only the system's and toolchains can be read."
PROMPTS = {
    "read-only": "Permissions: read-only. Commands have no network and can write only in "
    f"$TMPDIR. {_HIDDEN} Any other change needs the user's approval.",
    "workspace-write": "Permissions: you can write in the workspace and $TMPDIR. Commands have no "
    f"network, and .git is read-only to them. {_HIDDEN} Anything more needs the user's approval.",
    "full-access": "Permissions: full access. Nothing confines your commands, so take care.",
}


def record_mode(session: Session, mode: Mode) -> None:
    """Log a change of mode. A session that has only had the default mode logs nothing."""
    if mode != (last_mode(session) or DEFAULT):
        session.append(_EVENT, {"mode": mode})


def last_mode(session: Session) -> Mode | None:
    """Return the mode of the session's last turn, if it has had a turn."""
    if logged := session.latest(_EVENT):
        mode: Mode = logged["mode"]
        return mode if mode in STRICTEST_FIRST else "read-only"
    if (header := session.latest("request/header")) is None:
        return None
    # A log of dsh 0.1.0 has its mode only in the words of its prompt.
    if re.search(r"^Permissions: read-only\.(?!.*The cause: )", header["system"], re.MULTILINE):
        return "read-only"
    return "full-access" if "Permissions: full access." in header["system"] else DEFAULT
