"""`dsh setup`: a model, its key, the sandbox and catalogs. Each step is saved whole, or not."""

import os
import sys
from collections.abc import Mapping, Sequence
from functools import cached_property

import click

from dsh.cli import common
from dsh.cli.catalog import add_catalog
from dsh.cli.common import Command, Usage
from dsh.cli.keys import checked_key, store_key, typed_key
from dsh.cli.options import parse_model
from dsh.core.errors import DshError, did_you_mean
from dsh.core.keys import KeyStore
from dsh.core.llm.providers import PROVIDERS, Provider
from dsh.core.redaction import redact
from dsh.core.terminal import has_terminal, report_error, show, warn
from dsh.plugin_manager.commands.model import choose_model
from dsh.plugin_manager.fetch.catalogs import stored
from dsh.plugin_manager.fetch.catalogs.stored import WELL_KNOWN
from dsh.plugin_manager.store.live import open_profile
from dsh.plugin_manager.trial.runner import Trial, TrialOptions, run_trial
from dsh.profiles.boot.plan import Plan, make_plan
from dsh.profiles.home import Profile
from dsh.profiles.patches.values import value_at

_KNOWN = {each.name: each for each in PROVIDERS}
_OWN_ROUTE_KEYS = ("baseURL", "apiKeyEnv")


@click.command(context_settings={"allow_extra_args": True}, cls=Command)
@click.option("--provider", metavar="NAME", help=f"One of {', '.join(_KNOWN)}, or your own route.")
@click.option("--model", metavar="[PROVIDER/]MODEL", help="[default: the provider's usual one]")
@click.option("--key-stdin", is_flag=True, help="Store the provider's key, from standard input.")
@click.option("--check-sandbox", is_flag=True, help="Exit 1 unless the sandbox works in full.")
@click.option(
    "--catalog",
    "catalogs",
    metavar="NAME|SOURCE",
    multiple=True,
    help=f"Fetch a catalog: {', '.join(WELL_KNOWN)}, or any source. Repeatable.",
)
@click.option("--no-input", is_flag=True, help="Ask nothing, even in a terminal.")
def setup(
    provider: str | None,
    model: str | None,
    key_stdin: bool,
    check_sandbox: bool,
    catalogs: tuple[str, ...],
    no_input: bool,
) -> int:
    """Choose a model, store its key, check the sandbox and add catalogs.

    In a terminal it asks, step by step. With options it takes only their steps, and with no
    terminal and no option it shows what is set.
    """
    if click.get_current_context().args:  # not repeated, since it may be a key
        hint = "paste a key when `dsh setup` asks, or pipe it into `dsh setup --key-stdin`"
        raise Usage("this takes only options", hint)
    steps, may_ask = Setup(common.profile()), has_terminal(sys.stderr) and not no_input
    has_steps = provider or model or key_stdin or check_sandbox or catalogs
    if may_ask and not has_steps:
        is_done = steps.ask_all()
        show('\nNext: `dsh` opens the chat, and `dsh "TASK"` runs one task.')
        return int(not is_done)
    choice = steps.choice_of(provider, model)
    if key_stdin:
        steps.read_key(choice[0])
    elif may_ask and (provider or model) and steps.lacks_key(choice[0]):
        steps.ask_key(choice[0])
    steps.save_model(choice)
    is_fetched = steps.add_catalogs(catalogs)
    is_confined = steps.report(sandbox=check_sandbox or not has_steps)
    if steps.lacks_key(choice[0]):
        warn("the model has no key yet", "pipe it into `dsh setup --key-stdin`, or export it")
    return int(not is_fetched or (check_sandbox and not is_confined))


def set_up_if_keyless(plan: Plan) -> bool:
    """Run the setup before a chat whose model has no key. Returns whether it ran."""
    route, _ = plan.model() or ("", "")
    steps = Setup(plan.snapshot.users.profile, plan)
    keys = plan.rows.get("credentials")  # a user's own may have keys from elsewhere
    if not (keys and keys.name == "credentials" and route in _KNOWN and steps.lacks_key(route)):
        return False
    if steps.has_own_adapter(route):  # it finds its key in its own way
        return False
    show(f"There is no key for {route} yet, so `dsh setup` comes first. Ctrl-C leaves.\n")
    if plan.model() != steps.model:  # it is for this run, and is not to be saved
        steps.ask_key(route)
    else:
        steps.ask_all()
    show("")
    return True


