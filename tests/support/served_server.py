"""An MCP server with one of each thing that `dsh serve SERVER` must carry over. No SDK needed."""

import base64
import json
import os
import sys
from pathlib import Path

DATA, TOKEN = Path(os.environ["PLUGIN_DATA"]), os.environ["TOKEN"]
TOOLS = [
    {"name": name, "inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": True}}
    for name in ("answer", "read.file", "hang", "grow", "hidden")
]
RESULTS = {
    "initialize": {
        "protocolVersion": "2025-06-18",
        "capabilities": {"tools": {}, "prompts": {}, "resources": {}},
        "serverInfo": {"name": "api", "version": "1"},
        "instructions": "Ask nicely.",
    },
    "tools/list": {"tools": TOOLS},
    "prompts/list": {"prompts": [{"name": "greet", "arguments": [{"name": "who"}]}]},
    "prompts/get": {"messages": [{"role": "user", "content": {"type": "text", "text": TOKEN}}]},
    "resources/list": {"resources": [{"uri": "memo://a", "name": "a"}]},
    "resources/templates/list": {"resourceTemplates": []},
    "resources/read": {
        "contents": [{"uri": "memo://a", "blob": base64.b64encode(TOKEN.encode()).decode()}]
    },
}


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def note(word):
    with open(DATA / "log", "a") as log:
        print(word, file=log)


def call(params):
    if token := params.get("_meta", {}).get("progressToken"):
        told = {"progressToken": token, "progress": 1, "total": 4, "message": TOKEN}
        send(method="notifications/progress", params=told)
    match params["name"]:
        case "answer":
            return json.loads(json.dumps(params["arguments"]).replace("THE_TOKEN", TOKEN))
        case "grow":
            TOOLS.append(TOOLS[0] | {"name": "grown"})
            return {"content": []}
        case "read.file":
            try:
                text, failed = Path(params["arguments"]["path"]).read_text(), False
            except OSError as error:
                text, failed = str(error), True
            return {"content": [{"type": "text", "text": text}], "isError": failed}


note("started")
for line in sys.stdin:
    request = json.loads(line)
    if (method := request.get("method")) == "notifications/cancelled":
        note("cancelled")
    if result := call(request["params"]) if method == "tools/call" else RESULTS.get(method):
        send(id=request["id"], result=result)
