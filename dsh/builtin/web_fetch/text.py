"""Turn a downloaded document into text for the model."""

import asyncio
import codecs
import json
import re
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from dsh import ToolError, cut_end, host_path
from dsh.builtin.web_fetch.download import Document

CONVERT_SECONDS = 30
_MARKS = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF16_LE: "utf-16le",
    codecs.BOM_UTF16_BE: "utf-16be",
}
_DECLARED = rb"""(?i)<(?:meta\b[^>]*\bcharset|\?xml\b[^>]*\bencoding)\s*=\s*["']?([\w-]+)"""
# Browsers read each of these labels as a larger charset, and pages rely on that.
_LARGER = {"ascii": "cp1252", "iso8859-1": "cp1252", "gb2312": "gb18030", "shift_jis": "cp932"}
# Python's own codecs, which are no charsets. A server must not choose them.
_NO_CHARSETS = ("idna", "punycode", "unicode-escape", "raw-unicode-escape")
_BINARY = r"(image|audio|video|font)/(?!svg).*|application/(pdf|zip|gzip)"


async def text_of(document: Document) -> str:
    body, kind = document.body, document.media_type
    looks_html = re.match(rb"(?i)\s*<(!doctype html|html)", body)
    is_html = bool(kind in ("text/html", "application/xhtml+xml") or (not kind and looks_html))
    text = _decoded(body, document.charset, is_markup=is_html or kind.endswith("xml"))
    if re.fullmatch(_BINARY, kind) or ("\0" in text[:8192] and not is_html):
        size = f"{'over ' * document.is_cut}{len(body):,} bytes"
        raise ToolError(
            f"{document.url} is binary ({kind or 'of no stated type'}, {size}), and web_fetch "
            "reads only text; a command can download it",
            "BINARY_CONTENT",
        )
    text = cut_end(text) if document.is_cut else text
    return await _markdown(text, document.url) if is_html else text


def _decoded(body: bytes, charset: str | None, is_markup: bool) -> str:
    """Decode by a byte-order mark, else the header, else the document's own declaration."""
    for mark, encoding in _MARKS.items():
        if body.startswith(mark):
            return body.removeprefix(mark).decode(encoding, "replace")
    declared = re.search(_DECLARED, body[:4096]) if is_markup else None
    for label in filter(None, [charset, declared[1].decode() if declared else None]):
        with suppress(LookupError, ValueError):
            if (name := codecs.lookup(label).name) not in _NO_CHARSETS:
                return body.decode(_LARGER.get(name, name), "replace")
    try:  # incrementally, since a cut may fall inside a character
        return codecs.getincrementaldecoder("utf-8")().decode(body)
    except UnicodeDecodeError:
        return body.decode("cp1252", "replace")


async def _markdown(html: str, url: str) -> str:
    request = json.dumps({"html": html, "url": url, "seconds": CONVERT_SECONDS}).encode()
    # Isolated, so that it imports nothing from the workspace.
    argv = [sys.executable, "-IS", str(Path(__file__).with_name("worker.py")), *host_path()]
    pipe = subprocess.PIPE
    worker = subprocess.Popen(argv, stdin=pipe, stdout=pipe, stderr=pipe, start_new_session=True)
    try:
        stdout, stderr = await asyncio.to_thread(worker.communicate, request)
    finally:
        worker.kill()
    if worker.returncode == -signal.SIGALRM:
        raise ToolError(f"the HTML of {url} took over {CONVERT_SECONDS} s to read", "TIMEOUT")
    if worker.returncode:
        cause = stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise ToolError(f"the HTML of {url} cannot be read: {cause}")
    return stdout.decode()
