"""Add every plugin of the given checkouts with `dsh plugin add`, and count those that are whole.

No turn is run. A part counts as taken if the wheel that dsh kept has its files and a row that
loads it. A part that is not taken must be named in the wheel's account, or it went in silence.
"""

import argparse
import json
import os
import re
import shutil
import socket
import sys
import tempfile
import zipfile
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import yaml

from bench.inventory import BOUND, SERVER_FIELDS, Part, Plugin, survey
from bench.measure import Failed, environment, run

_BATCH = 16  # plugins to a command, which saves most of the time

_COLUMNS = ("Plugins", "Another client could run", "Whole", "Silently incomplete", "Elsewhere")

# Files that no part needs. An .npmrc is for the installer, and dsh installs by the user's settings.
_LITTER = r"(.*/)?(\.git|\.DS_Store|__pycache__|node_modules|\.npmrc)(/.*)?"


class Installed(NamedTuple):
    files: set[str]
    rows: Mapping[str, Any]
    """The config of each row, by the part of its id before the colon."""
    left_out: list[str]
    uninstalled: Sequence[str] = ()
    """dsh's words on the packages that a server or hook needs, if it could not get them."""

    def has(self, part: Part, others: Sequence[Part]) -> bool:
        text = self.rows.get("skills", {})
        path = PurePosixPath(part.name)
        match part.kind:
            case "skill":
                places = {str(path.parent), str(path.parent.parent)}
                return part.name in self.files and not places.isdisjoint(text.get("skills", []))
            case "command" | "agent":
                is_loaded = any(map(path.is_relative_to, text.get(f"{part.kind}s", [])))
                return part.name in self.files and is_loaded and path.suffix in (".md", ".toml")
            case "rule":
                return part.name in self.files & {x["path"] for x in text.get("rules", [])}
            case "program":
                return part.name in self.files and path.name in text.get("programs", [])
            case "file":
                return part.name in self.files
            case "hook":  # dsh rewrites a hook's command, so they are counted by event
                hooks = self.rows.get("hooks", {}).get("hooks", {}).values()
                taken = sum(x.get("nativeEvent", x["event"]) == part.name for x in hooks)
                return taken >= sum(x[:2] == part[:2] for x in others)
            case "server" | "server's field":
                # dsh puts the plugin's name first, and may cut the whole and end it with a hash.
                servers = self.rows.get("mcp", {}).get("servers", {})
                whole = [x for name, x in servers.items() if name.endswith(f"_{part.name}")]
                cut = [x for name, x in servers.items() if re.search("-[0-9a-f]{6}$", name)]
                is_all = len(servers) >= sum(x.kind == "server" for x in others)
                fitting = whole or (cut if is_all else [])
                return any(not part.detail or SERVER_FIELDS[part.detail] in x for x in fitting)
        return False

    def names(self, part: Part) -> bool:
        """Whether the account says that the part was left out."""
        if part.kind == "hook":
            return any(
                x.startswith((f"a hook on {part.name}:", "its hooks")) for x in self.left_out
            )
        if part.kind.startswith("server"):
            server = f"the MCP server {part.name!r}:"
            starts = (server, f"`{part.detail}` of {server}")
            return any(line.startswith(starts) for line in self.left_out)
        if part.kind == "front matter":
            return any(
                x.startswith(f"`{part.detail}` in") and part.name in x for x in self.left_out
            )
        if not part.name:
            return any(part.kind in line for line in self.left_out)
        named = {x.rstrip("/") for line in self.left_out for x in line.split(": ")[0].split(", ")}
        path = PurePosixPath(part.name)
        return not named.isdisjoint(map(str, [path, *path.parents]))


class Verdict(NamedTuple):
    name: str
    is_portable: bool
    """Whether another client could run it: it has parts, and none is bound to its own agent."""
    missing: list[str]
    silent: list[str]


