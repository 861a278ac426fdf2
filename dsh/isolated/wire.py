"""Messages on the pipe: four bytes of length, then a JSON object.

dsh sends `{id, ask, ...}`, `{cancel}`, and `{answer, ...}` to a child's question. A child sends
`{id, item}` for each part of a stream and then `{id, value}` or `{id, error}`; and at any time
`{registrations}`, `{schema}`, `{denied}`, `{secret}` or `{question, ...}`.
"""

import json
from collections.abc import Mapping
from typing import Any

MAX_BYTES = 32 << 20
HEADER_BYTES = 4

Message = dict[str, Any]


def pack(message: Mapping[str, Any]) -> bytes:
    body = json.dumps(message, separators=(",", ":")).encode()
    return len(body).to_bytes(HEADER_BYTES) + body


def size_of(header: bytes) -> int:
    return int.from_bytes(header)
