"""One campaign: after every step a real turn must work, and no plugin's data may have changed."""

import collections
import contextlib
import json
import os
import random
import re
import shutil
import signal
import time
from typing import NamedTuple

from dsh.profiles.packages import short_name
from packages.llm.llm_deepseek.tests.model_server import KEY, ModelServer, says
from tests.campaign.converted import PINNED, UNSOUND, publish_converted, publish_programs
from tests.campaign.habits import (
    FATAL,
    HABITS,
    OF_ISOLATED,
    publish_library,
    publish_plugin,
    publish_runner,
)
from tests.support.damage import DAMAGES
from tests.support.index import Index
from tests.support.launched import publish_sdk, use_registry
from tests.support.namespaces import RIGHTS, available
from tests.support.packages import sdist
from tests.support.profiles import directory, whole_tree
from tests.support.registries import Registry

ISOLATED = ["p5", "p6"]
CONVERTED = ["c0", "c1"]
WITH_SERVER = "c1"
NAMES = ["p0", "p1", "p2", "p3", "p4", *ISOLATED, *CONVERTED]
PRIVATE = {"p3": "first", "p4": "second"}
IMPOSTOR = "9999"
VERBS = {"add": 6, "update": 5, "remove": 2, "enable": 2, "disable": 2, "rollback": 2, "gc": 1}
VERBS |= {"allow": 1, "revoke": 1}
DERIVED = [
    "hosts/*.json",
    "profiles/*/profile.json",
    "profiles/*/generations/*/claims.json",
    "profiles/*/generations/*/envs/*/inventory.json",
    "profiles/*/generations/*/isolated/*/*/inventory.json",
]
DISPOSABLE = [
    "cache/*",
    "hosts/*/fallback",
    "locks",
    "profiles/*/generations/*/envs/*/launchers",
    "profiles/*/generations/*/isolated/*/*/records",
]


class Seen(NamedTuple):
    """What the model's server saw of a turn."""

    plugins: dict[str, str]
    path: str
    full_access: bool
    pins: dict[tuple[str, str], str]
    """The version that each converted plugin's hooks and server ran on."""


def run_campaign(dsh, seed, steps):
    """Returns a count of what happened."""
    with contextlib.ExitStack() as servers:
        names = ["default", *PRIVATE.values()]
        indexes = {name: servers.enter_context(Index(dsh.root / name)) for name in names}
        registry = servers.enter_context(Registry(dsh.root / "registry"))
        campaign = Campaign(dsh, indexes, registry, servers.enter_context(ModelServer()), seed)
        try:
            for _ in range(steps):
                campaign.step()
        except BaseException as error:
            error.add_note("\n".join(["The last steps:", *campaign.log[-60:]]))
            raise
    return campaign.tally