def judge(plugin: Plugin, outcome: Installed | str) -> Verdict:
    """`outcome` is what was installed, or the error with which dsh refused the plugin."""
    agent = outcome.rows.get("skills", {}).get("agent") if isinstance(outcome, Installed) else ""
    parts = _expected(plugin, agent)
    is_portable = bool(parts) and not any(each.kind in BOUND for each in parts)
    if isinstance(outcome, str):
        return Verdict(plugin.name, is_portable, [f"refused: {outcome}"], [])
    paths = {each.name for each in parts}
    files = [Part("file", path) for path in _files(plugin.root) if path not in paths]
    missing = [each for each in (*parts, *files) if not outcome.has(each, parts)]
    silent = [each for each in missing if not outcome.names(each)]
    lacks = [*map(str, missing), *outcome.uninstalled]
    return Verdict(plugin.name, is_portable, lacks, [*map(str, silent)])


def _expected(plugin: Plugin, agent: str | None) -> list[Part]:
    """Return the parts for `agent`, and what only the plugin's other manifests have.

    So dsh gains nothing by choosing a poor manifest. Each agent needs its own copy of a hook, a
    command or a context file, and one copy is enough.
    """
    by_agent = plugin.parts_by_agent()
    parts = by_agent.pop(agent or "", None) or by_agent.pop(max(by_agent, default=""), [])
    for others in by_agent.values():
        kinds = {each.kind for each in parts}
        kinds |= {"rule"} if "hook" in kinds else set()  # a hook can give what a context file does
        stems = {(each.kind, _stem(each)) for each in parts}
        parts += [
            each
            for each in others
            if (each.kind, _stem(each)) not in stems
            and not (each.kind in ("hook", "rule") and each.kind in kinds)
        ]
    return parts


def _stem(part: Part) -> str:
    path = PurePosixPath(part.name)
    return path.parent.name if part.kind == "skill" else path.name.partition(".")[0]


def _files(root: Path) -> Iterator[str]:
    for directory, _, names in os.walk(root):
        paths = (os.path.relpath(Path(directory, name), root) for name in names)
        yield from (path for path in paths if not re.fullmatch(_LITTER, path))


class Installer:
    """Adds plugins in a scratch home. Every host but `reach` is behind a proxy that refuses."""

    def __init__(self, home: Path, nowhere: str, reach: Sequence[str]) -> None:
        proxies = dict.fromkeys(("http_proxy", "https_proxy", "all_proxy"), nowhere)
        proxies["no_proxy"] = ",".join(reach)
        proxies |= {name.upper(): value for name, value in proxies.items()}
        self._env = environment(DSH_HOME=home, GIT_ALLOW_PROTOCOL="file", **proxies)
        self._home, self._catalog = home, ""

    def add_catalog(self, file: Path) -> None:
        self._dsh("catalog", "add", str(file))
        self._catalog = json.loads(file.read_bytes())["name"]

    def add(self, plugins: Sequence[Plugin]) -> list[Installed | str]:
        """Add plugins with one command, or else each with its own, to learn which was refused."""
        # Numbers for names, since a manifest may call its plugin anything.
        names = [each.entry.get("name") or f"p{number}" for number, each in enumerate(plugins)]
        specs = (
            f"{name}@{self._catalog}" if each.entry else f"{name} @ {each.root}"
            for name, each in zip(names, plugins, strict=True)
        )
        try:
            self._dsh("plugin", "add", "--yes", *specs)
            return [self._installed(name) for name in names]
        except Failed as error:
            cause = str(error).rpartition("dsh: error: ")[2].partition("\nhint:")[0]
        finally:
            shutil.rmtree(self._home / "profiles", ignore_errors=True)  # the next add starts afresh
        if len(plugins) == 1:
            return [" ".join(cause.split()).replace(str(plugins[0].root), ".")[:300]]
        return [outcome for each in plugins for outcome in self.add([each])]

    def _installed(self, name: str) -> Installed:
        module = "dsh_converted_" + re.sub(r"[^a-z0-9]+", "_", name.lower())
        installed = read_wheel(next(self._home.rglob(f"{module}-*.whl")))
        if installed.rows.keys() <= {"skills"}:
            return installed
        named = json.loads(self._dsh("plugin", "show", "--json", name)).get("left_out", [])
        of_pins = named[len(installed.left_out) :]
        lacking = [x[:300] for x in of_pins if not x.startswith("the install scripts")]
        return installed._replace(uninstalled=lacking)

    def _dsh(self, *words: str) -> str:
        return run(sys.executable, "-m", "dsh", *words, cwd=self._home.parent, env=self._env).out


