"""One campaign: after every step a real turn must work, and no plugin's data may have changed."""

import collections
import contextlib
import os
import random
import shutil
import signal
import time
from typing import NamedTuple

from packages.llm.llm_deepseek.tests.model_server import KEY, says
from tests.campaign.habits import HABITS, publish_library, publish_plugin, publish_runner
from tests.support.damage import DAMAGES
from tests.support.namespaces import RIGHTS, available
from tests.support.profiles import whole_tree

NAMES = ["p0", "p1", "p2", "p3", "p4"]
VERBS = {"add": 6, "update": 5, "remove": 2, "enable": 2, "disable": 2, "rollback": 2, "gc": 1}
DERIVED = [
    "hosts/*.json",
    "profiles/*/profile.json",
    "profiles/*/generations/*/claims.json",
    "profiles/*/generations/*/envs/*/inventory.json",
]
DISPOSABLE = ["cache/*", "hosts/*/fallback", "locks"]


class Seen(NamedTuple):
    """What the model's server saw of a turn."""

    plugins: dict[str, str]
    path: str
    full_access: bool


class Campaign:
    def __init__(self, dsh, index, server, seed):
        self.dsh, self.directory, self.server = dsh, index.directory, server
        self.chance, self.version = random.Random(seed), 0
        self.log, self.tally = [], collections.Counter()
        dsh.env |= {"DEEPSEEK_BASE_URL": server.url, "DEEPSEEK_API_KEY": KEY}
        dsh.write(dsh.cwd / "file", "the tool ran")
        publish_runner(self.directory)
        for name in ("lib", "trio"):
            publish_library(self.directory, name, "0", is_sound=True)
        for name in NAMES:
            dsh.write(dsh.home / "data" / name / "notes", "precious")
            self.publish(name)
        self.seen = self.turn()

    def run(self, steps):
        for _ in range(steps):
            try:
                self.step()
            except BaseException as error:
                error.add_note("\n".join(["The last steps:", *self.log[-40:]]))
                raise

    def step(self):
        if self.chance.random() < 0.15:
            self.damage()
        words, data = self.command(), whole_tree(self.dsh.home / "data")
        env = {"TOKEN": "t"} if self.chance.random() < 0.6 else {}
        rights = self.chance.choice(["as it is"] * 3 + [*filter(available, RIGHTS)])
        self.log.append(f"dsh {' '.join(words)}  ({rights}; TOKEN {'set' if env else 'unset'})")
        ending = self.attempt(words, env, rights)
        self.log[-1] += f": {ending}"
        self.tally[ending] += 1

        assert whole_tree(self.dsh.home / "data") == data
        before, self.seen = self.seen, self.turn()
        if ending == "refused" or "--dry-run" in words or "gc" in words:
            assert self.seen == before
        if "--yes" not in words:
            assert self.seen.path == before.path and self.seen.full_access <= before.full_access
        self.tally["changed the plugins"] += self.seen.plugins != before.plugins

    def command(self):
        chance = self.chance
        [verb] = chance.choices(list(VERBS), list(VERBS.values()))
        if verb == "gc":
            return ["profile", "gc", "--keep", str(chance.randint(1, 3))]
        yes = ["--yes"] * (chance.random() < 0.5)
        if verb == "rollback":
            return ["profile", "rollback", *yes]
        running = [name for name in NAMES if name in self.seen.plugins]
        others = [name for name in NAMES if name not in running]
        pool = (others if verb in ("add", "enable") else running) or NAMES
        names = chance.sample(pool, min(len(pool), chance.choice([1, 1, 1, 2])))
        if verb not in ("add", "update"):
            return ["plugin", verb, *names, *yes]
        for name in names:
            self.publish(name)
        if chance.random() < 0.4:
            name, is_sound = chance.choice(["lib", "trio"]), chance.random() < 0.6
            publish_library(self.directory, name, str(self.version), is_sound)
            self.log.append(f"published {name} {self.version}, sound: {is_sound}")
            names = chance.choice([names, [], [name]]) if verb == "update" else names
        dry_run = ["--dry-run"] * (chance.random() < 0.2)
        return ["plugin", verb, *names, *yes, *dry_run]

    def publish(self, name):
        self.version += 1
        habits = self.chance.sample(list(HABITS), self.chance.choice([0, 1, 1, 2, 2, 3]))
        publish_plugin(self.directory, name, str(self.version), habits, self.server.url)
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
        seconds = self.chance.uniform(0, 0.7) if self.chance.random() < 0.2 else None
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
        self.server.replies[:] = [says(calls=[("c1", "read", {"file_path": "file"})]), says("Done")]
        lingers = {"LINGER": "1"} if self.chance.random() < 0.1 else {}
        self.dsh("run", "go", env={"TOKEN": "t"} | lingers)
        request = self.server.requests[-1]
        system, *_, result = request.body["messages"]
        assert result["role"] == "tool" and "the tool ran" in result["content"]
        tools = (each["function"] for each in request.body["tools"])
        plugins = {each["name"]: each["description"] for each in tools if each["name"] in NAMES}
        return Seen(plugins, request.path, "Permissions: full access" in system["content"])
