"""Who is calling, what each role may do, and what each may see of a collection."""

from __future__ import annotations

import ipaddress
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Annotated, Any, TypeVar
from urllib.parse import urlsplit

from fastapi import Depends, HTTPException, Request, Response
from fastapi.security import HTTPBearer
from pydantic import BaseModel
from starlette.datastructures import Headers
from starlette.types import Scope

from sketchcore import tasks
from sketchcore.decoding import borrowing_coresets, keeping_coresets
from sketchcore.sketching import Sketch
from sketchcore.storage import (
    Collection,
    CollectionSummary,
    Contribution,
    Name,
    Role,
    Selection,
    Store,
)
from sketchcore_service.credentials import CHALLENGE_HEADER
from sketchcore_service.schemas import is_loopback
from sketchcore_service.server.problems import with_warnings
from sketchcore_service.server.runtime import Runtime, Service

if TYPE_CHECKING:
    from sketchcore.tasks import Model, TaskOptions

Result = TypeVar("Result")
_PROXY_HEADERS = ("forwarded", "via", "x-forwarded-", "x-real-ip")
_EXACT_POOL = "The pool holds exact sums of other sites, which a site's token is not given."


@dataclass(frozen=True)
class Caller:
    """A site's caller has its `site`, and the name and unique id of its collection."""

    role: Role
    token: str | None = None
    site: str | None = None
    collection: str | None = None
    uid: str | None = None
    is_alone: bool = False  # The store has no other token, so nobody needs a share of a pool.

    @property
    def owner(self) -> Hashable:
        """Whose share of a pool its requests use. All of a site's tokens have one share."""
        if self.is_alone:
            return None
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

    def require_view(self, selection: Selection) -> None:
        """Keep a site to its own contributions."""
        if self.site and set(selection.sites or ()) != {self.site}:
            raise _forbidden(f'This token can select only its own site, "{self.site}".')

    def require_sums(self, collection: Collection, selection: Selection) -> None:
        """Keep a site to its own sums and the other sites' private releases.

        The selection's times and groups play no part, so a refusal tells nothing of them.
        """
        if not self.site:
            return
        if {*(selection.sites or ()), *(selection.exclude_sites or ())} - {self.site}:
            raise _forbidden(f'This token can name only its own site, "{self.site}".')
        if not selection.sites and not self._others_only_release(collection):
            raise _forbidden(
                f'{_EXACT_POOL} Select your own site, "{self.site}", or ask for a reader\'s token.'
            )

    def audience(self, selection: Selection) -> str | None:
        """Return with whom coresets are shared. A site shares those of its own sums with itself."""
        if not self.site:
            return "readers"
        return f"site {self.site}" if set(selection.sites or ()) == {self.site} else None

    def summary(self, collection: Collection) -> CollectionSummary:
        """Return a collection's summary. A site gets its own line, and totals that it may know."""
        summary = collection.summary()
        if not self.site:
            return summary
        own = summary.sites.get(self.site)
        summary = summary.copy_with(sites={self.site: own} if own else {}, warnings=[])
        if self._others_only_release(collection):
            return summary
        totals = {name: getattr(own, name, 0) for name in ("count", "skipped", "contributions")}
        return summary.copy_with(**totals, warnings=[f"{_EXACT_POOL} The totals are your own."])

    def _others_only_release(self, collection: Collection) -> bool:
        return all(one.site == self.site or one.rho for one in collection.contributions())


def _forbidden(detail: str) -> HTTPException:
    return HTTPException(403, detail)


def identify(service: Runtime, scope: Scope) -> Caller:
    headers, first = Headers(scope=scope), service.first_token
    scheme, _, secret = headers.get("authorization", "").partition(" ")
    secret = secret.strip() if scheme.lower() == "bearer" else ""
    host, port = scope.get("server") or ("", None)
    if first and first.is_proved_by(secret, host, port):
        if not first.is_stored:
            return Caller("admin", first.id)
        secret = first.secret
    token, has_tokens = service.store.tokens.check(secret)
    if service.settings.no_auth and not has_tokens:
        _require_local(scope, headers)
        return Caller("admin")
    if token is None:
        detail = "Send a valid token, as the header `Authorization: Bearer TOKEN`."
        challenge = {CHALLENGE_HEADER: str(first.challenge(host))} if first and port else {}
        raise HTTPException(401, detail, {"WWW-Authenticate": "Bearer", **challenge})
    if token.collection is None:
        return Caller(token.role, token.id, is_alone=len(service.store.tokens.all()) == 1)
    return Caller(token.role, token.id, token.site, token.collection.name, token.collection.uid)


