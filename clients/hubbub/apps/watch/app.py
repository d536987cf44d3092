"""The routes. They belong to the page, and change with it: programs should use the library."""

import asyncio
from typing import Any

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Mount, Route
from starlette.types import ASGIApp

from hubbub.apps.watch import pages
from hubbub.apps.watch.assets import asset_routes
from hubbub.apps.watch.guard import guarded
from hubbub.apps.watch.sessions import brief_session, new_session
from hubbub.apps.watch.stream import Streams
from hubbub.apps.watch.views import search_result
from hubbub.config import save_alias
from hubbub.errors import HubbubError, Refused, bad_request
from hubbub.home import Home
from hubbub.jsontext import to_json
from hubbub.steps.eventloop import run
from hubbub.verbs import channels, grep, send
from hubbub.wire import MAX_ID
from hubbub.wire.names import alias_key, channel_name

_SEARCH_RESULTS = 30
_ACTIONS = {
    "open": channels.open_channel,
    "archive": channels.archive,
    "unarchive": channels.unarchive,
    "close": channels.close_channel,
}


def _json(value: Any, status: int = 200) -> Response:
    return Response(to_json(value), status, media_type="application/json")


async def _failure(_: Request, error: Exception) -> Response:
    code = error.code if isinstance(error, HubbubError) else "io"
    return _json({"error": code, "message": str(error)}, 400 if isinstance(error, Refused) else 503)


async def _body(request: Request, **types: Any) -> dict[str, Any]:
    """The named fields of a request's JSON object. One that is missing counts as None."""
    try:
        body = await request.json()
    except ValueError:
        body = None
    if not isinstance(body, dict):
        raise bad_request("the body must be a JSON object")
    for name, expected in types.items():
        if not isinstance(body.get(name), expected):
            raise bad_request(f"{name} is missing or of the wrong type")
    return {name: body.get(name) for name in types}


def _id(request: Request, name: str) -> int | None:
    given = request.query_params.get(name)
    if given is None:
        return None
    if not (given.isdecimal() and len(given) <= len(str(MAX_ID))):
        raise bad_request(f"{name} must be an id, not {given!r:.80}")
    return int(given)


class _Endpoints:
    """The handlers of the routes. The server has one, and its reads share one session."""

    def __init__(self, home: Home, streams: Streams) -> None:
        self._home = home
        self._streams = streams
        self._session = new_session(home)

    async def seat(self, request: Request) -> Response:
        body = await _body(request, channel=str, alias=str | None)
        if body["alias"] is not None:
            alias_key(body["alias"])
        stream = self._streams.find(request.path_params["stream"])
        stream.seat(request.path_params["tab"], channel_name(body["channel"]), body["alias"])
        return _json({})

    async def unseat(self, request: Request) -> Response:
        self._streams.find(request.path_params["stream"]).unseat(request.path_params["tab"])
        return _json({})

    async def alias(self, request: Request) -> Response:
        body = await _body(request, alias=str)
        await asyncio.to_thread(save_alias, self._home, body["alias"])
        return _json(body)

    async def page(self, request: Request) -> Response:
        channel, since = request.path_params["channel"], _id(request, "since")
        if since is not None:
            return _json(await run(pages.page_after(self._session, channel, since)))
        return _json(await run(pages.page_before(self._session, channel, _id(request, "before"))))

    async def message(self, request: Request) -> Response:
        return _json(await run(pages.whole_message(self._session, **request.path_params)))

    async def send(self, request: Request) -> Response:
        body = await _body(request, alias=str, text=str, key=str, in_reply_to=int | None)
        with brief_session(self._home, body.pop("alias")) as session:
            channel = request.path_params["channel"]
            receipt = await run(send.send(session, channel, human=True, **body))
        return _json({"id": receipt.id, "recipients": receipt.recipients})

    async def search(self, request: Request) -> Response:
        # Plain text only: a pattern that backtracks would hold up every open page.
        text = request.query_params.get("text", "")
        search = grep.grep(
            self._session,
            request.path_params["channel"],
            text,
            literal=True,
            last=_SEARCH_RESULTS,
            before=_id(request, "before"),
        )
        found = [search_result(message, text) for message in reversed(await run(search))]
        return _json({"results": found, "more": len(found) == _SEARCH_RESULTS})

    async def act(self, request: Request) -> Response:
        action = _ACTIONS.get(request.path_params["action"])
        if action is None:
            raise bad_request(f"the actions are {', '.join(_ACTIONS)}")
        return _json(await run(action(self._session, request.path_params["channel"])))


def create_app(home: Home, secret: str, streams: Streams) -> ASGIApp:
    endpoints = _Endpoints(home, streams)
    routes = [
        Route("/events", streams, methods=["GET"]),
        Route("/streams/{stream}/{tab}", endpoints.seat, methods=["PUT"]),
        Route("/streams/{stream}/{tab}", endpoints.unseat, methods=["DELETE"]),
        Route("/alias", endpoints.alias, methods=["PUT"]),
        Route("/channels/{channel}/messages", endpoints.page),
        Route("/channels/{channel}/messages", endpoints.send, methods=["POST"]),
        Route("/channels/{channel}/messages/{id:int}", endpoints.message),
        Route("/channels/{channel}/search", endpoints.search),
        Route("/channels/{channel}/{action}", endpoints.act, methods=["POST"]),
        *asset_routes(),
    ]
    app = Starlette(
        routes=[Mount(f"/{secret}", routes=routes)],
        exception_handlers={HubbubError: _failure, OSError: _failure},
    )
    return guarded(app, secret)
