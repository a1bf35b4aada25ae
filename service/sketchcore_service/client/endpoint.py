"""The requests that all of a remote collection's methods are made of."""

from __future__ import annotations

import warnings
from collections.abc import Iterable
from functools import cached_property
from typing import Any

import httpx

from sketchcore.errors import SketchWarning
from sketchcore.sketching import Spec
from sketchcore.storage import (
    Contribution,
    Selection,
)
from sketchcore_service.client.connection import (
    Connection,
    json_fields,
    parsed,
    segment,
)
from sketchcore_service.schemas import Contributions


def warn(messages: Iterable[str]) -> None:
    for message in dict.fromkeys(messages):
        warnings.warn(message, SketchWarning, stacklevel=3)


class Endpoint:
    """A collection's name, its spec and its URL."""

    def __init__(self, connection: Connection, name: str) -> None:
        self.name = name
        self._connection, self._path = connection, f"collections/{segment(name, 'collection')}"

    @cached_property
    def spec(self) -> Spec:
        """The spec that every contribution is sketched with. A push keeps it up to date."""
        return Spec.from_json(self._send("GET", "/spec").content)

    def _forget_spec(self) -> None:
        vars(self).pop("spec", None)

    def _latest_spec(self) -> Spec:
        self._forget_spec()
        return self.spec

    def _contributions(self, select: Selection, retracted: bool = False) -> list[Contribution]:
        listed: list[Contribution] = []
        while True:
            query = {"offset": len(listed), "retracted": retracted or None}
            page = parsed(self._get("/contributions", select, **query), Contributions)
            listed += page.contributions
            if len(listed) >= page.total:
                return listed

    def _post(self, path: str, **fields: Any) -> httpx.Response:
        return self._send("POST", path, json=json_fields(**fields))

    def _get(self, path: str, select: Selection, **more: object) -> httpx.Response:
        return self._send("GET", path, params=json_fields(**select.model_dump(), **more))

    def _send(self, method: str, path: str, **request: Any) -> httpx.Response:
        return self._connection.send(method, self._path + path, **request)
