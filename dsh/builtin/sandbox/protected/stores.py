"""Where credentials are kept on a user's machine, and which of those places are hidden."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from dsh import Context
from dsh.builtin.sandbox.protected.settings import (
    FILES_BY_VARIABLE,
    Settings,
    find_settings,
    settings_files,
)
from dsh.builtin.sandbox.protected.toolchains import places
from dsh.builtin.shared.paths import Resolver, within

# A path starts at the home directory, or at the variable that it names. These stores hold text, so
# dsh also reads their secrets, to redact them if a command prints one.
_READABLE = """
    .ssh .aws .azure .kube .oci .netrc .git-credentials .pgpass .my.cnf .s3cfg .boto .vault-token
    .docker/config.json .npmrc .pypirc .gem/credentials .cargo/credentials .cargo/credentials.toml
    .composer/auth.json .terraformrc .terraform.d/credentials.tfrc.json .databrickscfg
    .claude/.credentials.json .codex/auth.json .gemini/oauth_creds.json .pi/agent/auth.json
    $XDG_CONFIG_HOME/git/credentials $XDG_CONFIG_HOME/gh $XDG_CONFIG_HOME/hub
    $XDG_CONFIG_HOME/glab-cli $XDG_CONFIG_HOME/doctl $XDG_CONFIG_HOME/rclone $XDG_CONFIG_HOME/sops
    $XDG_CONFIG_HOME/containers/auth.json $XDG_CONFIG_HOME/composer/auth.json
    $XDG_CONFIG_HOME/pypoetry/auth.toml $XDG_CONFIG_HOME/helm/registry
    $XDG_CONFIG_HOME/github-copilot $XDG_CONFIG_HOME/io.datasette.llm/keys.json
    $XDG_DATA_HOME/uv/credentials $XDG_RUNTIME_DIR/containers/auth.json
    $AWS_SHARED_CREDENTIALS_FILE $AWS_WEB_IDENTITY_TOKEN_FILE $GOOGLE_APPLICATION_CREDENTIALS
    $KUBECONFIG $NETRC $PGPASSFILE $GH_CONFIG_DIR $AZURE_CONFIG_DIR $DOCKER_CONFIG/config.json
    $CARGO_HOME/credentials.toml $NPM_CONFIG_USERCONFIG $npm_config_userconfig
    $UV_CREDENTIALS_DIR $LLM_USER_PATH/keys.json
"""
_OPAQUE = """
    .gnupg .password-store .pki .mylogin.cnf .minikube .mozilla .thunderbird
    .bash_history .zsh_history .zhistory .sh_history .history .python_history .node_repl_history
    .psql_history .mysql_history .sqlite_history .rediscli_history .irb_history .viminfo
    .claude/projects .codex/sessions snap/firefox snap/chromium .var/app/org.mozilla.firefox
    .var/app/com.google.Chrome .var/app/org.chromium.Chromium
    $XDG_CONFIG_HOME/gcloud $XDG_CONFIG_HOME/op $XDG_CONFIG_HOME/1Password $XDG_CONFIG_HOME/mozilla
    $XDG_CONFIG_HOME/google-chrome $XDG_CONFIG_HOME/chromium $XDG_CONFIG_HOME/BraveSoftware
    $XDG_CONFIG_HOME/microsoft-edge $XDG_CONFIG_HOME/vivaldi $XDG_CONFIG_HOME/opera
    $XDG_DATA_HOME/keyrings $XDG_DATA_HOME/kwalletd $XDG_DATA_HOME/python_keyring
    $XDG_DATA_HOME/fish/fish_history $XDG_DATA_HOME/atuin $XDG_CACHE_HOME/huggingface/token
    $XDG_CACHE_HOME/huggingface/stored_tokens $HF_HOME/token $HF_HOME/stored_tokens
    $GNUPGHOME $PASSWORD_STORE_DIR $CLOUDSDK_CONFIG $HISTFILE $ZDOTDIR/.zsh_history
    Library/Keychains Library/Cookies Library/Safari
