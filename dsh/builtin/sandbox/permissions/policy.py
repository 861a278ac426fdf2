"""What each mode lets a call read and write without asking."""

import os
from collections.abc import Callable, Collection, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from dsh import Context
from dsh.builtin.sandbox.grant import Grant
from dsh.builtin.sandbox.permissions.modes import Mode
from dsh.builtin.sandbox.permissions.project_rules import ProjectRules
from dsh.builtin.sandbox.protected import projects
from dsh.builtin.sandbox.protected.config_tokens import configs_with_tokens
from dsh.builtin.sandbox.protected.git_paths import GitPaths
from dsh.builtin.sandbox.protected.hard_links import HardLinks
from dsh.builtin.sandbox.protected.stores import Stores
from dsh.builtin.sandbox.protected.view import CommandView, homes, shown
from dsh.builtin.sandbox.protected.walk import EXAMPLES, Listing, Walker, WalkResult
from dsh.builtin.shared.paths import Resolver, holds_home, outside, within

_LOADED = "is code or configuration that dsh loads"
_LINKED = "holds files that are hard-linked to others outside the workspace"
_HELD = "is too large for undo to copy"
_PROC = Path("/proc")


class SharedState(NamedTuple):
    """What all sessions' policies share, since it is costly to compute."""

    walker: Walker
    git: GitPaths
    stores: Stores
    links: HardLinks
    project: ProjectRules
    view: CommandView
    held: list[Path]
    """The paths that undo has no copy of. A command must ask for them by name."""


