"""A server on loopback with each known provider's path, key and documented rules."""

import hashlib
import json
import re

from .model_server import ModelServer, refuses, streams

KEYS = {name: f"key-for-{name}" for name in ("openai", "anthropic", "gemini", "openrouter")}
NO_TOOLS = (
    "Function tools with reasoning_effort are not supported for gpt-6-sol in /v1/chat/completions. "
    "To use function tools, use /v1/responses or set reasoning_effort to 'none'."
)


def environment(url):
    """The variables that a user would set, to reach every provider through a gateway at `url`."""
    return {f"{name.upper()}_API_KEY": key for name, key in KEYS.items()} | {
        "OPENAI_BASE_URL": f"{url}/openai/v1",
        "ANTHROPIC_BASE_URL": f"{url}/anthropic",
        "GOOGLE_GEMINI_BASE_URL": f"{url}/gemini/",
        "OPENROUTER_BASE_URL": f"{url}/openrouter/api/v1",
        "OLLAMA_HOST": f"{url.removeprefix('http://')}/ollama",
    }


def named(*events):
    return [f"event: {x['type']}\ndata: {json.dumps(x)}\n\n".encode() for x in events]


def signature(body, messages, thinking):
    """Claude's signature binds its thinking to all that came before."""
    signed = json.dumps([body.get("system"), body.get("tools"), messages, thinking])
    return hashlib.sha256(signed.encode()).hexdigest()


def claude(*blocks, stop=None):
    """A reply of the Messages API. A block is text, `{"thinking": TEXT}` or `(id, name, input)`."""

    def parts(block, body):
        match block:
            case str():
                return {"type": "text", "text": ""}, [{"type": "text_delta", "text": block}]
            case {"thinking": text}:
                signed = signature(body, body["messages"], text)
                deltas = [{"type": "thinking_delta", "thinking": text}]
                deltas.append({"type": "signature_delta", "signature": signed})
                return {"type": "thinking", "thinking": "", "signature": ""}, deltas
            case (id, name, arguments):
                whole = json.dumps(arguments) if arguments else ""
                pieces = (whole[:4], whole[4:])
                deltas = [{"type": "input_json_delta", "partial_json": x} for x in pieces]
                return {"type": "tool_use", "id": id, "name": name, "input": {}}, deltas
        return block, []

    def reply(exchange):
        usage = {"input_tokens": 3, "cache_creation_input_tokens": 7, "cache_read_input_tokens": 90}
        message = {"id": "msg_1", "type": "message", "role": "assistant", "model": "m"}
        message |= {"content": [], "usage": usage | {"output_tokens": 1}}
        events = [{"type": "message_start", "message": message}, {"type": "ping"}]
        for index, block in enumerate(blocks):
            start, deltas = parts(block, exchange.server.requests[-1].body)
            events.append({"type": "content_block_start", "index": index, "content_block": start})
            events += [{"type": "content_block_delta", "index": index, "delta": x} for x in deltas]
            events.append({"type": "content_block_stop", "index": index})
        reason = stop or ("tool_use" if isinstance(blocks[-1], tuple) else "end_turn")
        end = {"delta": {"stop_reason": reason}, "usage": {"output_tokens": 20}}
        events += [{"type": "message_delta", **end}, {"type": "message_stop"}]
        streams(*named(*events))(exchange)

    return reply


def reasoning_item(id, *summary):
    parts = [{"type": "summary_text", "text": text} for text in summary]
    return {"type": "reasoning", "id": id, "summary": parts, "encrypted_content": f"sealed-{id}"}


def message_item(id, text, phase="final_answer"):
    content = [{"type": "output_text", "text": text, "annotations": []}]
    item = {"type": "message", "id": id, "role": "assistant", "status": "completed"}
    return item | {"phase": phase, "content": content}


def call_item(id, name, arguments):
    item = {"type": "function_call", "id": f"fc_{id}", "call_id": id, "name": name}
    return item | {"arguments": json.dumps(arguments)}


