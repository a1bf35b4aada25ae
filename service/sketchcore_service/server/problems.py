"""Failures as RFC 9457 problem documents, warnings, and how both spell their advice."""

from __future__ import annotations

import json
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from http import HTTPStatus
from typing import Any
from urllib.parse import quote

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from sketchcore.errors import (
    MessagePart,
    Option,
    ReadOption,
    SketchError,
    SketchWarning,
    cause_of,
    describe_findings,
)
from sketchcore.records import parse_json
from sketchcore.storage import ConflictError, DamageError, NotFoundError, StoreError
from sketchcore.tables import TooLargeError
from sketchcore_service.schemas import Problem
from sketchcore_service.server.monitoring import logger

MEDIA_TYPE = "application/problem+json"
RETRY_SOON = {"Retry-After": "2"}
_STATUSES = {
    NotFoundError: 404,
    ConflictError: 409,
    TooLargeError: 413,
    DamageError: 500,
    StoreError: 503,
}

_CONTENT = {MEDIA_TYPE: {"schema": Problem.model_json_schema()}}
DOCUMENTED: dict[int | str, dict[str, Any]] = {
    400: {
        "description": "Unreadable. Broken HTTP, or a URL over 64 KiB, is answered in plain text.",
        "content": {**_CONTENT, "text/plain": {}},
    },
    "4XX": {"description": "Refused, with nothing changed.", "content": _CONTENT},
    "5XX": {"description": "The store is unreachable, full or damaged.", "content": _CONTENT},
}


def in_query(option: Option) -> str:
    """Spell an option as a query parameter that can be pasted into a URL."""
    if isinstance(option.value, str):
        return f"{option.name}={quote(option.value, ',;:/?', errors='backslashreplace')}"
    return f"{option.name}={'...' if option.value is None else json.dumps(option.value)}"


def in_json(option: Option) -> str:
    """Spell an option as a field of a JSON body."""
    value = "..." if option.value is None else json.dumps(option.value, ensure_ascii=False)
    field = f'"{option.name}": {value}'
    return f'"read": {{{field}}}' if isinstance(option, ReadOption) else field


def problem(
    status: int,
    detail: str,
    headers: Mapping[str, str] | None = None,
    parts: Sequence[MessagePart] = (),
) -> Response:
    """Return a problem document. It holds the `parts` of a message that advises an option."""
    document = Problem(title=HTTPStatus(status).phrase, status=status, detail=_encodable(detail))
    if any(isinstance(part, Option) for part in parts):
        document.parts = [
            {"option": part.name, "value": _encodable(part.value)}
            if isinstance(part, Option)
            else _encodable(part)
            for part in parts
        ]
    return Response(document.model_dump_json(exclude_none=True), status, headers, MEDIA_TYPE)


def _encodable(value: Any) -> Any:
    # A refusal may quote a lone surrogate from the request, which UTF-8 cannot hold.
    return value.encode(errors="backslashreplace").decode() if isinstance(value, str) else value


def problem_for(error: Exception, spell: Callable[[Option], str] = in_query) -> Response:
    """Return the answer to a deliberate error."""
    if isinstance(error, HTTPException):
        return problem(error.status_code, error.detail, error.headers)
    if isinstance(error, RequestValidationError):
        return _invalid(error)
    if isinstance(error, ClientDisconnect):
        return problem(400, "The upload broke off, and nothing was added. Send it again.")
    status = next((code for kind, code in _STATUSES.items() if isinstance(error, kind)), 422)
    if status >= 500:
        logger.error("store", extra={"fields": {"detail": str(error)}})
    detail = error.spelled(spell) if isinstance(error, SketchError) else str(error)
    return problem(status, detail, RETRY_SOON if status == 503 else None, error.args)


def _invalid(error: RequestValidationError) -> Response:
    """Word wrong values by the names in the request, and as options where they are ones."""
    body = error.body if isinstance(error.body, dict) else {}
    findings = [{**each, "loc": _place(each, body)} for each in error.errors()]
    stray = {each["loc"][-1] for each in findings if each["type"] == "extra_forbidden"}
    hint = ' A selection goes in "select".' if stray & {"sites", "start", "end"} else ""
    detail = f"The request is not valid: {describe_findings(findings)}.{hint}"
    names = [next(iter(each["loc"]), "") for each in findings]
    if stray or not all(name and not isinstance(body.get(name), dict) for name in names):
        return problem(422, detail)
    parts: list[MessagePart] = ["The request is not valid."]
    for name in dict.fromkeys(names):
        parts += [" Check ", Option(str(name)), f": {cause_of(findings[names.index(name)])}."]
    return problem(422, detail, parts=parts)


