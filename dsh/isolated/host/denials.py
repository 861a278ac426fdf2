"""Tell the user what an isolated plugin was denied, and the command that allows it."""

import os
from contextlib import suppress

from dsh.core.context import Context
from dsh.core.errors import DshError
from dsh.core.grants import allows, checked, meaning
from dsh.core.keys import KeyStore
from dsh.core.terminal import warn
from dsh.isolated.setting import Isolation

_MAX_DENIALS = 5


class Denials:
    def __init__(self, ctx: Context, isolation: Isolation) -> None:
        self._ctx, self._isolation = ctx, isolation
        self._recent: dict[str, None] = {}
        self._told: set[str] = set()

    def note(self, text: str) -> None:
        """Note a denial that the child reports, but only if a grant would make a difference."""
        kind, _, value = text.partition("=")
        if kind == "read" and not (os.path.isabs(value) and os.access(value, os.R_OK)):
            return
        if kind == "read" and os.path.realpath(value).startswith((f"{self._ctx.home}/", "/dev/")):
            return
        with suppress(DshError):
            grant = checked(text, self._ctx.workspace)
            if len(self._recent) < _MAX_DENIALS and not allows(self._isolation.grants, grant):
                self._recent[grant] = None

    def take(self, failed: bool) -> DshError | None:
        """Return an error for the denials since the last call, or None if there were none."""
        grants = [each for each in self._recent if failed or self._matters(each)]
        self._recent.clear()
        if not grants:
            return None
        isolation, wishes = self._isolation, " or ".join(map(meaning, grants))
        message = f"{isolation.package} is isolated, and may not {wishes}"
        return DshError(message, f"to allow that: {isolation.to_allow(*grants)}")

    def tell(self, denial: DshError) -> None:
        """Warn the user once. The plugin may swallow its error, or the model may not mention it."""
        if denial.message not in self._told and len(self._told) < 4 * _MAX_DENIALS:
            self._told.add(denial.message)
            warn(denial.message, denial.hint)

    def _matters(self, grant: str) -> bool:
        """Whether a denial is worth a warning. Denying a key that is not set changes nothing."""
        kind, _, name = grant.partition("=")
        return (
            kind != "key" or name in os.environ or name in dict(KeyStore(self._ctx.home).secrets())
        )
