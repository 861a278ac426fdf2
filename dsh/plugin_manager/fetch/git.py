"""Parse repository URLs, and read one commit's files.

The files are read from git's objects. A checkout or `git archive` would run filters, and let the
repository's .gitattributes alter or drop files.
"""

from __future__ import annotations

import os
import posixpath
import re
import subprocess
import tempfile
import threading
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

from dsh.core.errors import DshError, indent
from dsh.core.proxies import proxy_variables
from dsh.core.secrets import public, without_passwords, without_secrets
from dsh.plugin_manager.fetch.catalogs import stored
from dsh.plugin_manager.fetch.formats.files import MAX_FILES, check_size
from dsh.plugin_manager.trees import clone, delete, sync_tree

FETCHES = 8
"""How many repositories are fetched at once."""

_GITHUB = r"github:([\w-][\w.-]*/[\w.-]*\w[\w.-]*)(/[^@#]*)?(@[^#]+)?(#.+)?"

_LOCATION = r"git\+((?:https?|ssh|git|file)://[^/#]*/[^#]*?)(?:@([^@#]+))?(?:#(.*))?"

# URLs that clearly name a repository, even with no `git+`.
_BARE_URL = r"(?:ssh|git)://.+|(?:https?|file)://[^#]+\.git/?(@[^#]+)?(#.*)?"
_BARE_URL += r"|https://(?:github|gitlab)\.com/[\w.-]+/[\w.-]+/?(@[^#]+)?(#.*)?"

# A browser's URL for a directory or file: the repository, and then a ref and a path run together.
_PAGES = (
    r"(https?://[^?#]+?)/-/(?:tree|blob)/([^?#]+)([?#].*)?",
    r"(https?://[^/]*github[^/]*/[\w.-]+/[\w.-]+)/(?:tree|blob)/([^?#]+)([?#].*)?",
    r"(https://(?:www\.)?git(?:hub|lab)\.com/[\w.-]+/[\w.-]+)/?()(\?.*)",
)

# The end of a page's path that names a file of a plugin or catalog, and not its directory.
_PAGE_FILE = (
    r"(^|/)(\.[\w-]*plugin/|\.github/plugin/|\.agents/plugins/)?[^/]+\.(md|json|toml)$"
    r"|(^|/)(\.[\w-]*plugin|\.github/plugin|\.agents/plugins)$"
)

_DOWNLOAD = r"[^?#]*\.(whl|zip|tgz|gz|mcpb|dxt)([?#].*)?|.*[?&]raw=.*"

_Result = subprocess.CompletedProcess[bytes]

_DIRECTORY, _LINK, _SUBMODULE, _EXECUTABLE = "040000", "120000", "160000", "100755"

_SETTINGS: tuple[str, ...] = (
    "core.hooksPath=/dev/null",
    "core.fsmonitor=",
    "gc.auto=0",
    "maintenance.auto=false",
)
# What is fetched is mostly read once and deleted, which is quickest as one pack, not synced.
_SETTINGS += ("fetch.unpackLimit=1", "core.fsync=none")

# Set when dsh runs inside a git hook. They would point our git at the user's repository.
_REPOSITORY_VARIABLES = (
    r"GIT_(DIR|WORK_TREE|COMMON_DIR|INDEX_FILE|NAMESPACE|PREFIX|SHALLOW_FILE|QUARANTINE_PATH"
    r"|OBJECT_DIRECTORY|ALTERNATE_OBJECT_DIRECTORIES)"
)

_ACCESS_HINT = (
    "check the URL and its ref. dsh stores no password: give it again, or put it in ~/.netrc or a "
    "git credential helper"
)


class Address(NamedTuple):
    url: str
    ref: str = ""
    subdirectory: str = ""

    def __str__(self) -> str:
        ref = f"@{quote(self.ref, safe='/+')}" if self.ref else ""
        inside = f"#subdirectory={quote(self.subdirectory)}" if self.subdirectory else ""
        return f"git+{self.url}{ref}{inside}"

    @property
    def without_ref(self) -> str:
        """The repository and directory, spelled the same for every ref."""
        return f"{self.url.rstrip('/').removesuffix('.git')}/{self.subdirectory}"

    @property
    def names(self) -> list[str]:
        """The owner, the repository, and each level of the subdirectory."""
        path = unquote(self.url.partition("://")[2].partition("/")[2].partition("?")[0])
        return f"{path.rstrip('/').removesuffix('.git')}/{self.subdirectory}".strip("/").split("/")


