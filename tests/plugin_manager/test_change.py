"""Seeded random walks over the commands, against a model that fits on one screen."""

import random

import pytest

from tests.support.crashes import booted_state
from tests.support.packages import wheel
from tests.support.profiles import plugins


class Model:
    def __init__(self):
        self.generations, self.live = {1: ({}, None)}, 1

    @property
    def state(self):
        return self.generations[self.live][0]

    def change(self, name, entry):
        state = {key: value for key, value in (self.state | {name: entry}).items() if value}
        if state != self.state:
            self.generations[max(self.generations) + 1] = (state, self.live)
            self.go_to(max(self.generations))

    def go_to(self, number):
        self.live = number
        kept = {*sorted(self.generations)[-10:], number, self.generations[number][1]}
        self.generations = {key: each for key, each in self.generations.items() if key in kept}

    def rollback(self):
        parent = self.generations[self.live][1] or 0
        earlier = [number for number in self.generations if number <= parent]
        self.go_to(max(earlier, default=self.live))
        return bool(earlier)


@pytest.mark.parametrize("seed", range(2))
def test_the_profile_agrees_with_the_model(dsh, index, seed):
    chance, model = random.Random(seed), Model()
    latest, broken = dict.fromkeys("abc", 1), set()
    for name in latest:
        wheel(index.directory, name, "1")
    verbs = ["add", "update", "remove", "enable", "disable", "rollback"] * 3
    chance.shuffle(verbs)
    for verb in ["add", "add", *verbs]:
        name = chance.choice("abc" if verb == "add" else list(model.state) or "a")
        if verb in ("add", "update") and chance.random() < 0.7:
            latest[name] += 1
            is_broken = chance.random() < 0.3
            broken |= {(name, str(latest[name]))} if is_broken else set()
            wheel(index.directory, name, str(latest[name]), **{"code": "1/0"} if is_broken else {})
        if verb == "rollback":
            dsh("profile", "rollback", code=0 if model.rollback() else 1)
        elif name in model.state or verb == "add":
            version, enabled = model.state.get(name, (str(latest[name]), True))
            entry = {
                "add": (version, enabled),
                "update": (str(latest[name]), enabled),
                "remove": None,
                "enable": (version, True),
                "disable": (version, False),
            }[verb]
            boots = not (entry and entry[1] and (name, entry[0]) in broken)
            dsh("plugin", verb, name, code=0 if boots else 1)
            if boots:
                model.change(name, entry)
        assert plugins(dsh) == model.state
    assert booted_state(dsh) == {name: version for name, (version, on) in model.state.items() if on}
    history = dsh("profile", "history", "--json").json()
    assert {x["generation"]: x["live"] for x in history} == {
        n: n == model.live for n in model.generations
    }
