"""The account of a conversion: the parts that dsh took, and left out. The wheel carries it."""

from __future__ import annotations

import json
import zipfile
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from dsh.core.storage import check_version
from dsh.plugin_manager.fetch.formats.description import Omission
from dsh.plugin_manager.resolve.wheels import kept_file
from dsh.profiles.generation import Snapshot
from dsh.profiles.packages import is_converted

VERSION = 1

FILE = "account.json"

_LISTED, _LISTED_FILES = 20, 6
_SET_KEY, _SET_PLAIN = "dsh keys set {}", "dsh config set credentials settings.{}=VALUE"


class Account(NamedTuple):
    title: str
    """The format's name, as messages give it."""
    skills: Sequence[str] = ()
    commands: Sequence[str] = ()
    agents: Sequence[str] = ()
    servers: Sequence[str] = ()
    variables: Sequence[str] = ()
    """The environment variables that the servers cannot start without."""
    left_out: Sequence[Omission] = ()
    rules: Sequence[str] = ()
    options: Sequence[str] = ()
    """The environment variables that hold its optional settings."""
    programs: Sequence[str] = ()
    copied: Sequence[str] = ()
    """The files and folders that belong to no part. The parts may use them."""
    hooks: Sequence[str] = ()
    ignored_keys: Sequence[str] = ()
    """The keys of front matter that have no effect, each with the reason."""
    plain: Sequence[str] = ()
    """Those of `variables` and `options` that are no secret. A stored key would be redacted."""

    def parts(self) -> Iterator[str]:
        for noun, names in (
            ("skill", self.skills),
            ("command", [f"/{each}" for each in self.commands]),
            ("hook", self.hooks),
            ("MCP server", self.servers),
            ("subagent", self.agents),
            ("rule", self.rules),
            ("program", self.programs),
        ):
            if names:
                counted = f"{len(names)} {noun}s" if len(names) > 1 else f"1 {noun}"
                yield f"{counted}: {', '.join(names[:_LISTED])}{_rest(names)}"

    def lines(self, name: str) -> Iterator[str]:
        yield f"{name}, read as {self.title}:"
        yield from (f"  took {each}" for each in self.parts())
        if self.copied:
            # Dotfiles are mostly other agents' manifests and a repository's settings.
            named = [x for x in self.copied if not x.startswith(".")] or self.copied
            named = sorted(named, key=lambda x: not x.endswith("/"))[:_LISTED_FILES]
            yield f"  copied as plain files: {', '.join(named)}{_rest(self.copied, len(named))}"
        if self.ignored_keys:
            yield f"  ignores in front matter: {', '.join(self.ignored_keys)}"
        settings = [each for each in self.options if each in self.plain]
        secrets = [each for each in self.options if each not in self.plain]
        for names, command in ((settings, _SET_PLAIN), (secrets, _SET_KEY)):
            if names:
                how = command.format(names[0] if len(names) == 1 else "NAME")
                yield f"  has the settings {', '.join(names)}: export one, or run `{how}`"
        for each in self.variables:
            how = (_SET_PLAIN if each in self.plain else _SET_KEY).format(each)
            yield f"  needs {each}: export it, or run `{how}`"
        yield from (f"  left out {each.what}: {each.why}" for each in self.left_out[:_LISTED])
        if rest := _rest(self.left_out):
            yield f" {rest}: see `dsh plugin show {name}`"

    def to_json(self) -> bytes:
        return json.dumps({"version": VERSION, **self._asdict()}, indent=2).encode()


def account_of(snapshot: Snapshot, name: str) -> Account | None:
    """Read a package's account. None for a Python package, or a damaged wheel (see `doctor`)."""
    if not is_converted(name):
        return None
    try:
        wheel = kept_file(snapshot.profile, snapshot.inventory.pins[name]["wheels"][0])
        with zipfile.ZipFile(wheel) as archive:
            document = json.loads(archive.read(f"{wheel.name.partition('-')[0]}/{FILE}"))
        check_version(document, VERSION, wheel)
        account = Account(**{key: document[key] for key in Account._fields if key in document})
        return account._replace(left_out=[Omission(*each) for each in account.left_out])
    except (OSError, KeyError, TypeError, ValueError, zipfile.BadZipFile):
        return None


def _rest(items: Sequence[object], listed: int = _LISTED) -> str:
    return f" and {len(items) - listed} more" if len(items) > listed else ""
