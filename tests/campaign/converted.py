"""The campaign's plugins in another agent's format, whose hooks and servers run on pins."""

import shutil

from tests.support.launched import NODE_SERVER, hooks_file, node_program, python_program
from tests.support.other_agents import CLAUDE, put, skill

# Each prints the version that is pinned for it.
PINNED = {
    "npx hook": "npx -y js@latest",
    "uvx hook": "sh -c 'uvx py'",
    "own package.json": 'node "$CLAUDE_PLUGIN_ROOT/own.js"',
    "install script": "npx -y scripted",
}
UNSOUND = {
    "names no package": "npx -y missing",
    "needs a build": "uvx source",
    "cannot be pinned": "false && docker run image",
    "destroys data": 'rm -rf "$DSH_HOME/data"',
    "rewrites its pins": 'for each in "${PATH%%:*}"/*/*; do rm -rf "$each"; done',
}


def publish_converted(root, name, version, habit_names, has_server):
    """Write a version whose hooks say, in the workspace's file `said`, what they run on."""
    commands = [f"echo version {version}", *((PINNED | UNSOUND)[each] for each in habit_names)]
    hooks = (f'{{ {each}; }} 2>/dev/null | sed "s/^/{name} /" >> said' for each in commands)
    files = {
        CLAUDE: {"name": name, "version": version},
        "hooks/hooks.json": hooks_file(*hooks),
        f"skills/{name}/SKILL.md": skill(name),
        "package.json": {"dependencies": {"js": "*"}},
        "own.js": "console.log('own', require('js/package.json').version)",
    }
    if has_server:
        files[".mcp.json"] = {"s": {"command": "npx", "args": ["-y", "server"]}}
    shutil.rmtree(root / name, ignore_errors=True)
    put(root / name, files)


def publish_programs(directory, registry, version, mark):
    """Publish what the hooks and servers launch. An install script would make the file `mark`."""
    python_program(directory, "py", version)
    node_program(registry, "js", f"{version}.0.0")
    node_program(registry, "server", f"{version}.0.0", NODE_SERVER)
    node_program(registry, "scripted", f"{version}.0.0", scripts={"install": f"touch {mark}"})