def git_location(text: str) -> str | None:
    """Return `text` as a `git+` URL, or None if it names no repository."""
    if text.startswith("github:"):
        if not (match := re.fullmatch(_GITHUB, text)):
            raise DshError(f"{text} names no repository", "write github:OWNER/REPO[/DIR][@REF]")
        repository, path, ref, fragment = (each or "" for each in match.groups())
        fragment = f"#subdirectory={quote(path.strip('/'))}" if path.strip("/") else fragment
        return f"git+https://github.com/{repository}{ref}{fragment}"
    if text.startswith("git+") and "://" in text:
        return text
    return f"git+{text}" if re.fullmatch(_BARE_URL, text) else None


def with_scheme(url: str) -> str:
    """Turn git's short form, USER@HOST:PATH, into a URL."""
    return re.sub(r"^([\w.-]+@[\w.-]+):/?", r"ssh://\1/", url)


def is_page(url: str) -> bool:
    """Whether a browser shows a part of a repository at this URL."""
    return any(re.fullmatch(each, url) for each in _PAGES) and not re.fullmatch(_DOWNLOAD, url)


def page_location(url: str, *, offline: bool = False) -> str:
    """Return a page's `git+` URL. A ref may hold slashes, so only the server knows its end."""
    match = next(filter(None, (re.fullmatch(each, url) for each in _PAGES)))
    repository = match[1].replace("://www.", "://", 1)
    rest = re.sub(r"^refs/(heads|tags)/", "", unquote(match[2]).strip("/"))
    ref = rest.partition("/")[0]
    if "/" in rest and not re.fullmatch(r"HEAD|[0-9a-f]{40}", ref):
        check_online(repository, offline)
        listed = _run(Path("/"), ["ls-remote", "--refs", "--heads", "--tags", "--", repository])
        if listed.returncode:
            raise _unreachable(repository, listed)
        names = re.findall(r"\trefs/\w+/(.+)", os.fsdecode(listed.stdout))
        ref = max((x for x in names if f"{rest}/".startswith(f"{x}/")), key=len, default=ref)
    directory = re.sub(_PAGE_FILE, "", rest.removeprefix(ref).lstrip("/"))
    return str(parse_address(str(Address(repository, ref, inner_path(directory)))))


def parse_address(location: str) -> Address:
    match = re.fullmatch(_LOCATION, location)
    if not (match and location.isprintable()):
        message = f"{without_passwords(location)!r} is not a repository's URL"
        raise DshError(message, "write git+https://HOST/PATH[@REF][#subdirectory=DIR]")
    ref = unquote(match[2] or "")
    # git would read any other text as an option, or as a refspec with a destination.
    if not re.fullmatch(r"(\w[^\s:*]*)?", ref):
        raise DshError(f"{ref!r} is no branch, tag or commit", "correct what follows the @")
    inside = re.search(r"(?:^|&)subdirectory=([^&]*)", match[3] or "")
    return Address(match[1], ref, inner_path(unquote(inside[1])) if inside else "")


def inner_path(path: str) -> str:
    """Normalize a path within a repository. Returns "" for the top directory."""
    plain = posixpath.normpath(path)
    if plain.split("/")[0] in ("", "..") or not plain.isprintable():
        raise DshError(f"the path {path!r} leads out of its repository", "name a directory in it")
    return "" if plain == "." else plain


class File(NamedTuple):
    path: str
    mode: str
    id: str
    size: int

    @property
    def is_submodule(self) -> bool:
        return self.mode == _SUBMODULE

    @property
    def is_link(self) -> bool:
        return self.mode == _LINK


