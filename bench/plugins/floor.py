"""floor.py URL TASK: the least that an agent on asyncio and httpx does in the turn.

It has no command line, config, log, checkpoint, redaction or sandbox.
"""

import asyncio
import json
import ssl
import subprocess
import sys
from typing import Any

import httpx


async def turn(url: str) -> None:
    messages: list[dict[str, Any]] = []
    async with httpx.AsyncClient(
        verify=ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), trust_env=False
    ) as client:
        while True:
            response = await client.post(f"{url}/chat/completions", json={"messages": messages})
            event = json.loads(response.text.splitlines()[0].removeprefix("data: "))
            if not (calls := event["choices"][0]["delta"].get("tool_calls")):
                return
            command = json.loads(calls[0]["function"]["arguments"])["command"]
            output = subprocess.check_output(["bash", "-c", command], text=True)
            messages.append({"role": "tool", "content": output})


asyncio.run(turn(sys.argv[1]))
