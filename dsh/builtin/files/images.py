"""Tell an image by its first bytes, whatever its file is called."""

import base64
import errno
import re
from typing import BinaryIO

MAX_BYTES = 5 << 20
_SIGNATURES = {
    "image/png": rb"\x89PNG\r\n\x1a\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a(?s:.{0,6}?)[\x00-\x08\x80-\xff]",  # not a text that starts so
    "image/webp": rb"RIFF(?s:....)WEBP",
}


def read_image(file: BinaryIO) -> dict[str, str] | None:
    """Its media type and its base64; None, with the file at its start, if it is no image."""
    start = file.read(16)
    file.seek(0)
    kind = next((kind for kind, mark in _SIGNATURES.items() if re.match(mark, start)), None)
    if kind is None:
        return None
    if len(data := file.read(MAX_BYTES + 1)) > MAX_BYTES:
        raise OSError(errno.EFBIG, f"it is an image over {MAX_BYTES >> 20} MiB; scale a copy down")
    return {"mediaType": kind, "data": base64.b64encode(data).decode()}