class Policy:
    """The rules of one session."""

    def __init__(
        self,
        ctx: Context,
        mode: Mode,
        temp: Path,
        shared: SharedState,
        is_restricted: Callable[[], bool],
    ) -> None:
        self._ctx, self._is_restricted = ctx, is_restricted
        self._walker, self._git, self._stores, self._links = shared[:4]
        self._project, self._view, self._held = shared[4:]
        self._workspace = ctx.workspace.resolve()
        self._holds_home = holds_home(self._workspace)
        self._granted: dict[Path, Walker] = {}
        self.chosen, self.temp = mode, temp

    @property
    def mode(self) -> Mode:
        return "read-only" if self._is_restricted() else self.chosen

    def unreadable(self) -> list[Path]:
        """Return the paths that a search must skip."""
        stores = [] if self.mode == "full-access" else [*self._stores.hidden(), _PROC]
        return [*stores, *self._project.paths(hidden=True)]

    def why_unreadable(self, path: Path) -> str | None:
        if within(path, _PROC):
            return "/proc shows the secrets in the environment of processes"
        if store := self._stores.hides(path):
            return f"{store} is hidden, as it may hold secrets (`allowRead` opens a path)"
        # The project's rules are checked apart, since some of them only ask.
        if within(path, self._workspace) or self.grant_to_read().readable()(path):
            return None
        return "it is outside the workspace and the toolchains (`allowRead` opens a path)"

    def why_unwritable(self, path: Path) -> str | None:
        if within(path, self.temp):
            return None
        if self.mode == "read-only":
            return "the permission mode is read-only"
        if not within(path, self._workspace):
            return f"it is outside the workspace, {self._workspace}"
        if ".git" in map(str.casefold, path.relative_to(self._workspace).parts):
            return "git takes hooks and configuration from there"
        if projects.would_be_project_file(path):
            return f"it {projects.REASON}"
        if why := self._why_workspace_read_only({}):
            return why
        protected = self._protected(self._walker.walk(), self._stores.hidden())
        # Creating a file where a protected path's missing parent would be also changes that path.
        touched = (root for root in protected if within(path, root) or within(root, path))
        return self._why_workspace_read_only(protected) or next(map(protected.get, touched), None)

    def grant_to_read(self) -> Grant:
        return self._reading(self._made_stores())

    def _made_stores(self) -> list[Path]:
        """Return the stores. Only what exists can be hidden, so dsh's own are made first."""
        for name in ("keys", "sessions", "checkpoints", "approvals"):
            if not os.path.isdir(store := f"{self._ctx.home}/{name}"):
                Path(store).mkdir(mode=0o700, parents=True, exist_ok=True)
        return self.stores()

    def _reading(self, hidden: list[Path]) -> Grant:
        allowed = shown(self._stores.allowed, [] if self._holds_home else [self._workspace])
        usual = outside(self._view.paths(), hidden)
        # A home may lie in a system directory, such as /usr/home.
        private = outside(homes(), [*allowed, self._workspace])
        return Grant(self.temp, None, (), [*hidden, *private], [*usual, *allowed, self.temp])

    def protected_in(self, top: Path) -> dict[Path, str]:
        """Map what must stay unchanged in or above a path outside the workspace to the reason."""
        if holds_home(top) or within(self._workspace, top):
            return {top: f"{top} holds the home directory or the workspace"}
        return self._protected(Walker(top).walk(), self.stores(), git=GitPaths(top), top=top)

    def held(self, asked: Collection[Path] = ()) -> list[Path]:
        """Return the paths that undo has no copy of, except those a command `asked` to write."""
        present = filter(os.path.lexists, self._held)
        return [x for x in present if not any(within(x, y) or within(y, x) for y in asked)]

    def grant(
        self, is_own: Callable[[Path], bool] | None = None, asked: Collection[Path] = ()
    ) -> tuple[Grant, str | None]:
        """Return a command's grant, and the reason if the workspace is read-only in it.

        `is_own` recognises the git directories that a running command may have made itself.
        """
        reading = self._reading(stores := self._made_stores())
        if why := self._why_workspace_read_only({}):
            return reading, why
        kept = [*stores, *self._project.for_sandbox(hidden=False)]
        self._links.start_search(self._workspace)
        protected = self._protected(found := self._walker.walk(), kept, is_own)
        protected |= {x: f"{x} {_HELD}" for x in self.held(asked)}
        if not self._why_workspace_read_only(protected):
            # Only for commands: the file tools replace a file, which leaves its hard links alone.
            protected |= {x: f"{x} {_LINKED}" for x in self._links.paths(found, protected)}
        if why := self._why_workspace_read_only(protected):
            return reading, why
        outermost = [path for path in protected if protected.keys().isdisjoint(path.parents)]
        return reading._replace(workspace=self._workspace, protected=outermost), None

    def stores(self) -> list[Path]:
        """Return the hidden credential stores, and the paths that the project's rules hide."""
        return [*self._stores.hidden(), *self._project.for_sandbox(hidden=True)]

    def secret_files(self, granted: Iterable[Path]) -> list[Path]:
        """Return the resolved files of secrets in the workspace and the `granted` directories, and
        any directory that cannot be searched for them."""
        if watched := self._walker.unchanged():  # a plugin's hook asks before each call
            listings = [each for each in watched.listings if not each.packages]
        else:
            listings = [] if self._holds_home else [*self._walker.own_directories()]
        tops = list(filter(os.path.isdir, granted))
        # A user who grants a credential store, such as ~/.aws, means its files to be read.
        stores = tuple(f"{top}/" for top in tops if self._stores.hides(top))
        inside = (each for top in tops for each in self._listings(top))
        listings += [each for each in inside if not f"{each.path}/".startswith(stores)]
        found: list[Path] = []
        for listing in listings:
            found += filter(os.path.isfile, listing.secret_files)
            if listing.is_closed:
                found.append(Path(listing.path))
            elif listing.is_tree or listing.is_bare:
                found += configs_with_tokens(listing.path + "/.git" * listing.is_tree)
        real = dict.fromkeys(map(os.path.realpath, found))
        return [Path(each) for each in real if not each.endswith(EXAMPLES)]

    def _listings(self, top: Path) -> Iterator[Listing]:
        if top not in self._granted:
            self._granted[top] = Walker(top)
        if not holds_home(top):
            yield from self._granted[top].own_directories()
            return
        # A walk stops early in a whole home directory, so each subdirectory gets its own walk.
        yield (first := next(self._granted[top].own_directories()))
        for inner, _ in first.inside:
            yield from self._listings(Path(inner))

    def git_directories(self) -> list[Path]:
        """Return the git directories whose data a command may ask to write."""
        kept = [self._ctx.home, *self._ctx.trusted_paths, *self._stores.hidden()]
        nested = [Path(x.path or "/") for x in self._walker.own_directories() if x.is_tree]
        found = self._git.directories(nested)
        return outside(found, map(Path.resolve, kept))

    def why_read_only(self) -> str | None:
        """Return why the whole workspace is read-only, judging by the mode and dsh's own paths."""
        paths = map(Resolver().real, (self._ctx.home, *self._ctx.trusted_paths))
        return self._why_workspace_read_only({x: f"{x} {_LOADED}" for x in paths})

    def _why_workspace_read_only(self, protected: dict[Path, str]) -> str | None:
        if self.mode == "read-only":
            return "the permission mode is read-only"
        if self._holds_home:
            return (
                "the workspace holds the whole home directory, whose start-up files run "
                "unconfined (start dsh in a project's directory)"
            )
        return next((why for x, why in protected.items() if within(self._workspace, x)), None)

    def _protected(
        self,
        found: WalkResult,
        hidden: Iterable[Path],
        is_own: Callable[[Path], bool] | None = None,
        git: GitPaths | None = None,
        top: Path | None = None,
    ) -> dict[Path, str]:
        """Map each path in or above `top` that must stay unchanged to the reason.

        `top` is the workspace by default. Most paths hold what later runs unconfined.
        """
        home, top = self._ctx.home, top or self._workspace
        kinds = {
            "is part of DSH_HOME": [home, home / "patch.yml", home / "keys"],
            "holds plugins' data": [self._ctx.data_root],
            "is hidden, as it may hold secrets": hidden,
            _LOADED: self._ctx.trusted_paths,
            projects.REASON: projects.project_files(
                [*projects.projects_above(top), *found.projects]
            ),
            "holds the project's rules for what tools may do": self._project.files(),
            "holds hooks or configuration for git": dict.fromkeys(
                (git or self._git).protected(found, is_own)
            ),
        }
        resolver = Resolver()
        return {
            Path(step): f"{step} {kind}"
            for kind, paths in kinds.items()
            for path in paths
            for step in resolver.route(path)
            if within(step, top) or within(top, step)
        }
