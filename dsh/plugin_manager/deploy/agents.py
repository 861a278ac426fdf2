"""Where each agent looks for a project's skills, servers and hooks, and what it asks of users."""

from typing import NamedTuple

from dsh.profiles.adopted import HOOKS_FILE, SERVERS_FILE


class Agent(NamedTuple):
    """Paths start at the project's root. An empty one means that the agent has no such thing."""

    name: str
    title: str
    skills: str
    subagents: str
    servers: str
    hooks: str
    commands: str = ""
    """Without it, a command becomes a skill."""
    rules: str = ""
    ignore_file: str = ""
    """For an agent that reads nothing that git ignores, the file that makes exceptions."""
    runs_itself: tuple[str, ...] = ()
    """The files of the repository whose entries it runs, so that it must not get them again."""
    servers_step: str = ""
    """What its user must do before it starts a project's servers."""
    hooks_step: str = ""
    subagents_step: str = ""


_ALL = (
    Agent(
        "claude-code",
        "Claude Code",
        skills=".claude/skills",
        commands=".claude/commands",
        subagents=".claude/agents",
        rules=".claude/rules",
        servers=".mcp.json",
        hooks=".claude/settings.json",
        runs_itself=(HOOKS_FILE, SERVERS_FILE),
        servers_step="approve the project's servers",
        hooks_step="trust this folder",
    ),
    Agent(
        "codex",
        "Codex",
        skills=".agents/skills",
        subagents=".codex/agents",
        servers=".codex/config.toml",
        hooks=".codex/hooks.json",
        servers_step="trust this project",
        hooks_step="trust the project's hooks under /hooks",
    ),
    Agent(
        "cursor",
        "Cursor",
        skills=".agents/skills",
        subagents=".cursor/agents",
        rules=".cursor/rules",
        servers=".cursor/mcp.json",
        hooks=".cursor/hooks.json",
        runs_itself=(HOOKS_FILE,),
        servers_step="enable the project's servers in its settings",
        hooks_step="trust this workspace",
    ),
    Agent(
        "gemini",
        "Gemini",
        skills=".agents/skills",
        subagents=".gemini/agents",
        servers=".gemini/settings.json",
        hooks=".gemini/settings.json",
        ignore_file=".geminiignore",
        subagents_step="enable the new subagents",
        servers_step="trust this folder",
        hooks_step="trust this folder",
    ),
)

AGENTS = {each.name: each for each in _ALL}
