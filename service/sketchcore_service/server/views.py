"""A collection as one caller may see it. Every route that reads sums goes through here."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends, Response
from pydantic import BaseModel

from sketchcore.sketching import Sketch
from sketchcore.storage import Collection, Name, Selection
from sketchcore_service.server.access import Anyone, Caller
from sketchcore_service.server.runtime import Runtime, Service


@dataclass(frozen=True)
class View:
    """`collection` and `sketch` read the store, so they belong inside a pool's work."""

    service: Runtime
    caller: Caller
    name: str

    @property
    def collection(self) -> Collection:
        return self.caller.open(self.service.store, self.name)

    def sketch(
        self, selection: Selection, *, or_pool: bool = False, decoding: bool = False
    ) -> Sketch:
        """Return the sum of a selection, if the caller's role and the minimum row count allow.

        `or_pool` lets a site use the whole pool, for answers that do not give its sums away.
        `decoding` sets cache memory aside for the coreset, which later requests then reuse.
        """
        collection = self.collection
        self.caller.require_view(selection, or_pool=or_pool)
        return collection.sketch(selection, decoding=decoding)

    async def heavy(self, work: Callable[[], BaseModel | Response]) -> Response:
        """Answer with what `work` returns, made and serialised in the bounded pool."""

        def answer() -> Response:
            result = work()
            if isinstance(result, Response):
                return result
            return Response(result.model_dump_json(), media_type="application/json")

        return await self.service.heavy.run(answer)


async def _view(service: Service, caller: Anyone, name: Name) -> View:
    return View(service, caller, name)


Viewer = Annotated[View, Depends(_view)]
