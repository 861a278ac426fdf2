"""The HTTP client for one server. It sets up TLS and a proxy only if the address needs them."""

import asyncio
import re
import ssl

import httpx

from dsh import DshError, LlmFailure, proxy_for
from dsh_llm_deepseek.config import Config, is_http_url
from dsh_llm_deepseek.failures import Failed


def _base_url(config: Config) -> httpx.URL:
    try:
        base = httpx.URL(config.endpoint)
        if is_http_url(config.endpoint) and base.host and (base.port or 0) < 2**16:
            return base
    except httpx.InvalidURL:
        pass
    source = config.endpoint_source
    hint = "write it like https://host/v1"
    raise Failed(LlmFailure("INVALID_URL", f"{source} is not an HTTP URL", hint=hint))


class Client:
    def __init__(self, config: Config) -> None:
        self._config, self.url = config, _base_url(config)
        try:
            self._proxy = proxy_for(str(self.url))
        except DshError as error:
            raise Failed(LlmFailure("INVALID_URL", error.message, hint=error.hint)) from None
        self.server = f"{self.url.scheme}://{self.url.netloc.decode()}"
        self.has_answered = False
        # Loading certificates takes longer than a local model's first word, so plain HTTP gets a
        # context that trusts nobody.
        verify = self.url.scheme == "https" or ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        self._http = httpx.AsyncClient(
            timeout=httpx.Timeout(
                config.idle_timeout_seconds, connect=config.connect_timeout_seconds
            ),
            follow_redirects=False,  # the key and the conversation go to one address only
            transport=httpx.AsyncHTTPTransport(verify=verify, proxy=self._proxy),
        )

    async def close(self) -> None:
        await self._http.aclose()

    async def post(self, path: str, body: bytes, headers: dict[str, str]) -> httpx.Response:
        """Send a request, and return the response with its body unread."""
        self._http.cookies.clear()  # a cookie would let the server track the user
        base = self.url.raw_path.partition(b"?")[0].decode()  # `path` would turn %2F into a slash
        url = self.url.copy_with(path=f"{base.rstrip('/')}/{path}")
        request = self._http.build_request("POST", url, content=body, headers=headers)
        is_socks = (self._proxy or "").startswith("socks")
        send = self._send_over_socks if is_socks else self._send
        response = await send(request)
        self.has_answered = True
        return response

    async def _send(self, request: httpx.Request) -> httpx.Response:
        return await self._http.send(request, stream=True)

    async def _send_over_socks(self, request: httpx.Request) -> httpx.Response:
        """Send through a SOCKS proxy. httpx neither times its greeting nor catches a bad one."""
        from socksio import SOCKSError

        async def watch(event: str, details: object) -> None:
            if ".setup_socks5_connection." in event and not greeting.expired():
                seconds = self._config.connect_timeout_seconds
                now = asyncio.get_running_loop().time()
                greeting.reschedule(now + seconds if event.endswith(".started") else None)

        request.extensions["trace"] = watch
        try:
            async with asyncio.timeout(None) as greeting:
                return await self._send(request)
        except (TimeoutError, SOCKSError):
            raise httpx.ProxyError("it does not answer as a SOCKS5 proxy") from None

    def failure(self, error: Exception) -> LlmFailure:
        cause = str(error) or type(error).__name__
        if isinstance(error, httpx.ConnectError | httpx.ConnectTimeout | httpx.ProxyError):
            return self._unreachable(cause)
        if isinstance(error, TimeoutError | httpx.TimeoutException):
            which = "stall" if isinstance(error, TimeoutError) else "idle"
            seconds = getattr(self._config, f"{which}_timeout_seconds")
            hint = f"if the server is only slow, raise the row's {which}TimeoutSeconds"
            message = f"{self.server} made no progress for {seconds:g} s"
            return LlmFailure("TIMEOUT", message, True, hint=hint)
        return LlmFailure("CONNECTION", f"the connection to {self.server} broke: {cause}", True)

    def _unreachable(self, cause: str) -> LlmFailure:
        first_hop, way = httpx.URL(self._proxy or self.url), ""
        hint = "check the address and the network, and that the server is running"
        if self._config.provider == "ollama":
            hint = "start Ollama with `ollama serve`, or set OLLAMA_HOST to where it runs"
        if self._proxy:
            way = f" through the proxy {first_hop.netloc.decode()}"
            hint = f"check the proxy and its variable, or add {self.url.host} to no_proxy"
        # Retrying fixes neither a bad certificate nor a local server that was never started.
        is_local = re.fullmatch(r"localhost|::1|127(\.\d+){3}", first_hop.host)
        lasting = "CERTIFICATE_VERIFY" in cause or (is_local and not self.has_answered)
        message = f"cannot connect to {self.server}{way}: {cause}"
        return LlmFailure("CONNECTION", message, not lasting, hint=hint)