def read_wheel(path: Path) -> Installed:
    module = path.name.partition("-")[0]
    with zipfile.ZipFile(path) as wheel:
        (patch,) = yaml.safe_load(wheel.read(f"{module}/patch.yml"))
        account = json.loads(wheel.read(f"{module}/account.json"))
        files = {"/".join(each.split("/")[2:]) for each in wheel.namelist()}
    rows = {row["id"].partition(":")[0]: row["config"] for row in patch["insert"]}
    return Installed(files, rows, [f"{what}: {why}" for what, why, _ in account["left_out"]])


def _batches(plugins: Sequence[Plugin]) -> Iterator[list[Plugin]]:
    """Put plugins of text alone together. The others are the ones that dsh may refuse."""
    plain: list[Plugin] = []
    for plugin in plugins:
        kinds = {part.kind for parts in plugin.parts_by_agent().values() for part in parts}
        if "server" in kinds or kinds.isdisjoint({"skill", "command", "agent"}):
            yield [plugin]
        else:
            plain.append(plugin)
    yield from (plain[start : start + _BATCH] for start in range(0, len(plain), _BATCH))


def report(verdicts: Mapping[str, list[Verdict]], elsewhere: Mapping[str, int]) -> bool:
    """Print the plugins that are not whole, and the table. Return whether the target is met."""
    rows = {}
    for repository, found in verdicts.items():
        for each in found:
            if each.silent:
                print(f"SILENT {repository}/{each.name}: {_some(each.silent)}")
            elif each.missing:
                label = "not whole" if each.is_portable else "for one agent only"
                print(f"{label}: {repository}/{each.name}: {_some(each.missing)}")
        portable = [each for each in found if each.is_portable]
        whole, silent = sum(not x.missing for x in portable), sum(bool(x.silent) for x in found)
        counts = len(found), len(portable), whole, silent, elsewhere[repository]
        rows[repository] = Counter(dict(zip(_COLUMNS, counts, strict=True)))
    rows["All"] = total = sum(rows.values(), Counter())
    print(f"\n| Repository | {' | '.join(_COLUMNS)} |\n|---|{'--:|' * len(_COLUMNS)}")
    for repository, row in rows.items():
        print(f"| {repository} | {' | '.join(str(row[each]) for each in _COLUMNS)} |")
    share = total["Whole"] / max(total["Another client could run"], 1)
    print(f"\n{share:.1%} of those that another client could run are whole. The target is 95%.")
    return share >= 0.95 and not total["Silently incomplete"]


def _some(parts: Sequence[str]) -> str:
    return "; ".join(parts[:5]) + (f"; and {len(parts) - 5} more" if len(parts) > 5 else "")


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.census", description=__doc__)
    parser.add_argument("checkouts", nargs="+", type=Path)
    hint = "a host of your package indexes, for the servers' packages; no other host is reached"
    parser.add_argument("--reach", action="append", default=[], metavar="HOST", help=hint)
    options = parser.parse_args()
    verdicts: dict[str, list[Verdict]] = {}
    elsewhere = {}
    with tempfile.TemporaryDirectory() as scratch, socket.socket() as port:
        port.bind(("127.0.0.1", 0))  # ours, and never listening: whatever calls it is refused
        nowhere = f"http://127.0.0.1:{port.getsockname()[1]}"
        for top in map(Path.resolve, options.checkouts):
            catalog, plugins, elsewhere[top.name] = survey(top)
            print(f"{top.name}: adding {len(plugins)} plugins", file=sys.stderr)
            installer = Installer(Path(scratch, top.name), nowhere, options.reach)
            if catalog:
                installer.add_catalog(catalog)
            verdicts[top.name] = [
                verdict
                for batch in _batches(plugins)
                for verdict in map(judge, batch, installer.add(batch))
            ]
    return 0 if report(verdicts, elsewhere) else 1


if __name__ == "__main__":
    sys.exit(main())
