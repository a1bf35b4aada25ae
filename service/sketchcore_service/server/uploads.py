"""A request's body as a file that a worker thread reads while it arrives."""

from __future__ import annotations

import io
import re
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager
from typing import Any

import anyio
from fastapi import Request
from pydantic import Field

from sketchcore.errors import DataError
from sketchcore.storage import Label, Message
from sketchcore.tables import ReadOptions

ROW_TYPES = (
    "text/csv",
    "application/x-ndjson",
    "application/vnd.apache.parquet",
    "application/vnd.apache.arrow.stream",
)
_JSON = re.compile(rb"(\xef\xbb\xbf)?\s*[\[{]")


class _Body(io.RawIOBase):
    name = "the upload"

    def __init__(self, request: Request) -> None:
        self._chunks = request.stream()
        self._unread = memoryview(b"")
        self._loop = anyio.lowlevel.current_token()
        self.failure: Exception | None = None
        self.one_line: bool | None = None  # Text but not JSON, and so far with no line end.
        self.ended = False

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if not self._unread:
            self._unread = memoryview(self._fetch(self._next))
        size = min(len(buffer), len(self._unread))
        buffer[:size], self._unread = self._unread[:size], self._unread[size:]
        return size

    def readall(self) -> bytes:
        """Take the body in one trip to the event loop, rather than one for each piece."""

        async def rest() -> bytes:
            return b"".join([self._unread, *[chunk async for chunk in self._chunks]])

        content, self._unread = self._fetch(rest), memoryview(b"")
        return content

    def _fetch(self, receive: Callable[[], Coroutine[Any, Any, bytes]]) -> bytes:
        try:
            piece = anyio.from_thread.run(receive, token=self._loop)
        except Exception as error:
            self.failure = self.failure or error
            raise
        if self.one_line is None and piece:
            self.one_line = not _JSON.match(piece)
        if self.one_line:
            self.one_line = not any(mark in piece for mark in (b"\n", b"\r", b"\0"))
        self.ended = not piece
        return piece

    async def _next(self) -> bytes:
        return await anext(self._chunks, b"")


class Upload:
    """Made on the event loop, and opened on a worker thread."""

    def __init__(self, request: Request) -> None:
        self._body = _Body(request)

    @contextmanager
    def open(self) -> Iterator[io.RawIOBase]:
        """Give the body. If it broke off, that is the error, whatever its reader made of it."""
        try:
            yield self._body
        finally:
            self.require_whole()

    def require_whole(self) -> None:
        if self._body.failure:
            raise self._body.failure
        if self._body.one_line and self._body.ended:
            raise DataError(
                "The body is text with no line end. With curl, send a file with "
                "--data-binary, since -d drops line ends."
            )


class NamedRows(ReadOptions, Message):
    source: Label = Field(default="", description="The file's name, for messages.")


def title_of(source: str) -> str:
    """Return what messages call a body. In quotes, its extension says nothing of its format."""
    return f'"{source[:200]}"' if source else "the upload"


def binary_body(description: str, *media_types: str) -> dict[str, Any]:
    """Describe to OpenAPI a body that the route reads by itself."""
    kinds = (*media_types, "application/octet-stream")
    content = {kind: {"schema": {"type": "string", "format": "binary"}} for kind in kinds}
    return {"requestBody": {"required": True, "description": description, "content": content}}


def read_options(query: ReadOptions) -> ReadOptions:
    """Return only the options for reading, from a query that has others too."""
    return ReadOptions(
        **query.model_dump(include=set(ReadOptions.model_fields), exclude_unset=True)
    )
