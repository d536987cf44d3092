"""Checks every request before it reaches a route, and adds security headers to the response.

The secret is the first part of every path. It is not a cookie, because a browser would hand that to
whatever listens on any other port of this machine.
"""

import re
from hmac import compare_digest

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

# Any port, so that the page works through an SSH tunnel.
_OWN_HOST = re.compile(r"(127\.0\.0\.1|localhost)(:\d+)?")

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "Referrer-Policy": "no-referrer",  # a followed link must not carry the secret away
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "X-DNS-Prefetch-Control": "off",
}


def objection(path: str, headers: Headers, secret: str) -> str | None:
    """Why a request is refused, if it is."""
    host = headers.get("host", "")
    if not _OWN_HOST.fullmatch(host):
        return "This server answers only to 127.0.0.1 and localhost."
    if headers.get("origin") not in (None, f"http://{host}"):
        return "This server answers only to its own page."
    if not compare_digest(path[1:].partition("/")[0].encode(), secret.encode()):
        return "This link is incomplete or has expired. Run `hubbub watch` for a new one."
    return None


def guarded(app: ASGIApp, secret: str) -> ASGIApp:
    async def guard(scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        reason = objection(scope["path"], Headers(scope=scope), secret)
        answer = app if reason is None else PlainTextResponse(reason, 403)
        await answer(scope, receive, send_with_headers)

    return guard
