"""A stored event, for people."""

import json
from typing import Any

from dsh.core.session.format import Event


def transcript_line(event: Event) -> str | None:
    data = event.data
    match event.type:
        case "assistant/chunk" | "step/start" | "step/end":
            return None
        case "user/message" | "assistant/message":
            text = _text(data["content"])
        case "request/header":
            text = f"{data['provider']}/{data['model']}"
        case "tool/call":
            text = f"{data['name']} {data['arguments']}"
        case "tool/result":
            text = _text(data["content"]) or "(empty)"
        case "session/replace":
            said = (f"{each['role']}: {_text(each['content'])}" for each in data["messages"])
            text = "\n".join([f"messages {data['start']} up to {data['end']} give way to:", *said])
        case "turn/end":
            reason = data["reason"]
            text = ": ".join(
                filter(None, [reason["kind"], reason.get("failure", {}).get("message")])
            )
        case _:
            text = json.dumps(data, ensure_ascii=False)
    indented = text.rstrip().replace("\n", "\n" + " " * 24)
    return f"{event.seq:>4}  {event.type:<17} {indented}" if text else None


def _text(content: Any) -> str:
    return "\n".join(
        block.get("text", "(image)") for block in content if block["type"] in ("text", "image")
    )