def _place(finding: Mapping[str, Any], body: Any) -> list[str | int]:
    """Return a finding's path, less the steps that pydantic adds, such as the member of a union."""
    where, *steps = finding["loc"]
    if where != "body":
        return list(steps[:1])
    path: list[str | int] = []
    for step in steps:
        with suppress(LookupError, TypeError):
            body = body[step]
            path.append(step)
    return [*path, steps[-1]] if steps and finding["type"] == "missing" else path


async def require_text(request: Request) -> None:
    """Refuse a JSON body with half of a surrogate pair, which no answer or file could hold."""
    if getattr(request.scope["route"], "body_field", None) and await request.body():
        parse_json(await request.body(), SketchError, "The request")


def install(app: FastAPI) -> None:
    async def answer(request: Request, error: Exception) -> Response:
        # A route that reads its own body says whether that turned out to be JSON.
        declared = getattr(request.scope.get("route"), "body_field", None) is not None
        is_json = getattr(request.state, "is_json", declared)
        answer = problem_for(error, in_json if is_json else in_query)
        caller = getattr(request.state, "caller", None)
        if answer.status_code < 500 or caller is None or caller.role != "site":
            return answer
        # The cause may name another site.
        detail = "The store is unreachable, full or damaged. The service's log has the cause."
        return problem(
            answer.status_code, detail, RETRY_SOON if answer.status_code == 503 else None
        )

    for kind in (SketchError, HTTPException, RequestValidationError, ClientDisconnect):
        app.add_exception_handler(kind, answer)


_caught: ContextVar[list[SketchWarning] | None] = ContextVar("caught", default=None)


class _WhileCapturing(type):
    def __subclasscheck__(cls, category: type) -> bool:
        return _caught.get() is not None and issubclass(category, SketchWarning)


class _Captured(Warning, metaclass=_WhileCapturing):
    """Filters are the whole process's. One for this category leaves other threads' alone."""


class _ShowWarning:
    def __init__(self, fallback: Any) -> None:
        self._fallback = fallback

    def __call__(self, message: Warning | str, category: type[Warning], *place: Any) -> None:
        caught = _caught.get()
        if caught is not None and isinstance(message, SketchWarning):
            caught.append(message)
        else:
            self._fallback(message, category, *place)


@contextmanager
def capture_warnings() -> Iterator[list[SketchWarning]]:
    """Like `warnings.catch_warnings(record=True)`, which is not safe among threads."""
    if not isinstance(warnings.showwarning, _ShowWarning):
        warnings.showwarning = _ShowWarning(warnings.showwarning)  # type: ignore[assignment]
    warnings.simplefilter("always", _Captured)
    caught: list[SketchWarning] = []
    mark = _caught.set(caught)
    try:
        yield caught
    finally:
        _caught.reset(mark)


def warnings_header(messages: Sequence[str]) -> dict[str, str]:
    """Return the header that carries warnings beside a file: a JSON list, short and in ASCII."""
    return {"Sketch-Warnings": json.dumps([message[:300] for message in messages[:10]])}


def with_warnings(result: BaseModel | Response, messages: Sequence[str]) -> Response:
    """Return a result as a response, with the first few messages in its header and its warnings."""
    messages = list(dict.fromkeys(messages))[:4]
    if isinstance(result, BaseModel):
        body = _warned(result, messages) if messages else result
        result = Response(body.model_dump_json(), media_type="application/json")
    if messages:
        earlier = json.loads(result.headers.get("Sketch-Warnings", "[]"))
        result.headers.update(warnings_header([*messages, *earlier]))
    return result


def _warned(result: BaseModel, messages: list[str]) -> BaseModel:
    """Add to a result's own warnings, to its verdict's, or to those of each of its models."""
    fields = dict(result)
    if "warnings" in fields:
        return result.model_copy(update={"warnings": [*messages, *fields["warnings"]]})
    if fields.get("verdict"):
        return result.model_copy(update={"verdict": _warned(fields["verdict"], messages)})
    if "models" in fields:
        models = [_warned(model, messages) for model in fields["models"]]
        return result.model_copy(update={"models": models})
    return result
