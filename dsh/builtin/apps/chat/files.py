"""`@PATH` in the chat: complete the workspace's paths, and attach those that a message names."""

import heapq
import os
import re
import subprocess
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path

from dsh import Agent, ImageBlock, TextBlock, warn
from dsh.builtin.shared.git import ask_git
from dsh.builtin.shared.gitignore import walk
from dsh.builtin.shared.mentions import mentions, read_mentioned
from dsh.builtin.shared.paths import git_directory, tree_above

MAX_ATTACHED = 20
SUGGESTIONS = 6
_MAX_WALKED = 200_000  # the workspace may be a whole home
_SECONDS_TO_WAIT = 3
_TYPING = re.compile(r"""(?<![^\s(])@(?:"(?P<quoted>[^"\n]*)|(?P<bare>[^\s"]*))\Z""")


async def attach(agent: Agent, text: str, workspace: Path) -> None:
    """Send the model each file that the text names, ahead of the text."""
    named = dict.fromkeys(map(os.path.expanduser, mentions(text)))
    paths = [each for each in named if os.path.exists(workspace / each)]
    if len(paths) > MAX_ATTACHED:
        warn(f"only the first {MAX_ATTACHED} files are attached", "the model can read the rest")
    call = partial(agent.tools.call, session=agent.session)
    attached: list[list[TextBlock | ImageBlock]] = []
    for path in paths[:MAX_ATTACHED]:
        heading, result = await read_mentioned(call, path, str(workspace))
        images = [each for each in result.content if isinstance(each, ImageBlock)]
        about = f"[Attached to the user's next message] {heading}"
        attached.append([TextBlock(about if images else f"{about}\n{result.text}"), *images])
    for content in attached:  # only now, so that Ctrl-C leaves none waiting
        agent.send(content)


def is_in_mention(before_cursor: str) -> bool:
    return _TYPING.search(before_cursor) is not None


class Paths:
    """Completes the mention before the cursor. Each new mention lists the files anew."""

    def __init__(self, workspace: Path, changed: Callable[[], None]) -> None:
        self._workspace, self._changed = workspace, changed
        self._paths: Sequence[tuple[str, str]] = ()
        """Each path in lower case, and as it is."""
        self._listing: threading.Thread | None = None
        self._is_fresh = False
        self._last: tuple[str, object, list[str]] = ("", None, [])

    def suggestions(self, before_cursor: str) -> list[str]:
        """Return the best matches, of the files that have been listed so far."""
        if not (typing := _TYPING.search(before_cursor)):
            self._is_fresh = False
            return []
        if not (self._is_fresh or (self._listing and self._listing.is_alive())):
            self._listing = threading.Thread(target=self._list, daemon=True)
            self._listing.start()
        self._is_fresh = True
        typed, paths = typing["quoted"] or typing["bare"] or "", self._paths
        if self._last[0] != typed or self._last[1] is not paths:  # else it is only another frame
            self._last = typed, paths, self._matches(typed, paths)
        return self._last[2]

    def completion(self, before_cursor: str) -> tuple[int, str] | None:
        """Return how many characters to replace, and the mention to put in their place."""
        self.suggestions(before_cursor)
        if not (self._listing and (typing := _TYPING.search(before_cursor))):
            return None
        self._listing.join(_SECONDS_TO_WAIT)
        if not (found := self.suggestions(before_cursor)):
            return None
        path = found[0]
        quote, is_whole = '"' * ([*mentions(f"@{path}")] != [path]), not path.endswith("/")
        return len(typing[0]), f"@{quote}{path}" + f"{quote} " * is_whole

    def _list(self) -> None:
        files = _files_of(self._workspace)
        directories = set()
        for path in {each.rpartition("/")[0] for each in files}:
            directories |= {f"{path}/"[: slash.end()] for slash in re.finditer("/", f"{path}/")}
        listed = {*files, *directories} - {"", "/"}
        self._paths = [(each.lower(), each) for each in listed if each.isprintable()]
        self._changed()

    def _matches(self, typed: str, paths: Sequence[tuple[str, str]]) -> list[str]:
        directory, slash, name = typed.rpartition("/")
        if typed.startswith(("/", "~/", "./", "../")):
            paths = [(x.lower(), x) for x in self._entries(directory + slash) if x.isprintable()]
        wanted, name = typed.lower(), name.lower()
        if not (found := [each for each in paths if wanted in each[0]]):
            # The letters in order, with others between. Possessive, so that it never backtracks.
            letters = re.compile("".join(f"[^{x}]*+{x}" for x in map(re.escape, wanted)))
            found = [each for each in paths if letters.match(each[0])]

        def rank(each: tuple[str, str]) -> tuple[object, ...]:
            lower, path = each
            above, _, own = lower.rstrip("/").rpartition("/")
            is_dotted = lower.startswith(".")
            unlike = not lower.startswith(wanted), not own.startswith(name), name not in own
            return *unlike, is_dotted, bool(above) + above.count("/"), lower, path

        best = (path for _, path in heapq.nsmallest(2 * SUGGESTIONS, found, key=rank))
        # git still lists a file that was deleted. A directory that is typed in full needs no help.
        kept = (x for x in best if os.path.lexists(self._workspace / os.path.expanduser(x)))
        return [x for x in kept if x != typed or not x.endswith("/")][:SUGGESTIONS]

    def _entries(self, directory: str) -> list[str]:
        place = self._workspace / os.path.expanduser(directory)
        with suppress(OSError, ValueError), os.scandir(place) as entries:
            return [f"{directory}{each.name}{'/' * each.is_dir()}" for each in entries]
        return []


def _files_of(workspace: Path) -> list[str]:
    """List the files that git would not ignore. Git also knows the user's own rules."""
    workspace = workspace.resolve()
    if tree := tree_above(workspace):
        words = ("ls-files", "--cached", "--others", "--exclude-standard")
        inside = f"{workspace.relative_to(tree)}/".removeprefix("./")
        with suppress(subprocess.TimeoutExpired):
            listed = (ask_git(tree, git_directory(tree), workspace, *words) or "").split("\0")
            if files := [x.removeprefix(inside) for x in listed if x and x.startswith(inside)]:
                return files
    found = islice(walk(workspace, workspace, ()), _MAX_WALKED)
    return [each.removeprefix(f"{workspace}/") for each in found]
