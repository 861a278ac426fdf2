"""Sign in to a server: in this machine's browser, or in another's, by pasting its last address."""

import asyncio
import os
import sys
import threading
import webbrowser
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from urllib.parse import urlsplit

import httpx2
from mcp.client.oauth import (
    AuthorizationFailedError,
    Challenge,
    OAuthError,
    PreRegistrationRequiredError,
    UserAuth,
    authorize_in_browser,
)

from dsh import DshError, show
from dsh_mcp_client.remote.oauth import without_sdk_advice

WAIT_SECONDS = 600


async def sign_in(auth: UserAuth, scopes: Sequence[str], use_browser: bool, setter: str) -> None:
    """Get tokens, and store them. `setter` starts a command that sets a key of the entry."""
    # The SDK adds the scopes of such a challenge to those that were granted before.
    more = {"error": "insufficient_scope", "scope": " ".join(scopes)}
    challenge = Challenge(server_url=auth.server_url, params=more) if scopes else None
    guide = partial(_guide, use_browser and _has_browser())
    try:
        await authorize_in_browser(auth, challenge, open_url=guide, timeout=WAIT_SECONDS)
    except PreRegistrationRequiredError as error:
        raise DshError(
            f"{error.issuer} does not let dsh register itself",
            "register an app there, with the redirect address http://localhost:8765/callback; "
            f"then run `{setter}.oauth={{clientId: ID, callbackPort: 8765}}'`",
        ) from None
    except OAuthError as error:
        said = f" ({' '.join(error.description.split())[:200]})" if error.description else ""
        hint = "check the server's url and its `oauth` settings"
        if error.reason == "port_unavailable":
            hint = "stop the program that has this port, which the server's entry asks for"
        elif isinstance(error, AuthorizationFailedError):
            hint = "run the command again"
        raise DshError(without_sdk_advice(error) + said, hint) from None


def _has_browser() -> bool:
    """Without a desktop, Python would start a text browser, which takes over the terminal."""
    is_at_a_mac = sys.platform == "darwin" and "SSH_CONNECTION" not in os.environ
    return is_at_a_mac or any(map(os.environ.get, ("BROWSER", "DISPLAY", "WAYLAND_DISPLAY")))


async def _guide(use_browser: bool, start: str) -> None:
    """Show where to sign in, and pass pasted addresses to the SDK's listener, until it is done.

    `start` is on that listener, and redirects to the page. The browser is given only `start`, so no
    address from a server reaches a command line.
    """
    async with httpx2.AsyncClient(trust_env=False) as listener:
        page = (await listener.get(start)).headers["location"]
        show(f"Sign in at {urlsplit(page).netloc}, with this address:\n\n  {page}\n")
        if use_browser:  # in a thread, since some browsers return only when they are closed
            threading.Thread(target=webbrowser.open, args=[start], daemon=True).start()
        show(
            "A browser on another machine will end on a page that does not load. "
            "Paste that page's address here."
        )
        pasted = _typed_lines()
        while True:
            with suppress(ValueError, httpx2.InvalidURL):
                end = urlsplit((await pasted.get()).strip())
                callback = urlsplit(start)._replace(path=end.path, query=end.query)
                if (await listener.get(callback.geturl())).is_success:
                    return
            show("That is not the address that this sign-in ended on. Paste all of it.")


def _typed_lines() -> asyncio.Queue[str]:
    """Read standard input in a thread that does not keep dsh from exiting."""
    lines, loop = asyncio.Queue[str](), asyncio.get_running_loop()

    def read() -> None:
        # Not sys.stdin, whose lock this thread would hold when Python shuts down.
        with suppress(OSError, RuntimeError), open(0, "rb", buffering=0, closefd=False) as typed:
            for line in filter(bytes.strip, typed):
                loop.call_soon_threadsafe(lines.put_nowait, line.decode(errors="replace"))

    threading.Thread(target=read, daemon=True).start()
    return lines