class Commit(NamedTuple):
    store: Path
    id: str
    url: str

    def files(
        self, directory: str, only: Sequence[str] = (), *, deep: bool = True
    ) -> list[File] | None:
        """List all below a directory, or `only` some of its entries. None if it does not exist.

        The list stops just past MAX_FILES: a few objects can make a tree of billions of paths.
        """
        flags = "-rtlz" if deep else "-lz"
        words = [f"--git-dir={self.store}", "ls-tree", flags, f"{self.id}:{directory}", *only]
        chunks, count = [], 0
        with _start(self.store.parent, words, stderr=subprocess.DEVNULL) as git:
            while count <= MAX_FILES and git.stdout and (chunk := git.stdout.read(2**16)):
                chunks.append(chunk)
                count += chunk.count(b"\0")
        if git.returncode and not chunks:
            return None
        files = []
        for line in os.fsdecode(b"".join(chunks)).split("\0")[:-1]:
            about, _, path = line.partition("\t")
            mode, _, blob, size = about.split()
            files.append(File(path, mode, blob, int(size) if size.isdecimal() else 0))
        return files

    def submodule_settings(self, path: str) -> dict[str, str]:
        """Return what .gitmodules says of the submodule at `path`."""
        words = ("config", "--no-includes", "--null", "--list", f"--blob={self.id}:.gitmodules")
        sections: dict[str, dict[str, str]] = {}
        for item in os.fsdecode(_git(self.store, *words).stdout).split("\0"):
            key, _, value = item.partition("\n")
            section, _, name = key.rpartition(".")
            sections.setdefault(section, {})[name] = value
        return next((x for x in sections.values() if x.get("path", "").strip("/") == path), {})

    def unpack(self, files: Sequence[File], target: Path) -> None:
        """Write the files as they were committed. `target` is a path with no link in it."""
        check_size(len(files), sum(each.size for each in files))
        # Make every directory first, so that nothing can be written through a link.
        for file in files:
            if {"", ".", ".."}.intersection(file.path.split("/")):
                raise _forged(file.path)
        folders = {target / each.path for each in files if each.mode in (_DIRECTORY, _SUBMODULE)}
        files = [each for each in files if each.mode not in (_DIRECTORY, _SUBMODULE)]
        for directory in {target, *folders, *((target / each.path).parent for each in files)}:
            if os.path.realpath(directory) != str(directory):  # an earlier call wrote a link there
                raise _forged(directory.name)
            directory.mkdir(parents=True, exist_ok=True)
        if not files:
            return
        with tempfile.TemporaryFile(dir=self.store) as contents:
            ids = "".join(f"{each.id}\n" for each in files).encode()
            _git(self.store, "cat-file", "--batch", stdin=ids, stdout=contents).check_returncode()
            contents.seek(0)
            for file in files:
                contents.readline()
                _write(target / file.path, file.mode, contents.read(file.size))
                contents.readline()


def fetch_commit(address: Address, store: Path, *, offline: bool = False) -> Commit:
    """Fetch into `store`, a new directory. The user's git settings apply: logins, `insteadOf`."""
    check_online(str(address), offline and not address.url.startswith("file:"))
    _git(store, "init", "--bare", "--template=")
    fetch, wanted = ("fetch", "--quiet", "--no-tags", "--no-recurse-submodules"), "FETCH_HEAD"
    result = _git(store, *fetch, "--depth=1", "--", address.url, address.ref or "HEAD")
    # Some servers refuse to send a commit by its id, and all refuse an abbreviated id.
    if result.returncode and re.fullmatch(r"[0-9a-fA-F]{4,64}", address.ref):
        every = ("refs/heads/*:refs/heads/*", "refs/tags/*:refs/tags/*")
        result, wanted = _git(store, *fetch, "--", address.url, *every), address.ref
    elif b"shallow" in result.stderr:  # a repository that is served as plain files
        result = _git(store, *fetch, "--", address.url, address.ref or "HEAD")
    if not result.returncode:
        result = _git(store, "rev-parse", "--quiet", "--verify", f"{wanted}^{{commit}}")
    commit = result.stdout.decode().strip()
    # A branch can be named like a commit, and must not pass for that commit.
    is_impostor = re.fullmatch(r"[0-9a-fA-F]{40}", address.ref) and commit != address.ref.lower()
    if result.returncode or is_impostor:
        raise _unreachable(str(address), result, f"it has no commit {address.ref}")
    return Commit(store, commit, address.url)


class Repositories:
    """Fetches each commit once, however many plugins it holds, and for any number of threads."""

    def __init__(self, directory: Path, *, offline: bool = False, home: Path | None = None) -> None:
        """A commit that the `home` keeps for one of its catalogs is not fetched again."""
        self._directory, self._offline, self._home = directory, offline, home
        self._commits: dict[tuple[str, str], Commit] = {}
        self._locks: dict[tuple[str, str], threading.Lock] = {}

    def commit(self, address: Address) -> Commit:
        key = address.url, address.ref
        with self._locks.setdefault(key, threading.Lock()):
            if key not in self._commits:
                self._directory.mkdir(exist_ok=True)
                store = Path(tempfile.mkdtemp(dir=self._directory), "git")
                commit = self._kept(address, store)
                commit = commit or fetch_commit(address, store, offline=self._offline)
                self._commits[key] = self._commits[address.url, commit.id] = commit
            return self._commits[key]

    def _kept(self, address: Address, store: Path) -> Commit | None:
        if not (self._home and re.fullmatch(r"[0-9a-f]{40,}", address.ref)):
            return None
        for name in stored.names(self._home):
            if commit := kept_commit(stored.cache_of(self._home, name), address, store):
                return commit
        return None


