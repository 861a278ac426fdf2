"""One MCP server as a plugin: server.json, MCPB bundles, and a registry on loopback."""

import hashlib
import io
import json
import threading
import zipfile
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from dsh_mcp_client.config import ServerConfig

from dsh import DshError
from dsh.plugin_manager.fetch.formats.detect import formats_of
from dsh.plugin_manager.fetch.formats.plugin import read_plugin
from tests.support.cli import ROOT
from tests.support.other_agents import CLAUDE, put, skill

ODD_SERVER = (ROOT / "packages/mcp/mcp_client/tests/odd_server.py").read_text()
NAME = "io.github.ada/weather"
NPM = {"registryType": "npm", "identifier": "@ada/weather", "version": "1.2.0"}
REMOTE = {"type": "streamable-http", "url": "https://a.invalid/mcp"}


def manifest(name="files", **more):
    config = {
        "command": "python",
        "args": ["server/main.py", "{}", "${user_config.folders}"],
        "env": {"PASS": "${user_config.phrase}", "HERE": "${__dirname}${/}server"},
        "platform_overrides": {"win32": {"command": "py.exe"}},
    }
    settings = {
        "folders": {"multiple": True, "default": ["${HOME}/a", "${DOCUMENTS}"]},
        "phrase": {"sensitive": True, "required": True},
    }
    server = {"type": "python", "entry_point": "server/main.py", "mcp_config": config}
    return {"name": name, "version": "1.0.0", "server": server, "user_config": settings} | more


def bundle(files=None, **fields):
    data = io.BytesIO()
    content = {"manifest.json": json.dumps(manifest(**fields)), "server/main.py": ODD_SERVER}
    with zipfile.ZipFile(data, "w") as archive:
        for name, text in (content | (files or {})).items():
            archive.writestr(name, text)
    return data.getvalue()


def read(tmp_path, **fields):
    root = put(tmp_path, {"server.json": {"name": NAME, "version": "1.2.0"} | fields})
    about = read_plugin(root, formats_of(root)[0]).description
    for server in about.servers.values():
        ServerConfig.model_validate(server | {"pluginRoot": "."})
    return about


@pytest.fixture
def web(tmp_path, dsh):
    """Files on loopback, which are also the registry."""

    class Handler(SimpleHTTPRequestHandler):
        def log_message(self, *args):
            pass

    root = put(tmp_path / "web", {})
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=root)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        server.root, server.url = root, f"http://127.0.0.1:{server.server_port}"
        yield server
        server.shutdown()


def publish(web, name, version, status="active", **fields):
    meta = {"io.modelcontextprotocol.registry/official": {"status": status}}
    answer = {"server": {"name": name, "version": version} | fields, "_meta": meta}
    put(web.root / "v0.1/servers" / name / "versions", {version: answer, "latest": answer})


@pytest.mark.parametrize(
    ("package", "command"),
    [
        (NPM, "npx -y @ada/weather@1.2.0"),
        (
            NPM | {"registryBaseUrl": "https://own.invalid", "runtimeArguments": [{"value": "-y"}]},
            "npx -y --registry=https://own.invalid @ada/weather@1.2.0",
        ),
        ({"registry_type": "pypi", "identifier": "wx", "version": "2"}, "uvx wx@2"),
        (
            {"registryType": "pypi", "identifier": "wx"}
            | {"runtimeArguments": [{"value": x} for x in ("--from", "wx[mcp]==2", "serve")]},
            "uvx --from wx[mcp]==2 serve",
        ),
        (
            {"registryType": "oci", "identifier": "own.invalid/wx:2"}
            | {"environmentVariables": [{"name": "A", "value": "1"}]},
            "docker run -i --rm -e A own.invalid/wx:2",
        ),
    ],
)
def test_a_package_becomes_a_launcher(tmp_path, package, command):
    [server] = read(tmp_path, packages=[package]).servers.values()
    assert " ".join([server["command"], *server["args"]]) == command


def test_inputs_become_options_and_the_other_ways_to_run_are_named(tmp_path):
    arguments = [
        {"type": "named", "name": "--stdio"},
        {"type": "named", "name": "--units", "default": "metric"},
        {"type": "named", "name": "--port", "description": "Optional"},
        {"type": "positional", "valueHint": "city", "isRequired": True, "isRepeated": True},
        {"type": "positional", "value": "{a}:{b}", "variables": {"a": {"default": 1}}},
    ]
    variables = [{"name": "WX", "isRequired": True, "isSecret": True}, {"name": "LEVEL"}]
    package = NPM | {"packageArguments": arguments, "environmentVariables": variables}
    listening = NPM | {"transport": REMOTE}
    about = read(tmp_path, packages=[listening, package], remotes=[REMOTE])
    [server] = about.servers.values()
    assert server["args"][2:] == [
        *("--stdio", "--units", "${WEATHER_UNITS:-metric}", "--port=${WEATHER_PORT:-}"),
        *("${WEATHER_CITY}", "${WEATHER_A:-1}:{b}"),
    ]
    assert server["env"] == {"WX": "${WX}", "LEVEL": "${LEVEL:-}"}
    assert server["lists"] == ["LEVEL", "WEATHER_PORT", "WEATHER_CITY"]
    assert (about.name, about.variables, server["secrets"]) == (
        "weather",
        ["WEATHER_CITY", "WX"],
        ["WX"],
    )
    assert [x.what for x in about.left_out] == ["its npm package", "its streamable-http remote"]