def responds(*items, end="completed", **fields):
    """A reply of the Responses API."""
    events = [{"type": "created", "response": {"id": "resp_1", "output": [], "error": None}}]
    for index, item in enumerate(items):
        empty = {"summary": [], "content": [], "arguments": "", "encrypted_content": "partial"}
        own = [{"type": "output_item.added", "item": {x: empty.get(x, item[x]) for x in item}}]
        for part in item.get("summary", ()):
            own.append({"type": "reasoning_summary_part.added"})
            own.append({"type": "reasoning_summary_text.delta", "delta": part["text"]})
        for part in item.get("content", ()):
            own.append({"type": "content_part.added", "part": part | {"text": ""}})
            own.append({"type": "output_text.delta", "delta": part["text"]})
        if whole := item.get("arguments"):
            kind = "function_call_arguments.delta"
            own += [{"type": kind, "delta": piece} for piece in (whole[:1], whole[1:])]
        own.append({"type": "output_item.done", "item": item})
        events += [each | {"output_index": index, "content_index": 0} for each in own]
    usage = {"input_tokens": 100, "output_tokens": 20}
    usage["input_tokens_details"] = {"cached_tokens": 90}
    events.append(
        {"type": end, "response": {"id": "resp_1", "output": items, "usage": usage, **fields}}
    )
    return streams(*named(*(each | {"type": f"response.{each['type']}"} for each in events)))


def messages_rule(body):
    if "max_tokens" not in body or body.get("thinking", {}).get("budget_tokens", 1024) < 1024:
        return "max_tokens is required, and a budget is at least 1024"
    if "4-5" in body["model"] and body.get("thinking", {}).get("type") == "adaptive":
        return "adaptive thinking is not supported on this model"
    waiting, seen = [], set()
    for index, message in enumerate(body["messages"]):
        blocks = message["content"]
        if message["role"] != ("user", "assistant")[index % 2] or not blocks:
            return "roles must alternate, and have content"
        if [x.get("tool_use_id") for x in blocks[: len(waiting)]] != waiting:
            return "tool_use ids were found without tool_result blocks immediately after"
        waiting = [x["id"] for x in blocks if x["type"] == "tool_use"]
        if seen & {*waiting} or not all(re.fullmatch(r"[\w-]+", id) for id in waiting):
            return "tool_use ids must be unique, and match the pattern"
        seen |= {*waiting}
        for block in [*blocks, *(x for each in blocks for x in each.get("content", ()))]:
            if block["type"] == "text" and not block["text"].strip():
                return "text content blocks must contain non-whitespace text"
            if block["type"] == "thinking" and block["signature"] != signature(
                body, body["messages"][:index], block["thinking"]
            ):
                return f"messages.{index}.content.0: Invalid `signature` in `thinking` block"
    return None


def responses_rule(body):
    if body["model"].startswith("gpt-4") and body.keys() & {"reasoning", "include"}:
        return "Encrypted content is not supported with this model."
    if not all(tool.keys() >= {"name", "parameters", "strict"} for tool in body.get("tools", ())):
        return "Missing required parameter: 'tools[0].name'."
    items = body["input"]
    for item, following in zip(items, [*items[1:], {}], strict=True):
        if item.get("type") == "reasoning":
            if item["encrypted_content"] != f"sealed-{item['id']}":
                return f"The encrypted content for item {item['id']} could not be verified."
            if "id" not in following:
                return f"Item '{item['id']}' was provided without its required following item."
    calls, outputs = (
        [x["call_id"] for x in items if x.get("type") == kind]
        for kind in ("function_call", "function_call_output")
    )
    return None if calls == outputs else "No tool output found for function call."


def openai_chat_rule(body):
    reasons = body["model"].startswith("gpt-6") and body.get("reasoning_effort") != "none"
    return NO_TOOLS if reasons and body.get("tools") else None


def gemini_rule(body):
    for message in body["messages"]:
        if any("extra_content" not in call for call in message.get("tool_calls", ())[:1]):
            return "Function call is missing a thought_signature in functionCall parts."
    return None


class ProviderServer(ModelServer):
    def __init__(self):
        super().__init__()
        self.paths = {
            "/openai/v1/chat/completions": openai_chat_rule,
            "/openai/v1/responses": responses_rule,
            "/anthropic/v1/messages": messages_rule,
            "/gemini/v1beta/openai/chat/completions": gemini_rule,
            "/openrouter/api/v1/chat/completions": lambda body: None,
            "/ollama/v1/chat/completions": lambda body: None,
        }

    def refusal(self, request):
        if request.path not in self.paths:
            return refuses(404, "no such path")
        key = KEYS.get(provider := request.path.split("/")[1])
        wanted = [key and f"Bearer {key}", None, None]
        if provider == "anthropic":
            wanted = [None, key, "2023-06-01"]
        names = ("Authorization", "x-api-key", "anthropic-version")
        if [request.headers[name] for name in names] != wanted:
            return refuses(401, "these are not this provider's headers")
        problem = self.paths[request.path](request.body)
        return refuses(400, problem) if problem else None