class Setup:
    def __init__(self, profile: Profile, plan: Plan | None = None) -> None:
        self._profile, self._plan = profile, plan or make_plan(open_profile(profile))

    @cached_property
    def model(self) -> tuple[str, str]:
        return choose_model(self._profile, None, ())[0]

    @cached_property
    def _trial(self) -> Trial:
        return run_trial(self._plan, TrialOptions(libraries=False, sandbox=True))

    def ask_all(self) -> bool:
        """Take every step. Returns whether the model has its key, and each catalog was fetched."""
        self.report(sandbox=False)
        choice = self._ask_model(self._ask_provider())
        self.ask_key(choice[0])
        self.save_model(choice)  # after its key, so that Ctrl-C there keeps a model that works
        show("")
        self._report_sandbox()
        is_fetched = self.add_catalogs(self._ask_catalogs())
        show("")
        self.report(sandbox=False)
        return is_fetched and not self.lacks_key(choice[0])

    def choice_of(self, route: str | None, model: str | None) -> tuple[str, str]:
        """Complete `--provider` and `--model` from what is set, and from the provider's usual."""
        if not route:
            route, model = parse_model(click.get_current_context(), None, model) or self.model
        if route not in (*_KNOWN, self.model[0]) and route not in self._trial.facts.routes:
            routes = [*dict.fromkeys([*_KNOWN, *self._trial.facts.routes])]
            message = f"there is no provider {route!r}{did_you_mean(route, routes)}"
            raise Usage(message, f"choose one of {', '.join(routes)}")
        if not (model := model or next(iter(self._models(route)), None)):
            raise Usage(f"dsh knows no model of {route}", "name one with --model")
        return route, _without_route(route, model)

    def save_model(self, choice: tuple[str, str]) -> None:
        if choice != self.model:
            self.model = choose_model(self._profile, choice, ())[0]

    def lacks_key(self, route: str) -> bool:
        name = self._key_name(route)
        return name is not None and not self._key_place(name)

    def has_own_adapter(self, route: str) -> bool:
        """Whether a plugin other than the usual one serves a provider's route. It takes a boot."""
        owner = self._trial.facts.routes.get(route)
        usual = [x.owner for x in self._plan.steps.values() if x.package == _KNOWN[route].package]
        return owner is not None and owner not in usual

    def read_key(self, route: str) -> None:
        provider = self._provider(route)  # its first name wins over one that is in use
        if not (name := provider.key_name if provider else self._key_name(route)):
            hint = "leave out --key-stdin; `dsh keys set NAME` stores a key by its name"
            raise Usage(f"dsh knows of no key for {route}", hint)
        self._store_key(name, checked_key(typed_key(name), "pipe in the key alone"))

    def ask_key(self, route: str) -> None:
        name, provider = self._key_name(route), self._provider(route)
        if name is None:
            if provider and not provider.key_name:
                show(f"\n{provider.title} needs no key, but must be running: {provider.url}")
            return
        if _is_exported(name):
            show(f"\n{name} is in the environment, and is used from there.")
            return
        is_stored = bool(self._key_place(name))
        show(f"\nGet a key at {provider.url}" if provider and not is_stored else "")
        question = f"{name} (hidden; Enter {'keeps the stored key' if is_stored else 'skips'})"
        while typed := typed_key(question):
            try:
                return self._store_key(name, checked_key(typed, ""))
            except Usage as error:
                show(error.message)

    def add_catalogs(self, wanted: Sequence[str]) -> bool:
        """Fetch each. Returns whether all came: one that is out of reach does not stop the rest."""
        is_fetched = True
        for each in dict.fromkeys(wanted):
            try:
                if each not in WELL_KNOWN:
                    add_catalog(each, None)
                elif each not in stored.names(self._profile.home):
                    add_catalog(WELL_KNOWN[each].source, each)
            except DshError as error:
                report_error(error.message, error.hint)
                is_fetched = False
        return is_fetched

    def report(self, sandbox: bool) -> bool:
        """Print what is set. Returns whether the sandbox was checked, and works in full."""
        route, model = self.model
        common.out(f"Model:    {route}/{model}")
        if name := self._key_name(route):
            common.out(f"Key:      {name}, {self._key_place(name) or 'not set'}")
        common.out(f"Catalogs: {', '.join(stored.names(self._profile.home)) or 'none'}")
        return sandbox and self._report_sandbox()

    def _report_sandbox(self) -> bool:
        facts = self._trial.facts
        backend, about = facts.sandbox or (None, ["It did not start; see `dsh doctor`."])
        common.out(f"Sandbox:  {backend}" if backend else f"Sandbox:  none. {' '.join(about)}")
        if facts.sandbox_trouble:
            warn(*facts.sandbox_trouble)
        return bool(backend) and not facts.sandbox_trouble

    def _ask_provider(self) -> str:
        current = self.model[0]
        notes = {} if current in _KNOWN else {current: "Your own"}
        with_key = []
        for route, provider in _KNOWN.items():
            notes[route] = provider.title
            if (name := self._key_name(route)) and (place := self._key_place(name)):
                notes[route] += f" ({name} is {place})"
                with_key.append(route)
        default = with_key[0] if with_key and self.lacks_key(current) else current
        _list("Which provider?", notes)
        while (route := _chosen(_ask("Provider", default).lower(), notes)) not in notes:
            show("Type a number or a name from the list.")
        return route

    def _ask_model(self, route: str) -> tuple[str, str]:
        models = dict.fromkeys(self._models(route), "")
        _list("Which model? You can also type the name of another.", models)
        while True:
            model = _chosen(_ask("Model", next(iter(models))), models)
            # A key that was pasted one question early must not be saved as the model.
            if len(model.split()) == 1 and not model.isdigit() and redact(model) == model:
                return route, _without_route(route, model)
            show("Type a number from the list, or a model's name.")

    def _ask_catalogs(self) -> list[str]:
        added = stored.names(self._profile.home)
        notes = {name: each.about for name, each in WELL_KNOWN.items() if name not in added}
        if not notes:
            return []
        _list("Catalogs are lists of plugins to search. Fetch any of these from GitHub?", notes)
        while True:
            words = _ask("Catalogs, such as 1 2, or all", "none").lower().replace(",", " ").split()
            if words in (["none"], ["no"], ["n"], ["all"]):
                return [*notes] if words == ["all"] else []
            if {*(wanted := [_chosen(word, notes) for word in words])} <= notes.keys():
                return wanted
            show("Type numbers or names from the list.")

    def _models(self, route: str) -> list[str]:
        """List the models to offer, the one in use first."""
        current = [self.model[1]] if route == self.model[0] else []
        return [*current, *(_KNOWN[route].models if route in _KNOWN else ())]

    def _own_config(self, route: str) -> Mapping[str, object] | None:
        """Return the config of a row by which the user serves `route` from their own address."""
        for step in self._plan.steps.values():
            served = step.config.get("route", PROVIDERS[0].name)
            has_own = (isinstance(value_at(step.config, (x,)), str) for x in _OWN_ROUTE_KEYS)
            if step.package == PROVIDERS[0].package and served == route and any(has_own):
                return step.config
        return None

    def _provider(self, route: str) -> Provider | None:
        return None if self._own_config(route) else _KNOWN.get(route)

    def _key_name(self, route: str) -> str | None:
        config = self._own_config(route) or {}
        if isinstance(name := value_at(config, ("apiKeyEnv",)), str):
            return name
        # Only the default route keeps its usual key at another address.
        provider = PROVIDERS[0] if route == PROVIDERS[0].name else self._provider(route)
        if provider is None:
            return None
        return next(filter(self._key_place, provider.key_names), provider.key_name)

    def _key_place(self, name: str) -> str | None:
        if _is_exported(name):
            return "in the environment"
        return "stored" if name in KeyStore(self._profile.home).read() else None

    def _store_key(self, name: str, key: str) -> None:
        store_key(name, key)
        if _is_exported(name):
            warn(f"{name} is also in the environment, which comes first", f"unset {name}")


def _without_route(route: str, model: str) -> str:
    """Accept PROVIDER/MODEL for MODEL, unless a gateway's own names of models have that form."""
    is_gateway = route not in _KNOWN or "/" in _KNOWN[route].models[0]
    return model if is_gateway and model.count("/") < 2 else model.removeprefix(f"{route}/")


def _is_exported(name: str) -> bool:
    return bool(os.environ.get(name, "").strip())


def _list(heading: str, notes: Mapping[str, str]) -> None:
    width = max(map(len, notes))
    show(f"\n{heading}")
    for number, (name, note) in enumerate(notes.items(), 1):
        show(f"  {number}  {name:<{width}}  {note}".rstrip())


def _ask(question: str, default: str) -> str:
    return str(click.prompt(question, default, err=True)).strip() or default


def _chosen(answer: str, names: Mapping[str, str]) -> str:
    """Turn a number from a list into its name. Any other answer stays as it is."""
    return {str(number): name for number, name in enumerate(names, 1)}.get(answer, answer)