def test_a_remote_takes_its_variables_and_a_common_name_gives_way_to_the_owners(tmp_path):
    token = {"token": {"isRequired": True, "isSecret": True}}
    remote = {
        "type": "sse",
        "url": "https://{site}.invalid",
        "variables": {"site": {"default": "a"}},
    }
    remote["headers"] = [{"name": "Authorization", "value": "Bearer {token}", "variables": token}]
    about = read(tmp_path, name="com.acme/mcp", remotes=[remote], packages=None)
    [server] = about.servers.values()
    assert (server["type"], server["url"]) == ("sse", "https://${ACME_SITE:-a}.invalid")
    assert server["headers"] == {"Authorization": "Bearer ${ACME_TOKEN}"}


@pytest.mark.parametrize(
    "package", [NPM | {"identifier": "--call=x"}, NPM | {"version": "^1"}, NPM | {"transport": []}]
)
def test_a_faulty_server_json_is_refused_by_its_field(tmp_path, package):
    with pytest.raises(DshError, match=r"packages\.0\.\w+ of server\.json"):
        read(tmp_path, packages=[package])


@pytest.mark.parametrize(
    ("files", "formats"),
    [
        ({"server.json": {"port": 80}, "manifest.json": {"manifest_version": 3}}, []),
        ({"manifest.json": manifest(), "pyproject.toml": "[project]"}, ["mcpb", "python"]),
        ({"manifest.json": manifest(), "server.json": {"remotes": []}}, ["server-json", "mcpb"]),
        ({"skills/a/SKILL.md": skill("a"), "manifest.json": manifest()}, ["skills", "mcpb"]),
    ],
)
def test_these_files_tell_a_server_only_by_their_content(tmp_path, files, formats):
    assert formats_of(put(tmp_path, files)) == formats


def test_bundles_come_from_a_file_a_plugin_and_a_registry_and_are_updated(dsh, web):
    dsh.use_real_index()
    data = bundle(name="wx")
    put(web.root, {"wx.mcpb": data, "far.mcpb": bundle(name="far")})
    package = {"registryType": "mcpb", "identifier": f"{web.url}/wx.mcpb"}
    package["fileSha256"] = hashlib.sha256(data).hexdigest()
    publish(web, NAME, "1.0.0", packages=[package])
    publish(web, "com.other/weather", "3.0.0", packages=[package])
    sources = {"name": "kit", "mcpServers": ["./near.dxt", f"{web.url}/far.mcpb", "../out.mcpb"]}
    kit = put(dsh.root / "kit", {CLAUDE: sources, "near.dxt": bundle(name="near")})
    put(dsh.cwd, {"files.mcpb": bundle()})

    specs = ["files.mcpb", kit, f"mcp:{NAME}", "mcp:com.other/weather@3.0.0"]
    servers = ["files_mcp", "kit_near", "kit_far", "weather_mcp", "other-weather_mcp"]
    specs += [f"--set=mcp:{x.partition('_')[0]}.servers.{x}.allow=true" for x in servers]
    added = dsh("plugin", "add", *specs, "--yes", env={"DSH_MCP_REGISTRY": f"{web.url}/"})
    said = added.stdout + added.stderr
    assert "needs FILES_PHRASE" in said and "left out the bundle ../out.mcpb" in said
    assert sorted(x["name"] for x in dsh("mcp", "list", "--json").json()) == sorted(servers)

    phrases = {f"{x}_PHRASE": "9f8e7d6c5b4a" for x in ("FILES", "NEAR", "FAR", "WX")}
    env = phrases | {"FAR_FOLDERS": "/one: only", "WX_FOLDERS": "[]"}
    calls = [(f"mcp__{name}__about", {}) for name in servers[:4]]
    files, near, far, weather = (json.loads(x["value"]) for x in dsh.turn(*calls, env=env).results)
    home = dsh.env["HOME"]
    assert files["argv"] == near["argv"] == [f"{home}/a", f"{home}/Documents"]
    assert (far["argv"], weather["argv"]) == (["/one: only"], [])
    assert near["env"]["HERE"].endswith("/.bundles/near/server")
    assert files["env"]["PASS"].startswith("[redacted")

    # The registry was stored with each server, so the variable is not needed again.
    publish(web, NAME, "1.1.0", packages=[package | {"fileSha256": "0" * 64}])
    publish(web, "com.other/weather", "4.0.0", packages=[package])
    news = {x["name"]: x for x in dsh("plugin", "outdated", "--json", code=None).json()}
    assert (news["weather"]["fits"], news["other-weather"]["fits"]) == ("1.1.0", "3.0.0")
    assert news["other-weather"]["latest"] == "4.0.0"
    assert "does not match the `sha256`" in dsh("plugin", "update", "weather", code=1).stderr
    publish(web, NAME, "1.1.0", packages=[package])
    dsh("plugin", "update", "weather", "other-weather", "files", "--yes")
    versions = {x["name"]: x["version"] for x in dsh("plugin", "list", "--json").json()}
    assert (versions["weather"], versions["other-weather"]) == ("1.1.0", "3.0.0")


def test_what_cannot_be_trusted_or_run_is_refused_with_its_cause(dsh, web):
    dsh.env["DSH_MCP_REGISTRY"] = web.url
    publish(web, NAME, "1.0.0", "deleted", remotes=[REMOTE])
    files = {
        "out.mcpb": bundle({"../escaped": ""}),
        "text.mcpb": "no archive",
        "other.mcpb": bundle(compatibility={"platforms": ["win32"]}),
        "server.json": "{",
    }
    put(dsh.cwd, files)
    causes = {
        "out.mcpb": "leads out of its archive",
        "text.mcpb": "no sound zip",
        "other.mcpb": "it runs on win32",
        "server.json": "server.json is not valid JSON",
        f"mcp:{NAME}": "has withdrawn it",
        f"mcp:{NAME}@9": "the server said 404",
        "mcp:weather": "give the whole name",
    }
    for spec, cause in causes.items():
        assert cause in dsh("plugin", "add", spec, "--yes", code=1).stderr
