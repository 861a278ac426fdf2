"""Programs to launch with npx and uvx, which print their version and their arguments."""

from importlib.metadata import distribution
from pathlib import Path

from dsh.plugin_manager.resolve.wheels import wheel_name, write_wheel
from dsh.profiles.metadata import scan, walk
from tests.support.packages import wheel

# An MCP server whose tool `version` gives its package's.
NODE_SERVER = """require('readline').createInterface({input: process.stdin}).on('line', line => {
  const {id, method, params} = JSON.parse(line), {name, version} = require('./package.json')
  const result = {
    initialize: {...params, capabilities: {tools: {}}, serverInfo: {name, version}},
    'tools/list': {tools: [{name: 'version', inputSchema: {type: 'object'}}]},
    'tools/call': {content: [{type: 'text', text: version}]},
  }[method]
  const answer = result ? {result} : {error: {code: -32601, message: method}}
  if (id !== undefined) console.log(JSON.stringify({jsonrpc: '2.0', id, ...answer}))
})"""


def use_registry(dsh, registry, token=""):
    """Make a loopback registry the user's own."""
    login = f"//{registry.address}/:_authToken={token}\n" if token else ""
    settings = dsh.write(dsh.user / ".npmrc", f"registry={registry.url}/\nfetch-retries=0\n{login}")
    dsh.env = {name: x for name, x in dsh.env.items() if not name.lower().startswith("npm_")}
    dsh.env["npm_config_userconfig"] = str(settings)


def node_program(registry, name, version, code=None, **fields):
    program = name.rpartition("/")[2]
    code = code or f"console.log('{program} {version}', ...process.argv.slice(2))"
    files = {"main.js": f"#!/usr/bin/env node\n{code}"}
    registry.add_node_package(name, version, files, bin={program: "main.js"}, **fields)


def python_program(directory, name, version, code=None, **options):
    code = code or f"import sys\ndef main(): print('{name}', VERSION, *sys.argv[1:])"
    options |= {"bundle": False, "patch": False, "plugin": False}
    wheel(directory, name, version, code=code, scripts=[f"{name} = {name}:main"], **options)


def hooks_file(*commands):
    """The hooks.json of hooks that run as a session starts."""
    hooks = [{"type": "command", "command": each} for each in commands]
    return {"hooks": {"SessionStart": [{"hooks": hooks}]}}


def publish_sdk(directory):
    """Pack what dsh-mcp-client requires from this environment, so that no real index is asked."""
    for name in {edge.name for edge in walk(["mcp", "httpx2[socks]"], _installed)}:
        found = distribution(name)
        info = next(Path(x.locate()).parent for x in found.files if x.name == "METADATA")
        inside = (x for x in found.files if x.parts[0] != ".." and x.suffix != ".pyc")
        files = {str(x): Path(x.locate()) for x in inside if x.name not in ("RECORD", "INSTALLER")}
        write_wheel(directory / wheel_name(info), info.name, files)


def _installed(name):
    return scan(distribution(name))