def keep_commit(commit: Commit, directory: Path) -> None:
    directory.mkdir(parents=True, exist_ok=True)
    clone(commit.store, draft := directory / "draft")
    sync_tree(draft)
    draft.rename(directory / commit.id)


def kept_commit(directory: Path, address: Address, store: Path) -> Commit | None:
    """Clone a commit that is kept in `directory`, which an update may empty at any time."""
    with suppress(FileNotFoundError):
        clone(directory / address.ref, store)
        if not _git(store, "cat-file", "-e", f"{address.ref}^{{tree}}").returncode:
            return Commit(store, address.ref, address.url)
    delete(store)
    return None


def check_online(location: str, offline: bool) -> None:
    if offline:
        hint = "leave out --offline, and uv's `offline` setting"
        raise DshError(f"{public(location)} cannot be fetched offline", hint)


def _unreachable(location: str, result: _Result, otherwise: str = "") -> DshError:
    why = without_secrets(result.stderr.decode(errors="replace")) or otherwise
    return DshError(f"cannot fetch {public(location)}:\n{indent(why)}", _ACCESS_HINT)


def ignored_paths(directory: Path) -> list[Path]:
    """List the paths that git ignores under a directory. Empty with no git, or no repository."""
    flags = ("--others", "--ignored", "--exclude-standard", "--directory")
    return [directory / path for path in _local_files(directory, *flags)]


def empty_submodules(directory: Path) -> list[str]:
    """List the submodules under a directory that have not been checked out."""
    lines = (each for each in _local_files(directory, "--stage") if each.startswith(_SUBMODULE))
    paths = (line.partition("\t")[2] for line in lines)
    return [path for path in paths if not any((directory / path).glob("*"))]


def tracking_repository(directory: Path) -> Path | None:
    """Return the top of the repository that tracks files in a directory, if there is one."""
    if not _local_files(directory):
        return None
    top = _run(directory, ["rev-parse", "--show-toplevel"]).stdout.removesuffix(b"\n")
    return Path(os.fsdecode(top)) if top else None


def _local_files(directory: Path, *flags: str) -> list[str]:
    return local_output(directory, "ls-files", "-z", *flags).split("\0")[:-1]


def local_output(directory: Path, *words: str) -> str:
    """Ask git about a directory of the user's. Empty with no git, or no repository."""
    try:
        return os.fsdecode(_run(directory, words).stdout)
    except DshError:
        return ""


def _forged(path: str) -> DshError:
    message = f"the path {path!r} leads out of its repository"
    return DshError(message, "git makes no such path by itself; do not trust it")


def _write(path: Path, mode: str, content: bytes) -> None:
    if mode == _LINK:
        path.symlink_to(os.fsdecode(content.partition(b"\0")[0] or b"."))
        return
    with open(path, "xb") as file:
        file.write(content)
    path.chmod(0o755 if mode == _EXECUTABLE else 0o644)


def _git(store: Path, *words: str, stdin: bytes = b"", **streams: Any) -> _Result:
    return _run(store.parent, [f"--git-dir={store}", *words], stdin, **streams)


def _run(directory: Path, words: Sequence[str], stdin: bytes = b"", **streams: Any) -> _Result:
    with _start(directory, words, **streams) as git:
        output, messages = git.communicate(stdin)
    return subprocess.CompletedProcess(words, git.returncode, output, messages)


def _start(directory: Path, words: Sequence[str], **streams: Any) -> subprocess.Popen[bytes]:
    variables = {k: v for k, v in os.environ.items() if not re.fullmatch(_REPOSITORY_VARIABLES, k)}
    settings = [word for setting in _SETTINGS for word in ("-c", setting)]
    pipes: dict[str, Any] = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    try:
        return subprocess.Popen(
            ["git", *settings, *words],
            cwd=directory,
            env=variables | proxy_variables() | {"GIT_TERMINAL_PROMPT": "0", "LC_ALL": "C"},
            **pipes | streams,
        )
    except FileNotFoundError:
        raise DshError("a repository cannot be fetched without git", "install git") from None
