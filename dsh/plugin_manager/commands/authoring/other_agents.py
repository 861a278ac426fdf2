"""What `plugin check` says of a plugin in another agent's format."""

from collections.abc import Iterator

from dsh.plugin_manager.commands.doctor import Finding
from dsh.plugin_manager.fetch.formats.account import Account


def additions(account: Account) -> Iterator[str]:
    yield from (f"skill {each}" for each in account.skills)
    yield from (f"command /{each}" for each in account.commands)
    yield from (f"MCP server {each}, which a check does not start" for each in account.servers)
    yield from (f"subagent {each}" for each in account.agents)
    yield from (f"not {x.what}: {x.why}" for x in account.left_out if not x.is_fault)


def faults(account: Account) -> Iterator[Finding]:
    for each in (each for each in account.left_out if each.is_fault):
        yield Finding(f"dsh leaves out {each.what}: {each.why}", "correct it, or delete it")
    if not (account.skills or account.commands or account.servers or account.agents):
        yield Finding("it has nothing that dsh can use", "add skills/NAME/SKILL.md")