"""
_APPLICATIONS = (
    *("Google/Chrome", "Chromium", "Firefox", "BraveSoftware", "Microsoft Edge"),
    "io.datasette.llm/keys.json",
)
# Where each program looks for its login.
_LOGINS = {
    "gh": "$GH_CONFIG_DIR $XDG_CONFIG_HOME/gh",
    "glab": "$XDG_CONFIG_HOME/glab-cli",
    "aws": ".aws $AWS_SHARED_CREDENTIALS_FILE",
    "az": ".azure $AZURE_CONFIG_DIR",
    "gcloud": "$XDG_CONFIG_HOME/gcloud $CLOUDSDK_CONFIG",
    "kubectl|helm": "$KUBECONFIG .kube",
    "npm|npx|pnpm|yarn": f"{FILES_BY_VARIABLE['NPM_CONFIG_USERCONFIG']} .yarnrc.yml",
    "pip3?": f"{FILES_BY_VARIABLE['PIP_CONFIG_FILE']} .netrc",
    "uvx?": "$XDG_CONFIG_HOME/uv/uv.toml $XDG_DATA_HOME/uv/credentials .netrc",
    "twine": ".pypirc",
    "cargo": "$CARGO_HOME/credentials.toml $CARGO_HOME/config.toml",
    "mvnw?": ".m2/settings.xml",
}
_OF_DSH = ("keys", "sessions", "checkpoints", "approvals", "chat-history")


class Stores:
    def __init__(
        self, dsh_home: Path, workspace: Path, hide: Iterable[str], allow: Iterable[str]
    ) -> None:
        support = Path.home() / "Library/Application Support"
        homes = {dsh_home, support / "dsh", *places("$XDG_CONFIG_HOME/dsh")}
        self._own = [home / name for home in homes for name in _OF_DSH]
        self._chosen = [workspace / _expanded(each) for each in hide]
        self._readable = [*places(_READABLE), *self._chosen]
        self._workspace = workspace
        self._settings: Settings | None = None
        self._opaque = [*places(_OPAQUE), *(support / each for each in _APPLICATIONS)]
        self.allowed = [workspace / _expanded(each) for each in allow]
        """The paths of `allowRead`."""
        self._user = Path.home().resolve()
        self.is_denied: Callable[[Path], bool] = lambda path: False
        """Whether a project rule forbids reading a path."""

    def settings(self) -> Settings:
        """Return the user's settings, as they were at the first call since `forget`."""
        self._settings = self._settings or find_settings(self._workspace)
        return self._settings

    def forget(self) -> None:
        self._settings = None

    def stand_ins(self) -> dict[Path, bytes]:
        """Return what commands get for settings that hold tokens, unless the user hides them."""
        if not (found := self.settings().stand_ins):
            return {}
        chosen = [Path(os.path.realpath(each)) for each in self._chosen]
        closed = [*chosen, *(store for store in self.hidden() if store not in found)]
        return {
            path: content
            for path, content in found.items()
            if _exists(path) and not (self.is_denied(path) or any(within(path, x) for x in closed))
        }

    def opened(self) -> list[Path]:
        return [Path(os.path.realpath(path)) for path in self.allowed]

    def opened_stores(self) -> list[Path]:
        """Return the paths of `allowRead` that lie in a store, which is not open to plugins."""
        stores = (*self._own, *self._readable, *self._opaque)
        return [x for x in self.opened() if any(within(x, y.resolve()) for y in stores)]

    def hidden(self) -> dict[Path, str]:
        """Map the resolved path of each existing store to its name for messages."""
        places = {path: str(path) for path in filter(_exists, self._own)}
        for store in filter(_exists, (*self._readable, *self._opaque, *self.settings().stand_ins)):
            # A dotfile manager leaves links in a store, and the real files somewhere else.
            places |= dict.fromkeys((store, *_links_in(store)), str(store))
        real = Resolver().real
        resolved = {real(path): name for path, name in places.items()}
        opened = self.opened()
        return {
            path: name
            for path, name in resolved.items()
            # Skip a history file that links to /dev/null, and a variable that names the whole home.
            if (os.path.isfile(path) or os.path.isdir(path))
            and not within(self._user, path)
            and path not in opened
        }

    def hides(self, path: Path) -> str | None:
        """Return the store that hides a resolved path, unless a nearer `allowRead` opens it."""
        if self.is_denied(path):
            return str(path)
        rules = self.hidden() | dict.fromkeys(self.opened())
        nearest = max(
            (x for x in rules if within(path, x)), key=lambda x: len(x.parts), default=None
        )
        return rules[nearest] if nearest else None

    def text_files(self) -> Iterator[Path]:
        """Yield the files whose secrets must be redacted."""
        for store in (*self._readable, *settings_files(self._workspace)):
            yield from _in(store) or [store]


def credential_stores(ctx: Context) -> Stores:
    """Return the stores of the row `permissions`, or the default stores if that row is off."""
    stores = getattr(ctx.get("permissions"), "stores", None)
    return stores or Stores(ctx.home, ctx.workspace, (), ())


class HiddenPaths:
    """Tests many resolved paths against the credential stores, which are looked up only once."""

    def __init__(self, ctx: Context) -> None:
        self._stores = credential_stores(ctx)
        self._starts = tuple(f"{path}/".casefold() for path in self._stores.hidden())

    def store_of(self, path: str) -> str | None:
        if not f"{path}/".casefold().startswith(self._starts):
            return None
        return self._stores.hides(Path(path))  # `allowRead` may have opened it

    def hides(self, path: Path) -> bool:
        """Whether a store holds a path, or a project's rule forbids reading it."""
        return bool(self.store_of(str(path))) or self._stores.is_denied(path)


def logins_of(command: str) -> list[Path]:
    """Return where the programs that a command names keep their logins."""
    named = (x for name, x in _LOGINS.items() if re.search(rf"(?<![\w.-])(?:{name}) ", command))
    return list(places(" ".join(named)))


def _expanded(text: str) -> str:
    return os.path.expandvars(os.path.expanduser(text))


def _exists(path: Path) -> bool:
    """Whether a path exists. Most do not, and `os.access` avoids the cost of an exception."""
    return os.access(path, os.F_OK)


def _links_in(store: Path) -> list[Path]:
    with suppress(OSError), os.scandir(store) as found:
        return [store / each.name for each in found if each.is_symlink()]
    return []


def _in(store: Path) -> list[Path]:
    with suppress(OSError):
        return [store / name for name in os.listdir(store)]
    return []
