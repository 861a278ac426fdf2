"""What each mode lets a call read and write without asking."""

from functools import cached_property
from pathlib import Path

from dsh import Context
from dsh.builtin.permissions.git import GitPaths
from dsh.builtin.sandbox.contract import Grant
from dsh.builtin.sandbox.paths import holds_home, route, within

_LOADED = "is code or configuration that dsh loads"


class Policy:
    def __init__(self, ctx: Context, mode: str) -> None:
        self._ctx, self.mode = ctx, mode
        self._workspace = ctx.workspace.resolve()
        self._git = GitPaths(self._workspace)

    @cached_property
    def temp(self) -> Path:
        """The private temporary directory, which lasts as long as this process."""
        import shutil
        import tempfile

        path = Path(tempfile.mkdtemp(prefix="dsh-")).resolve()
        self._ctx.on("dispose", lambda: shutil.rmtree(path, ignore_errors=True))
        return path

    def unreadable(self) -> dict[Path, str]:
        """What dsh's own process must not read for a model, and why."""
        if self.mode == "full-access":
            return {}
        return {
            self._ctx.credentials.directory.resolve(): "it holds stored keys",
            Path("/proc"): "/proc shows the secrets in the environment of processes",
        }

    def against_reading(self, path: Path) -> str | None:
        return next((why for root, why in self.unreadable().items() if within(path, root)), None)

    def against_writing(self, path: Path) -> str | None:
        if self.mode == "read-only":
            return "the permission mode is read-only"
        if "temp" in vars(self) and within(path, self.temp):
            return None
        if not within(path, self._workspace):
            return f"it is outside the workspace, {self._workspace}"
        if ".git" in map(str.casefold, path.relative_to(self._workspace).parts):
            return "git takes hooks and configuration from there"
        protected = self._protected()
        # A file in the place of a missing directory on the way is a change to it as well.
        touched = (root for root in protected if within(path, root) or within(root, path))
        return self._against_workspace(protected) or next(map(protected.get, touched), None)

    def grant(self) -> tuple[Grant, str | None]:
        """What a command may touch now, and the reason if that leaves out the workspace."""
        keys = self._ctx.credentials.directory
        keys.mkdir(mode=0o700, parents=True, exist_ok=True)  # only what exists can be hidden
        protected = self._protected()
        if why := self._against_workspace(protected):
            return Grant(self.temp, None, (), keys.resolve()), why
        outermost = [path for path in protected if protected.keys().isdisjoint(path.parents)]
        return Grant(self.temp, self._workspace, outermost, keys.resolve()), None

    def why_read_only(self) -> str | None:
        """What keeps the whole workspace from being written, as far as dsh's own paths tell."""
        paths = (each.resolve() for each in (self._ctx.home, *self._ctx.trusted_paths))
        return self._against_workspace({x: f"{x} {_LOADED}" for x in paths})

    def _against_workspace(self, protected: dict[Path, str]) -> str | None:
        if self.mode == "read-only":
            return "the permission mode is read-only"
        if holds_home(self._workspace):
            return (
                "the workspace holds the whole home directory, whose start-up files run "
                "unconfined (start dsh in a project's directory)"
            )
        return next((why for x, why in protected.items() if within(self._workspace, x)), None)

    def _protected(self) -> dict[Path, str]:
        """What later runs unconfined, as far as it meets the workspace, and why it is kept."""
        if self._against_workspace({}):
            return {}
        home = self._ctx.home
        kinds = {
            "is part of DSH_HOME": [home, home / "patch.yml", self._ctx.credentials.directory],
            _LOADED: self._ctx.trusted_paths,
            "is hard-linked to files outside the workspace": _linked_packages(self._workspace),
            "holds hooks or configuration for git": dict.fromkeys(self._git),
        }
        return {
            step: f"{step} {kind}"
            for kind, paths in kinds.items()
            for path in paths
            for step in route(path)
            if within(step, self._workspace) or within(self._workspace, step)
        }


def _linked_packages(workspace: Path) -> list[Path]:
    """uv hard-links environments to its cache, and so to each other, dsh's own included."""
    return [
        site
        for marker in workspace.glob("*/pyvenv.cfg")
        for site in marker.parent.glob("lib/python*/site-packages")
        if any(file.lstat().st_nlink > 1 for file in site.glob("*.dist-info/METADATA"))
    ]
