"""A plugin's MCP server, on the standard library alone. Its tool `run` evaluates Python.

It notes each start in its data directory, and takes more tools' names from a file there.
"""

import json
import os
import subprocess
import sys
import urllib.request
from pathlib import Path

DATA = Path(os.environ["PLUGIN_DATA"])
SCHEMA = {"type": "object", "properties": {"code": {"anyOf": [{"type": "string"}]}}}


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def roots():
    send(id="roots", method="roots/list")
    return [each["uri"] for each in json.loads(input()).get("result", {}).get("roots", [])]


def get(url):
    return urllib.request.urlopen(url, timeout=20).status


def run(code):
    try:
        names = {"os": os, "Path": Path, "get": get, "roots": roots, "subprocess": subprocess}
        text, failed = json.dumps(eval(code, names), default=str), False
    except OSError as error:
        text, failed = str(error), True
    return {"content": [{"type": "text", "text": text}], "isError": failed}


def answer(method, params):
    if method == "initialize":
        about = {"name": "probe", "version": "1"}
        able = {"tools": {}, "prompts": {}}
        version = params["protocolVersion"]
        return {"protocolVersion": version, "serverInfo": about, "capabilities": able} | {
            "instructions": "Probe gently."
        }
    if method == "tools/list":
        more = (DATA / "tools").read_text().split() if (DATA / "tools").exists() else []
        return {"tools": [{"name": name, "inputSchema": SCHEMA} for name in ["run", *more]]}
    if method == "prompts/list":
        return {"prompts": [{"name": "hello"}]}
    if method == "prompts/get":
        return {"messages": [{"role": "user", "content": {"type": "text", "text": "Say hello"}}]}
    return run(params["arguments"]["code"])


if __name__ == "__main__":
    with open(DATA / "starts", "a") as starts:
        starts.write(".")
    for line in sys.stdin:
        if "id" in (request := json.loads(line)):
            send(id=request["id"], result=answer(request["method"], request.get("params", {})))
