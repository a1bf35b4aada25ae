"""Who is calling, what each role may do, and what each may see of a collection."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Annotated, Any, TypeVar
from urllib.parse import urlsplit

from fastapi import Depends, HTTPException, Request, Response
from fastapi.security import HTTPBearer
from pydantic import BaseModel
from starlette.datastructures import Headers

from sketchcore.sketching import Sketch
from sketchcore.storage import Collection, Name, Role, Selection, Store
from sketchcore_service.schemas import is_loopback
from sketchcore_service.server.problems import with_warnings
from sketchcore_service.server.runtime import Runtime, Service

Result = TypeVar("Result")


@dataclass(frozen=True)
class Caller:
    """A site's caller has its `site`, and the name and unique id of its collection."""

    role: Role
    token: str | None = None
    site: str | None = None
    collection: str | None = None
    uid: str | None = None

    @property
    def owner(self) -> Hashable:
        """Whose share of a pool its requests use. All of a site's tokens have one share."""
        return (self.uid, self.site) if self.role == "site" else self.token

    def open(self, store: Store, name: str) -> Collection:
        """Return a collection. A site does not learn whether any other exists."""
        if self.role != "site":
            return store.collection(name)
        if name == self.collection:
            collection = store.collection(name)
            if collection.ref.uid == self.uid:
                return collection
        raise _forbidden("This token is for another collection.")

    def require_site(self, site: str) -> None:
        if self.role == "site" and site != self.site:
            raise _forbidden(f'This token writes only site "{self.site}".')

    def require_view(self, selection: Selection, *, or_pool: bool = False) -> None:
        """Keep a site to its own sums. A time or a group could single out another site's."""
        if self.role != "site" or set(selection.sites or ()) == {self.site}:
            return
        if not (or_pool and selection == Selection()):
            wider = ", or the whole pool with no selection" if or_pool else ""
            raise _forbidden(f'This token can select only its own site, "{self.site}"{wider}.')


def _forbidden(detail: str) -> HTTPException:
    return HTTPException(403, detail)


def identify(store: Store, headers: Headers) -> Caller:
    scheme, _, secret = headers.get("authorization", "").partition(" ")
    token, required = store.tokens.check(secret.strip() if scheme.lower() == "bearer" else "")
    if not required:
        _require_local(headers)
        return Caller("admin")
    if token is None:
        detail = "Send a valid token, as the header `Authorization: Bearer TOKEN`."
        raise HTTPException(401, detail, {"WWW-Authenticate": "Bearer"})
    if token.collection is None:
        return Caller(token.role, token.id)
    return Caller(token.role, token.id, token.site, token.collection.name, token.collection.uid)


def _require_local(headers: Headers) -> None:
    """With no tokens, keep out other sites' pages, and host names rebound to this machine."""
    host = headers.get("host", "")
    try:
        local = is_loopback(urlsplit(f"//{host}").hostname or "")
    except ValueError:
        local = False
    same_origin = headers.get("origin", f"http://{host}") in (f"http://{host}", f"https://{host}")
    if not local or not same_origin or headers.get("sec-fetch-site", "").endswith("-site"):
        raise _forbidden(
            "Without tokens, the service answers only on localhost, and only its own page. "
            "Make a token with `sketchcore token create`."
        )


_BEARER = HTTPBearer(auto_error=False, description="Needed once the store has any token.")


def _one_of(*roles: Role) -> Any:
    async def caller(request: Request, _: Annotated[object, Depends(_BEARER)]) -> Caller:
        identified: Caller = request.state.caller
        if identified.role not in roles:
            raise _forbidden(f"This needs a token with the role {' or '.join(roles)}.")
        return identified

    return Depends(caller)


Admin = Annotated[Caller, _one_of("admin")]
Reader = Annotated[Caller, _one_of("admin", "reader")]
Writer = Annotated[Caller, _one_of("admin", "site")]
Anyone = Annotated[Caller, _one_of("admin", "reader", "site")]


@dataclass(frozen=True)
class CollectionView:
    """A collection as one caller may see it. Every route that reads sums goes through here.

    `collection` and `sketch` read the store, so they belong inside a pool's work.
    """

    service: Runtime
    caller: Caller
    name: str
    request: Request
    cuts: list[str] = field(default_factory=list)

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
        self.cuts.extend(collection.cuts(selection))
        return collection.sketch(selection, decoding=decoding)

    async def light(self, work: Callable[[], Result]) -> Result:
        """Return what `work` returns, which reads sums but decodes nothing."""
        return await self.service.sketches.run(work, self.caller.owner)

    async def heavy(self, work: Callable[[], BaseModel | Response]) -> Response:
        """Answer with what `work` returns, made and serialised in the bounded pool.

        The work stops at its deadline, or when the client disconnects.
        """

        def answer() -> Response:
            return with_warnings(work(), self.cuts)

        async def gone() -> None:
            while (await self.request.receive())["type"] != "http.disconnect":
                pass

        return await self.service.heavy.run(answer, self.caller.owner, gone)


async def _view(service: Service, caller: Anyone, name: Name, request: Request) -> CollectionView:
    return CollectionView(service, caller, name, request)


Viewer = Annotated[CollectionView, Depends(_view)]
