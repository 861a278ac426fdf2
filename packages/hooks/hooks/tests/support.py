import json
import shlex


def on(event, command, **more):
    return {"event": event, "command": command, **more}


def prints(**fields):
    """A command that answers with this JSON."""
    return f"printf %s {shlex.quote(json.dumps(fields))}"


def bash(command, **more):
    return "bash", {"command": command, "description": "A test", **more}


def text_of(result):
    return "".join(block["text"] for block in result["content"])


def said_by_plugins(session):
    return [message.text for message in session.messages if message.origin == "plugin"]
