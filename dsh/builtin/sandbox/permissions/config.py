"""The options of the row `permissions`."""

import re
from dataclasses import dataclass, field
from typing import Annotated

from dsh import Host, Sensitive
from dsh.builtin.sandbox.permissions.command_rules import GIT, NETWORK, OUTSIDE, rule_of
from dsh.builtin.sandbox.permissions.modes import DEFAULT, STRICTEST_FIRST, Mode

_MODE = Sensitive("loosens permissions", order=STRICTEST_FIRST)
_HIDE = Sensitive("hides less", when="removed")
_READ = Sensitive("lets more be read", when="added")
_DENY = Sensitive("forbids fewer commands", when="removed")
_GIT = Sensitive("lets commands write git's data unasked", when="added")
_NETWORK = Sensitive("lets commands use the network unasked", when="added")
_HOSTS = Sensitive("lets commands reach more hosts unasked", when="added")
_OUTSIDE = Sensitive("lets commands run outside the sandbox unasked", when="added")


@dataclass
class Config:
    sensitive = Sensitive("nothing limits what tools may touch")

    mode: Annotated[Mode, _MODE] = DEFAULT
    """What the agent may do without asking."""
    hide: Annotated[list[str], _HIDE] = field(default_factory=list)
    """More paths to keep from the model and its commands."""
    allow_read: Annotated[list[str], _READ] = field(default_factory=list)
    """More paths that commands and file tools may read, credential stores included."""
    allow_git_write: Annotated[list[str], _GIT] = field(default_factory=list)
    """Commands that may write git's data unasked, by their first words, such as `git commit`."""
    allow_hosts: Annotated[list[str], _HOSTS] = field(default_factory=list)
    """Hosts that every command may reach unasked, each as HOST[:PORT] or `*.example.com`."""
    allow_network: Annotated[list[str], _NETWORK] = field(default_factory=list)
    """Commands that may use the network unasked, by their first words."""
    allow_outside_sandbox: Annotated[list[str], _OUTSIDE] = field(default_factory=list)
    """Commands that may run unconfined unasked, by their first words."""
    deny_commands: Annotated[list[str], _DENY] = field(default_factory=list)
    """Commands that may not run, in any mode and whatever is approved, by their first words."""

    def __post_init__(self) -> None:
        if not all(path.strip() and "\0" not in path for path in (*self.hide, *self.allow_read)):
            raise ValueError("hide and allowRead are lists of paths, and one of these is none")
        if any(re.search(r"[*?]", path) for path in (*self.hide, *self.allow_read)):
            raise ValueError("hide and allowRead take no wildcards: name each file or directory")
        for host in self.allow_hosts:
            Host.parse(host)
        self.rules()
        self.denied()

    def denied(self) -> list[list[str]]:
        return [rule_of(each) for each in self.deny_commands]

    def rules(self) -> dict[str, list[list[str]]]:
        lists = {
            GIT: self.allow_git_write,
            NETWORK: self.allow_network,
            OUTSIDE: self.allow_outside_sandbox,
        }
        return {access: [rule_of(each) for each in texts] for access, texts in lists.items()}
