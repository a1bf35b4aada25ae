"""Every failure as an RFC 9457 problem document."""

from __future__ import annotations

from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from sketchcore.errors import SketchError, describe_invalid
from sketchcore.storage import ConflictError, DamageError, NotFoundError, StoreError
from sketchcore_service.schemas import Problem
from sketchcore_service.server.monitoring import logger

MEDIA_TYPE = "application/problem+json"
RETRY_SOON = {"Retry-After": "2"}
_STATUSES = {NotFoundError: 404, ConflictError: 409, DamageError: 500, StoreError: 503}

_CONTENT = {MEDIA_TYPE: {"schema": Problem.model_json_schema()}}
DOCUMENTED: dict[int | str, dict[str, Any]] = {
    400: {
        "description": "Unreadable. Broken HTTP, or a URL over 64 KiB, is answered in plain text.",
        "content": {**_CONTENT, "text/plain": {}},
    },
    "4XX": {"description": "Refused, with nothing changed.", "content": _CONTENT},
    "5XX": {"description": "The store is unreachable, full or damaged.", "content": _CONTENT},
}


def problem(status: int, detail: str, headers: Mapping[str, str] | None = None) -> Response:
    # A refusal may quote a lone surrogate from the request, which UTF-8 cannot hold.
    detail = detail.encode(errors="backslashreplace").decode()
    document = Problem(title=HTTPStatus(status).phrase, status=status, detail=detail)
    return Response(document.model_dump_json(), status, headers, MEDIA_TYPE)


def problem_for(error: Exception) -> Response:
    """Return the answer to a deliberate error."""
    if isinstance(error, HTTPException):
        return problem(error.status_code, error.detail, error.headers)
    if isinstance(error, RequestValidationError):
        stray = {each["loc"][-1] for each in error.errors() if each["type"] == "extra_forbidden"}
        hint = ' A selection goes in "select".' * bool(stray & {"sites", "start", "end"})
        return problem(422, f"The request is not valid: {describe_invalid(error)}.{hint}")  # type: ignore[arg-type]
    if isinstance(error, ClientDisconnect):
        return problem(400, "The upload broke off, and nothing was added. Send it again.")
    status = next((code for kind, code in _STATUSES.items() if isinstance(error, kind)), 422)
    if status >= 500:
        logger.error("store", extra={"fields": {"detail": str(error)}})
    return problem(status, str(error), RETRY_SOON if status == 503 else None)


def install(app: FastAPI) -> None:
    async def answer(request: Request, error: Exception) -> Response:
        return problem_for(error)

    for kind in (SketchError, HTTPException, RequestValidationError, ClientDisconnect):
        app.add_exception_handler(kind, answer)
