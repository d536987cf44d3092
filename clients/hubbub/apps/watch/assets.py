"""The page's own files.

They are read once, so an upgrade cannot pair a new page with a server that is still running. And
since each server has its own secret in their URLs, a browser may keep them for good.
"""

from pathlib import Path

from starlette.responses import Response
from starlette.routing import Route

_MEDIA_TYPES = {".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_WORKER = "relay.js"


def asset_routes() -> list[Route]:
    folder = Path(__file__).with_name("static")
    paths = [path for path in folder.iterdir() if path.suffix in _MEDIA_TYPES]
    # Preload every module, or the browser would fetch them one level of imports at a time.
    modules = (path.name for path in paths if path.suffix == ".js" and path.name != _WORKER)
    preload = {"Link": ", ".join(f"<{name}>; rel=modulepreload" for name in modules)}
    keep = {"Cache-Control": "private, max-age=31536000, immutable"}
    return [
        _route("/", folder / "index.html", "text/html", preload),
        *(_route(f"/{path.name}", path, _MEDIA_TYPES[path.suffix], keep) for path in paths),
    ]


def _route(url: str, path: Path, media_type: str, headers: dict[str, str]) -> Route:
    content = path.read_bytes()

    async def serve(_: object) -> Response:
        return Response(content, headers=headers, media_type=media_type)

    return Route(url, serve)
