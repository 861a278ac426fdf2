"""Download a URL through the sandbox's proxy, within limits of size and time."""

import asyncio
import zlib
from typing import NamedTuple
from urllib.parse import unquote

import httpx

from dsh import Permissions, ToolCall, ToolError, __version__, holds_secret

MAX_BYTES, MAX_REDIRECTS, REQUEST_SECONDS = 5 << 20, 10, 30
_HEADERS = {
    "User-Agent": f"dsh/{__version__}",
    "Accept": "text/markdown, text/html;q=0.9, */*;q=0.8",
    "Accept-Encoding": "gzip",
}
_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS


class Document(NamedTuple):
    url: str
    is_redirected: bool
    status: int
    media_type: str
    charset: str | None
    body: bytes
    is_cut: bool


async def download(permissions: Permissions, call: ToolCall, given: str) -> Document:
    url = _checked(given.strip())
    with permissions.web(call) as web:
        transport = httpx.AsyncHTTPTransport(proxy=web.proxy)
        async with httpx.AsyncClient(
            transport=transport, headers=_HEADERS, timeout=None, trust_env=False
        ) as client:
            for redirects in range(MAX_REDIRECTS + 1):
                await web.admit(str(url))
                try:
                    async with asyncio.timeout(REQUEST_SECONDS), client.stream("GET", url) as got:
                        web.raise_if_refused()
                        if not got.has_redirect_location:
                            return await _read(got, is_redirected=redirects > 0)
                    url = _checked(got.headers["location"], base=url)
                except TimeoutError:
                    raise ToolError(f"{url} took over {REQUEST_SECONDS} s", "TIMEOUT") from None
                except (httpx.HTTPError, httpx.InvalidURL, UnicodeError, zlib.error) as error:
                    web.raise_if_refused()
                    why = str(error) or "the connection broke"
                    raise ToolError(f"cannot fetch {url}: {why}") from None
    raise ToolError(f"{given} redirects more than {MAX_REDIRECTS} times")


def _checked(text: str, base: httpx.URL | None = None) -> httpx.URL:
    """Parse the model's URL, or a redirect from `base`."""
    what = f"the redirect from {base}" if base else "the URL"
    if any(map(holds_secret, (text, unquote(text), unquote(unquote(text))))):
        raise ToolError(f"{what} holds a secret, which dsh does not send", "DENIED")
    try:
        url = base.join(text) if base else httpx.URL(text)
    except (httpx.InvalidURL, ValueError) as error:
        raise ToolError(f"{what} is not valid: {error}", "INVALID_ARGS") from None
    if url.scheme not in ("http", "https") or not url.raw_host:
        raise ToolError(f"{what} must start with http:// or https:// and a host", "INVALID_ARGS")
    if url.userinfo:  # it would also disguise the host in a question to the user
        raise ToolError(f"{what} holds a login, which web_fetch does not send", "INVALID_ARGS")
    return url


async def _read(response: httpx.Response, is_redirected: bool) -> Document:
    # httpx would inflate each chunk whole, however large it gets.
    coding = response.headers.get("content-encoding", "").lower()
    if coding not in ("", "identity", "gzip", "x-gzip", "deflate"):
        raise ToolError(f"{response.url} is compressed as {coding[:40]}, which was not asked for")
    inflater = None if coding in ("", "identity") else zlib.decompressobj(_GZIP_OR_ZLIB)
    body = bytearray()
    async for chunk in response.aiter_raw():
        body += inflater.decompress(chunk, MAX_BYTES + 1 - len(body)) if inflater else chunk
        if is_over := max(len(body), response.num_bytes_downloaded) > MAX_BYTES:
            break
    else:
        is_over = False
    return Document(
        str(response.url),
        is_redirected,
        response.status_code,
        response.headers.get("content-type", "").partition(";")[0].strip().lower()[:100],
        response.charset_encoding,
        bytes(body[:MAX_BYTES]),
        is_over,
    )
