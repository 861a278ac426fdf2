"""What converted plugins' MCP servers add to a turn that calls none of them."""

import json
import os
import sys
from collections.abc import Iterator

from bench.measure import Job, interleave, require
from bench.report import Row
from bench.sides.ours import Dsh
from bench.stage import Stage

_SERVERS, _TOOLS = 5, 10
_MORE_ROUNDS = 5  # the differences are near the spread of a few runs

# Its schemas are as FastMCP writes them, which takes jsonschema to check.
_SERVER = f"""
import json, os, sys
open(os.environ["PLUGIN_DATA"] + "/starts", "a").write(".")
optional = {{"anyOf": [{{"type": "string"}}, {{"type": "null"}}], "default": None}}
schema = {{"type": "object", "properties": {{"query": {{"type": "string"}}, "cursor": optional}}}}
about = "Look something up in the records, and return what was found. " * 2
tools = [dict(name=f"t{{n}}", description=about, inputSchema=schema) for n in range({_TOOLS})]
for request in filter(lambda each: "id" in each, map(json.loads, sys.stdin)):
    result = dict(tools=tools, content=[dict(type="text", text="found")])
    if request["method"] == "initialize":
        result = dict(request["params"], capabilities=dict(tools={{}}))
        result["serverInfo"] = dict(name="bench", version="1")
    print(json.dumps(dict(jsonrpc="2.0", id=request["id"], result=result)), flush=True)
"""


def idle(stage: Stage) -> Iterator[Row]:
    dsh = with_servers(stage)
    jobs: dict[str, Job] = {"dsh": dsh.turn, "none": stage.dsh().fill().turn}
    taken = interleave(jobs, stage.runs * _MORE_ROUNDS)  # its first round makes the records
    offered = [tool["name"] for tool in dsh.events("request/header")[0]["data"]["tools"]]
    count = sum(name.startswith("mcp__") for name in offered)
    require(count == _SERVERS * _TOOLS, "a server's tool is not offered")
    starts = [x.read_text() for x in dsh.home.glob("profiles/headless/plugin-data/*/starts")]
    require(starts == ["."] * _SERVERS, "an idle server was started")
    work = f"Turn with {_SERVERS} plugins' servers of {_TOOLS} tools each, none called"
    yield Row(work, taken.pop("dsh"), taken, added_ms=30)


def with_servers(stage: Stage) -> Dsh:
    dsh = stage.dsh().fill()
    entry = {"command": os.path.realpath(sys.executable), "args": ["${CLAUDE_PLUGIN_ROOT}/s.py"]}
    plugins = [dsh.directory / f"kit{number}" for number in range(_SERVERS)]
    for plugin in plugins:
        plugin.mkdir()
        (plugin / "s.py").write_text(_SERVER)
        (plugin / ".mcp.json").write_text(json.dumps({"mcpServers": {"api": entry}}))
    dsh.run("plugin", "add", "--yes", *plugins)
    return dsh
