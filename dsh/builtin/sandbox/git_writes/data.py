"""Which files of a git directory are only data, and what may change in the others. Pure.

Any other file is, or may become, a way to make git run a program: hooks, configuration, a
`commondir` that redirects both, or a rebase's merge strategy.
"""

import hashlib
import re
from collections import defaultdict

_FILES = r"""(?x)
    ( ([A-Z_]+_)?HEAD | [A-Z]+_(EDITMSG|MSG) | MERGE_(MODE|RR|AUTOSTASH) | AUTO_MERGE
    | BISECT_[A-Z_]+ | index | index\.stash\.\d+ | next-index-\d+ | packed-refs(\.new)?
    | shallow(_\w{6})? | gc\.(pid|log) | info/refs(_\w{6})? | lint-staged_unstaged\.patch | config
    | sequencer/(head | abort-safety | todo | opts)
    | rebase-merge/
      ( git-rebase-todo(\.backup)? | done | end | msgnum | head-name | onto | orig-head | autostash
      | interactive | quiet | verbose | signoff | cdate_is_adate | ignore_date
      | allow_rerere_autoupdate | (drop|keep)_redundant_commits | (no-)?reschedule-failed-exec
      | author-script | message(-squash|-fixup)? | current-fixups | squash-onto | amend | patch
      | stopped-sha | rewritten-(list|pending) | update-refs )
    ) (\.lock)*
"""
# These files decide what git runs, so each new version is checked before it replaces the old.
JUDGED = (
    "HEAD", "index", "config", "sequencer/opts", "sequencer/todo", "rebase-merge/git-rebase-todo",
    "rebase-merge/update-refs",
)  # fmt: skip
_TREES = ("objects", "refs", "logs", "reftable", "rr-cache", "lfs")
_IN_PROGRESS = ("rebase-merge", "rebase-apply", "sequencer")
# These would have git read objects from wherever they say.
_ALTERNATES = r"(?i)objects/info/(http-)?alternates.*"
_HEAD = rb"(ref: refs/[^\0\n]+|[0-9a-f]{40}|[0-9a-f]{64})\n?"
_TODO_LINE = rb"""(?x)
    | \#.* | noop | break | (pick|revert|reword|edit|squash|fixup|drop|[presfd])\ .*
    | u(pdate-ref)?\ refs/heads/.*
"""
_BRANCHES_TO_UPDATE = rb"(refs/heads/[^\0\n]+\n([0-9a-f]+\n){2})*"
_PICK_OPTION = r"""(?x) options\.
    ( no-commit | edit | signoff | record-origin | mainline | default-msg-cleanup
    | allow-(ff|empty|empty-message|rerere-auto) | (drop|keep)-redundant-commits )
"""
# The branch settings that may change, with their allowed values. `remote` may also change, to a
# known remote.
_TRACKING = {"merge": r"refs/.+", "rebase": r"true|false|merges", "description": r"(?s).*"}
_EMPTY_BLOBS = [
    hashlib.new(kind, b"blob 0\0", usedforsecurity=False).hexdigest() for kind in ("sha1", "sha256")
]

Setting = tuple[str, str | None]


def is_data(name: str) -> bool:
    """Whether a path in a git directory may be made or replaced."""
    tree, _, rest = name.partition("/")
    if tree in _TREES and rest:
        return not re.fullmatch(_ALTERNATES, name)
    return bool(re.fullmatch(_FILES, name))


def is_data_directory(name: str) -> bool:
    """Whether a directory may be made at this path in a git directory."""
    return name in (*_TREES, "rebase-merge", "sequencer") or ("/" in name and is_data(name))


def is_removable(name: str) -> bool:
    """Whether a path may be removed. Any operation in progress may be aborted, whoever began it."""
    return name.partition("/")[0] in _IN_PROGRESS or (is_data(name) and name not in JUDGED)


def is_head(content: bytes) -> bool:
    """Whether this is a valid HEAD.

    Without a valid HEAD, git skips the git directory, and would obey a bare repository that a
    command has faked in the working tree.
    """
    return bool(re.fullmatch(_HEAD, content))


def only_picks(todo: bytes) -> bool:
    """Whether a to-do list has no `exec`, which the user's `--continue` would run."""
    return all(re.fullmatch(_TODO_LINE, line) for line in todo.split(b"\n"))


def only_branches(updates: bytes) -> bool:
    """Whether a rebase's `update-refs` names only branches, and no other file of git's."""
    return bool(re.fullmatch(_BRANCHES_TO_UPDATE, updates))


def submodules(listing: str) -> set[str]:
    """Return the submodules in the output of `git ls-files --stage -z`."""
    return set(re.findall(r"\x00160000 [^\t]*\t([^\0]*)", f"\0{listing}"))


def emptied_or_removed(old: str, new: str) -> set[str]:
    """Compare two outputs of `git ls-files --stage -z`. Return the paths that `new` drops, and
    those that it newly stages as empty files."""
    before, after = _blobs(old), _blobs(new)
    emptied = {x for x, blob in after.items() if blob in _EMPTY_BLOBS and before.get(x) != blob}
    return emptied | (before.keys() - after.keys())


def _blobs(listing: str) -> dict[str, str]:
    rows = (row.partition("\t") for row in listing.split("\0")[:-1])
    return {path: columns.split()[1] for columns, _, path in rows}


def settings(listing: str) -> list[Setting]:
    """Parse the output of `git config --list -z`."""
    entries = (entry.partition("\n") for entry in listing.split("\0")[:-1])
    return [(key, value if has_value else None) for key, has_value, value in entries]


def are_pick_options(new: list[Setting]) -> bool:
    return all(re.fullmatch(_PICK_OPTION, key) for key, _ in new)


def only_tracking_differs(old: list[Setting], new: list[Setting]) -> bool:
    """Whether two configs differ only in what branches track.

    A branch's other settings, such as `pushRemote`, may only be deleted or renamed with the branch.
    """
    remotes = {key[7:-4] for key, _ in old if re.fullmatch(r"remote\..+\.url", key)}
    allowed = _TRACKING | {"remote": "|".join(map(re.escape, {".", *remotes}))}
    (old_rest, before), (new_rest, after) = _fixed(old, allowed), _fixed(new, allowed)
    renamed = [fixed for branch, fixed in before.items() if branch not in after]
    return old_rest == new_rest and all(
        fixed == before.get(branch, []) or (branch not in before and fixed in renamed)
        for branch, fixed in after.items()
    )


def _fixed(
    config: list[Setting], allowed: dict[str, str]
) -> tuple[list[Setting], dict[str, list[Setting]]]:
    """Return the settings that may not change: those outside any branch, and each branch's."""
    rest: list[Setting] = []
    branches: dict[str, list[Setting]] = defaultdict(list)
    for key, value in config:
        if match := re.fullmatch(r"branch\.(.+)\.([^.]+)", key):
            branch, name = match.groups()
            is_free = name in allowed and re.fullmatch(allowed[name], value or "")
            branches[branch] += [] if is_free else [(name, value)]
        else:
            rest.append((key, value))
    return rest, branches