class Campaign:
    def __init__(self, dsh, indexes, registry, server, seed):
        self.dsh, self.indexes, self.registry, self.server = dsh, indexes, registry, server
        self.built = dsh.root / "built"  # which no script may make, since none is granted `build`
        use_registry(dsh, registry)
        self.directory = indexes["default"].directory
        dsh.env["UV_DEFAULT_INDEX"] = indexes["default"].url
        self.chance, self.version = random.Random(seed), 0
        self.log, self.tally, self.habits = [], collections.Counter(), {}
        dsh.env |= {"DEEPSEEK_BASE_URL": server.url, "DEEPSEEK_API_KEY": KEY}
        dsh.write(dsh.cwd / "file", "the tool ran")
        publish_runner(self.directory)
        publish_sdk(self.directory)
        sdist(self.directory, "source", mark=self.built)
        for name in ("lib", "trio"):
            publish_library(self.directory, name, "0", is_sound=True)
        publish_library(self.directory, "click", "1", is_sound=True)
        for name in NAMES:
            dsh.write(dsh.home / "data" / name / "notes", "precious")
            self.publish(name)
        for other in ("default", "first"):
            publish_plugin(indexes[other].directory, "p4", IMPOSTOR, [], server.url)
        self.seen = self.turn()

    def step(self):
        words, data = self.command(), whole_tree(self.dsh.home / "data")
        if self.chance.random() < 0.15:
            self.damage()
        env = {"TOKEN": "t"} if self.chance.random() < 0.6 else {}
        rights = self.chance.choice(["as it is"] * 3 + [*filter(available, RIGHTS)])
        self.log.append(f"dsh {' '.join(words)}  ({rights}; TOKEN {'set' if env else 'unset'})")
        ending = self.attempt(words, env, rights)
        self.log[-1] += f": {ending}"
        self.tally[ending] += 1

        assert whole_tree(self.dsh.home / "data") == data
        before, self.seen = self.seen, self.turn()
        assert len([*self.dsh.home.glob("data/*/*")]) == len(NAMES) and not self.built.exists()
        assert IMPOSTOR not in self.seen.plugins.values()
        if ending == "refused" or "--dry-run" in words or "gc" in words:
            assert self.seen == before
        if "--yes" not in words:
            assert self.seen.path == before.path and self.seen.full_access <= before.full_access
        moved = {x for x, now in self.seen.pins.items() if before.pins.get(x, now) != now}
        assert not moved or "rollback" in words or ("--yes" in words and "update" in words), moved
        self.tally["moved a pin"] += bool(moved)
        self.tally["changed the plugins"] += self.seen.plugins != before.plugins

    def command(self):
        chance = self.chance
        [verb] = chance.choices(list(VERBS), list(VERBS.values()))
        if verb == "gc":
            return ["profile", "gc", "--keep", str(chance.randint(1, 3))]
        yes = ["--yes"] * (chance.random() < 0.7)
        if verb == "rollback":
            return ["profile", "rollback", *yes]
        pool = self.candidates(verb)
        if not pool:
            verb = "update" if verb == "add" else "add"
            pool = self.candidates(verb) or NAMES
        names = chance.sample(pool, min(len(pool), chance.choice([1, 1, 1, 2])))
        if verb in ("allow", "revoke"):
            return ["plugin", verb, names[0], "network"]
        if verb == "add" and names[0] in ISOLATED:  # they go in together, or not at all
            names, yes = [name for name in names if name in ISOLATED], [*yes, "--isolated"]
        elif verb == "add":
            names = [name for name in names if name not in ISOLATED]
        if verb not in ("add", "update"):
            return ["plugin", verb, *names, *yes]
        for name in names:
            self.publish(name)
        if chance.random() < 0.4:
            name, is_sound = chance.choice(["lib", "trio"]), chance.random() < 0.6
            publish_library(self.directory, name, str(self.version), is_sound)
            self.log.append(f"published {name} {self.version}, sound: {is_sound}")
            names = chance.choice([names, [], [name]]) if verb == "update" else names
        dry_run = ["--dry-run"] * (chance.random() < 0.15)
        private = [PRIVATE[name] for name in sorted(names, reverse=True) if name in PRIVATE]
        sources = [f"--index={self.indexes[each].url}" for each in private if verb == "add"]
        if verb == "add" and WITH_SERVER in names:
            sources.append(f"--set=mcp:{WITH_SERVER}.servers.{WITH_SERVER}_s.allow=true")
        specs = [str(self.dsh.root / x) if verb == "add" and x in CONVERTED else x for x in names]
        return ["plugin", verb, *specs, *sources, *yes, *dry_run]

    def candidates(self, verb):
        live = json.loads((directory(self.dsh) / "profile.json").read_text())["live"]
        manifest = (directory(self.dsh) / f"generations/{live}/manifest.json").read_text()
        added = {short_name(each["name"]) for each in json.loads(manifest)["requirements"]}
        running = self.seen.plugins.keys()
        names = {"add": {*NAMES} - added, "enable": added - running, "disable": running}
        names |= dict.fromkeys(("allow", "revoke"), added & {*ISOLATED, *CONVERTED})
        return sorted({*NAMES} & names.get(verb, added))

    def publish(self, name):
        self.version += 1
        if name in CONVERTED:
            habits = self.chance.sample(list(PINNED), self.chance.choice([0, 1, 2]))
            habits += self.chance.sample(list(UNSOUND), self.chance.random() < 0.4)
            version = str(self.version)
            publish_programs(self.directory, self.registry, version, self.built)
            publish_converted(self.dsh.root, name, version, habits, name == WITH_SERVER)
            self.log.append(f"published {name} {version}: {', '.join(habits)}")
            self.habits[name, version] = habits
            return
        isolated = name in ISOLATED
        habits = self.chance.sample(
            list(OF_ISOLATED if isolated else HABITS), self.chance.choice([0, 1, 1, 2, 2, 3])
        )
        habits += self.chance.sample(list(FATAL), self.chance.random() < 0.15)
        index = self.indexes[PRIVATE.get(name, "default")]
        publish_plugin(index.directory, name, str(self.version), habits, self.server.url, isolated)
        self.log.append(f"published {name} {self.version}: {', '.join(habits)}")

    def damage(self):
        pattern = self.chance.choice([*DERIVED, *DISPOSABLE])
        how = self.chance.choice(list(DAMAGES)) if pattern in DERIVED else "deleted"
        for path in self.dsh.home.glob(pattern):
            shutil.rmtree(path) if path.is_dir() else DAMAGES[how](path)
        self.log.append(f"{pattern}: {how}")
        self.tally["damaged first"] += 1

    def attempt(self, words, env, rights):
        """Run the command, perhaps killing it at a random moment. Returns how it ended."""
        dsh, plain = self.dsh, self.dsh.command
        seconds = self.chance.uniform(0, 1) if self.chance.random() < 0.2 else None
        dsh.command = [*RIGHTS[rights], *plain]
        try:
            with dsh.start(*words, env=env) as process:
                if seconds is not None:
                    time.sleep(seconds)
                    with contextlib.suppress(ProcessLookupError):
                        os.killpg(process.pid, signal.SIGKILL)
                said = process.communicate(timeout=180)[1]
        finally:
            dsh.command = plain
        assert "Traceback" not in said and "raised by dsh itself" not in said, said
        return {0: "accepted", 1: "refused", -signal.SIGKILL: "killed"}[process.returncode]

    def turn(self):
        """A real turn, in a shell that has every variable."""
        self.server.requests.clear()
        calls = [*((name, name, {}) for name in ISOLATED), ("c1", "read", {"file_path": "file"})]
        calls.insert(0, ("s", f"mcp__{WITH_SERVER}_s__version", {}))
        self.server.replies[:] = [says(calls=calls), says("Done")]
        (self.dsh.cwd / "said").write_text("")
        downloads = len(self.registry.logins)
        lingers = {"LINGER": "1"} if self.chance.random() < 0.1 else {}
        self.dsh("run", "go", env={"TOKEN": "t"} | lingers)
        request = self.server.requests[-1]
        system, *_, served, first, second, result = request.body["messages"]
        assert result["role"] == "tool" and "the tool ran" in result["content"]
        for said in (first["content"], second["content"]):
            assert re.search("^confined$|UNKNOWN_TOOL|ended its process", said), said
            self.tally["calls to isolated plugins"] += "UNKNOWN_TOOL" not in said
        tools = (each["function"] for each in request.body["tools"])
        plugins = {each["name"]: each["description"] for each in tools if each["name"] in NAMES}
        versions, pins = self.converted(served["content"])
        assert len(self.registry.logins) == downloads
        has_full_access = "Permissions: full access" in system["content"]
        return Seen(plugins | versions, request.path, has_full_access, pins)

    def converted(self, served):
        """Each converted plugin's version, and its pins. All of a plugin must run, or none."""
        lines = [line.split() for line in (self.dsh.cwd / "said").read_text().splitlines()]
        versions = {name: version for name, what, version in lines if what == "version"}
        pins = {(name, what): version for name, what, version in lines if what != "version"}
        for name, version in versions.items():
            expected = PINNED.keys() & self.habits[name, version]
            assert len(expected) == sum(each == name for each, _ in pins), (name, pins)
        assert re.search(r"^\d+\.0\.0$" if WITH_SERVER in versions else "UNKNOWN_TOOL", served), (
            served
        )
        if WITH_SERVER in versions:
            pins[WITH_SERVER, "server"] = served
        self.tally["runs of pinned programs"] += len(pins)
        return versions, pins