def _require_local(scope: Scope, headers: Headers) -> None:
    """With no tokens, keep out other machines and pages, and host names rebound to this one."""
    host = headers.get("host", "")
    try:
        local = is_loopback(urlsplit(f"//{host}").hostname or "")
    except ValueError:
        local = False
    with suppress(ValueError):  # A caller within the process has no address.
        local &= ipaddress.ip_address((scope.get("client") or [""])[0]).is_loopback
    same_origin = headers.get("origin", f"http://{host}") in (f"http://{host}", f"https://{host}")
    own_page = same_origin and not headers.get("sec-fetch-site", "").endswith("-site")
    # By default nginx adds no header, and shows only by speaking HTTP/1.0.
    forwarded = scope.get("http_version") == "1.0" or any(
        name.startswith(_PROXY_HEADERS) for name in headers
    )
    if forwarded or not (local and own_page):
        raise _forbidden(
            "With --no-auth, the service answers only on localhost, not through a proxy, and only "
            "its own page. Start it without --no-auth, and use the token that it prints."
        )


_BEARER = HTTPBearer(auto_error=False, description="The service prints one when it starts.")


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
    notes: list[str] = field(default_factory=list)  # Warnings for the answer.

    @property
    def collection(self) -> Collection:
        return self.caller.open(self.service.store, self.name)

    def sketch(self, selection: Selection, *, decoding: bool = False) -> Sketch:
        """Return the sum of a selection, if the caller's role and the minimum row count allow.

        `decoding` sets cache memory aside for the coreset, which later requests then reuse.
        """
        with self.reading(selection) as collection:
            return collection.sketch(selection, decoding=decoding)

    def sketch_for(self, subject: Model | TaskOptions | None, selection: Selection) -> Sketch:
        """Return the sum to decode for a model or a task."""
        with self.reading(selection) as collection:
            if self.caller.site and tasks.names_sites(subject, collection.spec):
                raise _forbidden("A model of the sites shows each one's sums. Ask a reader for it.")
            return collection.sketch_for(subject, selection)

    @contextmanager
    def reading(self, selection: Selection) -> Iterator[Collection]:
        """Give the collection, from which only this selection's sums may be read."""
        collection = self._checked(selection)
        try:
            self.notes.extend(collection.cuts(selection))
            with borrowing_coresets(self.caller.audience(selection)):
                yield collection
        finally:
            # Exact sums may have arrived meanwhile.
            self.caller.require_sums(collection, selection)

    def contributions(self, selection: Selection) -> list[Contribution]:
        """Return the selected contributions that have rows. They are not for a site's eyes."""
        selected = self._checked(selection).contributions(selection)
        return [contribution for contribution in selected if contribution.count]

    def _checked(self, selection: Selection) -> Collection:
        collection = self.collection
        self.caller.require_sums(collection, selection)
        if selection.exclude_sites and self.caller.role != "site":
            collection.contributions(
                Selection(sites=selection.exclude_sites)
            )  # Finds a misspelling.
        return collection

    async def light(self, work: Callable[[], Result]) -> Result:
        """Return what `work` returns, which reads sums but decodes nothing."""
        return await self.service.sketches.run(work, self.caller.owner)

    async def heavy(self, work: Callable[[], BaseModel | Response]) -> Response:
        """Answer with what `work` returns, made and serialised in the bounded pool.

        The work stops at its deadline, or when the client disconnects.
        """

        def answer() -> Response:
            with keeping_coresets(self.collection.coresets()):
                return with_warnings(work(), self.notes)

        async def gone() -> None:
            while (await self.request.receive())["type"] != "http.disconnect":
                pass

        return await self.service.heavy.run(answer, self.caller.owner, gone)


async def _view(service: Service, caller: Anyone, name: Name, request: Request) -> CollectionView:
    return CollectionView(service, caller, name, request)


Viewer = Annotated[CollectionView, Depends(_view)]
