"""The web page's files. The page itself uses only the routes under /v1."""

from __future__ import annotations

import re
from base64 import b64encode
from functools import cache
from hashlib import sha256
from importlib.resources import files
from pathlib import Path

from fastapi import APIRouter, HTTPException, Request, Response
from fastapi.responses import HTMLResponse
from starlette.staticfiles import StaticFiles

router = APIRouter(include_in_schema=False)

_FOLDER = Path(__file__).parents[1] / "page"
_MEDIA_TYPES = {".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
# Plotly adds an empty <style> and fills it by script, and draws heat maps as data: images.
_EMPTY = f"'sha256-{b64encode(sha256().digest()).decode()}'"
_POLICY = (
    f"default-src 'none'; script-src 'self'; style-src 'self' {_EMPTY}; img-src 'self' data:; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)
_REVALIDATE = {"Cache-Control": "no-cache"}


@cache
def _assets() -> dict[str, Path]:
    plotly = Path(str(files("plotly") / "package_data" / "plotly.min.js"))
    return {path.name: path for path in [*_FOLDER.iterdir(), plotly] if path.suffix in _MEDIA_TYPES}


@cache
def _document() -> str:
    # Plotly inlines a style sheet for maps, which the policy would refuse, unless its id is taken.
    ids = re.findall(
        rb'getElementById\("([0-9a-f]{64})"\)', _assets()["plotly.min.js"].read_bytes()
    )
    taken = "".join(f'<meta id="{id.decode()}">' for id in ids)
    return (_FOLDER / "index.html").read_text("utf-8").replace("</head>", f"{taken}</head>")


@router.get("/")
def page() -> Response:
    headers = {"Content-Security-Policy": _POLICY, "Referrer-Policy": "no-referrer"}
    return HTMLResponse(_document(), headers=headers | _REVALIDATE)


@router.get("/page/{file}")
def page_file(file: str, request: Request) -> Response:
    if (path := _assets().get(file)) is None:
        raise HTTPException(404, "The page has no such file. Load the page again.")
    response = StaticFiles().file_response(path, path.stat(), request.scope)
    response.headers.update({"Content-Type": _MEDIA_TYPES[path.suffix], **_REVALIDATE})
    return response
