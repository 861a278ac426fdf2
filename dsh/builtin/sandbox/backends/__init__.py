"""Find the best backend that works on this machine."""

import sys
from functools import cached_property
from importlib import import_module
from pathlib import Path

from dsh import DshError
from dsh.builtin.sandbox.grant import ENCLOSED, Backend

_MODULES = {"bubblewrap": "bubblewrap", "landlock": "landlock", "sandbox-exec": "seatbelt"}
_BEST_FIRST = {"linux": ["bubblewrap", "landlock"], "darwin": ["sandbox-exec"]}


class Backends:
    def __init__(self, choice: str, workspace: Path) -> None:
        self._choice, self._workspace = choice, workspace
        self._failure: DshError | None = None
        self._has_probed = False

    @cached_property
    def _installed(self) -> list[Backend]:
        found = []
        for name in _BEST_FIRST.get(sys.platform, []):
            if self._choice in ("auto", name):
                try:
                    found.append(
                        import_module(f"{__package__}.{_MODULES[name]}").find(self._workspace)
                    )
                except DshError as error:
                    self._failure = error
        return list(filter(None, found))

    @cached_property
    def backend(self) -> Backend | None:
        """The best backend that works. It is probed on first use, since that starts a process."""
        self._has_probed = True
        for each in self._installed:
            try:
                each.probe()
            except DshError as error:
                self._failure = error
            else:
                return each
        return None

    @property
    def likely(self) -> Backend | None:
        """The backend to try. If there is a fallback, the first command serves as the probe."""
        if self._has_probed or len(self._installed) < 2:
            return self.backend
        return self._installed[0]

    def trouble(self) -> DshError | None:
        """Return why a better backend than the current one fails, with the fix as its hint."""
        backend = self.backend
        if self._failure is None:
            return None
        outcome, hint = "every command needs approval", self._failure.hint
        if backend:
            outcome = f"commands run under {backend.name}, where servers and some builds fail"
            hint = f"{hint}. Or settle for that: dsh config set sandbox backend={backend.name}"
        return DshError(f"{self._failure.message}, so {outcome}", hint)

    @property
    def absence(self) -> str:
        """Why there is no backend, and how to get one."""
        cause = f": {self._failure.message}" if not self.backend and self._failure else ""
        if self._choice == "auto":
            return f"no sandbox works on this machine{cause}"
        broken = "" if self._choice == "none" else ", which does not work on this machine"
        return f"the row 'sandbox' sets `backend: {self._choice}`{broken}{cause}"

    def describe(self) -> tuple[str | None, list[str]]:
        """Return the name of the backend in use, and what it guarantees."""
        if self.backend is None:
            return None, [f"Every command needs approval, since {self.absence}."]
        backend = self.backend
        limits = [backend.advice] if backend.advice else []
        return backend.name, [*backend.guarantees, *limits, *ENCLOSED, *backend.enclosed]
