"""Programs to launch with npx and uvx, which print their version and their arguments."""

from tests.support.packages import wheel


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
