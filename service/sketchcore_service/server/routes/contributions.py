"""Adding sketches and rows, taking them back, and the privacy budget that they spend."""

from __future__ import annotations

import io
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Annotated, Any, TypeVar

from fastapi import APIRouter, Header, HTTPException, Query, Request, Response

from sketchcore.errors import DataError
from sketchcore.records import Record, parse_json
from sketchcore.sketching import MAX_PERIODS, Sketch
from sketchcore.storage import (
    Book,
    Budget,
    Collection,
    Intent,
    Label,
    Name,
    Part,
    Push,
    Receipt,
    Terms,
    require_exact_allowed,
    require_fit_to_leave,
    require_raw_rows_allowed,
)
from sketchcore.tables import ReadOptions
from sketchcore_service.counting import Destination, Listing, push_table
from sketchcore_service.schemas import (
    SKETCH_MEDIA_TYPE,
    BatchHead,
    BatchLine,
    BatchOptions,
    Contributions,
    Page,
    Retraction,
    RowsOptions,
    SourceName,
    UploadOptions,
)
from sketchcore_service.server.access import Anyone, Caller, Writer
from sketchcore_service.server.limits import SumsMeter, group_quota, most_parts, require_usable
from sketchcore_service.server.pools import Pool
from sketchcore_service.server.problems import capture_warnings, in_query
from sketchcore_service.server.runtime import Runtime, Service
from sketchcore_service.server.uploads import ROW_TYPES, Upload, binary_body, read_options, title_of

router = APIRouter(prefix="/collections/{name}", tags=["contributions"])

Line = TypeVar("Line", bound=Record)

_HEADS = (b'{"push":', b'{"step":', b'{"delivery":')
_MAX_FILES = 100_000
_SKETCH_BODY = binary_body("A sketch file.", SKETCH_MEDIA_TYPE)
_REPEATED: dict[int | str, dict[str, Any]] = {
    200: {"model": Receipt, "description": "A replay or a replacement."}
}


async def _add(
    service: Runtime,
    caller: Caller,
    pool: Pool,
    request: Request,
    add: Callable[[Collection, Upload, Terms], Receipt],
) -> Response:
    name, site = request.path_params["name"], request.path_params["site"]
    caller.require_site(site)
    upload = Upload(request)

    def work() -> Receipt:
        collection = caller.open(service.store, name)
        quota = group_quota(collection.spec, service.settings, caller.role)
        namesakes = [] if caller.site else _namesakes(collection.sites, site)
        with capture_warnings() as caught:
            allow = None if caller.site else partial(require_usable, settings=service.settings)
            terms = Terms(quota, across_sites=not caller.site, allow_spec=allow)
            receipt = add(collection, upload, terms)
        notes = [*(warning.spelled(in_query) for warning in caught), *namesakes]
        return receipt.copy_with(warnings=(*notes, *receipt.warnings))

    receipt = await pool.run(work, caller.owner)
    if not receipt.dry_run:
        service.metrics.acknowledged(receipt.outcome, receipt.new)
    status = 201 if receipt.outcome == "added" and not receipt.dry_run else 200
    return Response(receipt.model_dump_json(), status, media_type="application/json")


def _namesakes(known: list[str], site: str) -> list[str]:
    """Return a warning if a new site's name differs from a known one's only in case or spaces."""
    folded = site.strip().casefold()
    return [
        f'"{site}" is a new site beside "{name}". If they are one site, retract these rows and '
        f'send them as "{name}".'
        for name in ([] if site in known else known)
        if name.strip().casefold() == folded
    ]


def _intent(options: Intent) -> dict[str, Any]:
    return options.model_dump(include=set(Intent.model_fields))


async def _add_file(
    service: Runtime, caller: Caller, request: Request, id: str | None, options: UploadOptions
) -> Response:
    def add(collection: Collection, upload: Upload, terms: Terms) -> Receipt:
        with upload.open() as body:
            file = body.readall()
        sketch = Sketch.from_bytes(file, collection.versions, title_of(options.source))
        if caller.site:
            require_fit_to_leave(sketch, collection.policy, options.exact)
        part, site = (
            Part(sketch, options.start, options.end, file=file),
            request.path_params["site"],
        )
        return collection.add(
            site, part, id=id, source=options.source, terms=terms, **_intent(options)
        )

    return await _add(service, caller, service.sketches, request, add)


def _parsed(line: bytes, kind: type[Line], place: str) -> Line:
    return kind.checked(parse_json(line, DataError, place), DataError, f"{place} is not valid")


_ADDS: dict[str, Any] = {"status_code": 201, "response_model": Receipt, "responses": _REPEATED}


@router.put("/sites/{site}/contributions/{id}", openapi_extra=_SKETCH_BODY, **_ADDS)
async def put_contribution(
    service: Service,
    caller: Writer,
    name: Name,
    site: Name,
    id: Name,
    options: Annotated[UploadOptions, Query()],
    request: Request,
) -> Response:
    """Add a sketch file. Sending it again changes nothing; other content under its id is a 409."""
    return await _add_file(service, caller, request, id, options)


@router.post("/sites/{site}/contributions", openapi_extra=_SKETCH_BODY, **_ADDS)
async def post_contribution(
    service: Service,
    caller: Writer,
    name: Name,
    site: Name,
    options: Annotated[UploadOptions, Query()],
    request: Request,
) -> Response:
    """Add a sketch file under the name `source`, or else one derived from its content."""
    return await _add_file(service, caller, request, None, options)


@router.post(
    "/sites/{site}/batches",
    openapi_extra=binary_body(
        'Lines of {"start": ..., "end": ..., "sketch": BASE64}.', "application/x-ndjson"
    ),
    **_ADDS,
)
async def post_batch(
    service: Service,
    caller: Writer,
    name: Name,
    site: Name,
    options: Annotated[BatchOptions, Query()],
    request: Request,
) -> Response:
    """Add the sketches of several periods in one commit."""

    def add(collection: Collection, upload: Upload, terms: Terms) -> Receipt:
        heads, parts = list[BatchHead](), list[Part]()
        meter, policy = SumsMeter(collection.versions, service.settings), collection.policy
        with upload.open() as body:
            for place, text in _lines(body, service.settings.max_body_mb << 20):
                if text.startswith(_HEADS):
                    heads.append(_parsed(text, BatchHead, place))
                    continue
                line = _parsed(text, BatchLine, place)
                if not heads and not (line.start and line.end):
                    raise DataError(f"{place} has no period. Give its start and end.")
                sketch = meter.read_sketch(line.sketch, place)
                if caller.site:
                    require_fit_to_leave(sketch, policy, options.exact)
                id = line.id if heads and heads[0].delivery else None
                parts.append(Part(sketch, line.start, line.end, line.members, id, line.sketch))
        if not heads:
            return collection.add(site, parts, id=options.id, terms=terms, **_intent(options))
        if heads[0].delivery:
            return collection.commit(site, heads[0].delivery, parts, terms)
        if heads[0].push is None or any(not p.members or p.sketch.privacy for p in parts):
            raise DataError("Steps go after their push, with exact sums that name their sources.")
        if caller.site:
            require_exact_allowed(policy, options.exact)
        steps = tuple(head.step for head in heads if head.step)
        return collection.commit(site, heads[0].push.copy_with(steps=steps), parts, terms)

    return await _add(service, caller, service.rows, request, add)


def _lines(body: io.RawIOBase, limit: int) -> Iterator[tuple[str, bytes]]:
    reader = io.BufferedReader(body, 1 << 16)
    for number, text in enumerate(iter(lambda: reader.readline(limit + 1), b""), 1):
        place = f"line {number} of the batch"
        if len(text) > limit or number > MAX_PERIODS + _MAX_FILES:
            detail = (
                f"A batch has at most {MAX_PERIODS:,} periods and {_MAX_FILES:,} files, in lines "
                f"of {limit >> 20} MiB. Send fewer."
            )
            raise HTTPException(413, detail)
        if text.strip():
            yield place, text


@router.post(
    "/sites/{site}/rows",
    openapi_extra=binary_body("Rows, perhaps compressed.", *ROW_TYPES, "application/json"),
    **_ADDS,
)
async def post_rows(
    service: Service,
    caller: Writer,
    name: Name,
    site: Name,
    options: Annotated[RowsOptions, Query()],
    request: Request,
    idempotency_key: Annotated[Name | None, Header()] = None,
) -> Response:
    """Sketch rows as they arrive, and keep only the sums.

    Their name is `id`, `Idempotency-Key` or `source`, or else one derived from their content.
    """

    def add(collection: Collection, upload: Upload, terms: Terms) -> Receipt:
        require_raw_rows_allowed(collection.policy)
        if caller.site:
            require_exact_allowed(collection.policy, options.exact)
        spec, settings = collection.spec, service.settings

        def commit(push: Push, parts: Sequence[Part]) -> Receipt:
            upload.require_whole()
            return collection.commit(site, push, parts, terms)

        target = Destination(
            spec,
            partial(collection.book, site),
            commit,
            most_cells=most_parts(spec, settings),
            extendable=None if caller.site else lambda: collection.spec,
        )
        read, watch = spec.reading(read_options(options)), SumsMeter([spec], settings).add_rows
        title = title_of(options.source)
        with (
            upload.open() as body,
            service.uploads.open(title, body, read or ReadOptions(), watch) as table,
        ):
            known_as = options.id or idempotency_key or options.source
            return push_table(target, Listing.of_table(table, known_as), options)

    return await _add(service, caller, service.rows, request, add)


@router.get("/sites/{site}/sources", response_model=Book)
def list_sources(
    service: Service, caller: Writer, name: Name, site: Name, prefix: Label = ""
) -> Response:
    """Say how much counts of each of a site's sources whose name starts with `prefix`."""
    caller.require_site(site)
    book = caller.open(service.store, name).book(site, prefix)
    book = book.copy_with(by_site_token=bool(caller.site))
    return Response(book.model_dump_json(exclude_defaults=True), media_type="application/json")


@router.get("/contributions")
def list_contributions(
    service: Service, caller: Anyone, name: Name, page: Annotated[Page, Query()]
) -> Contributions:
    """List the contributions of some sites and times, earliest first."""
    collection = caller.open(service.store, name)
    caller.require_view(page)
    if page.groups:
        raise DataError("Contributions are listed by site and time. Leave out groups.")
    if page.retracted:
        selected = collection.retracted(page)
    elif caller.site and caller.site not in collection.sites:
        selected = []
    else:
        selected = collection.contributions(page)
    shown = list(selected[page.offset : page.offset + page.limit])
    return Contributions(total=len(selected), contributions=shown)


@router.delete("/sites/{site}/contributions/{id:path}")
def retract_contribution(
    service: Service, caller: Writer, name: Name, site: Name, id: SourceName
) -> Retraction:
    """Retract a source, folder or stream by name, or a contribution by id, and erase the sums."""
    return _retract(service, caller, name, site, id)


@router.delete("/sites/{site}")
def retract_site(service: Service, caller: Writer, name: Name, site: Name) -> Retraction:
    """Retract all of a site's contributions, and erase the sums."""
    return _retract(service, caller, name, site, None)


def _retract(service: Runtime, caller: Caller, name: str, site: str, id: str | None) -> Retraction:
    caller.require_site(site)
    taken = caller.open(service.store, name).retract(site, id)
    return Retraction(ids=[one.id for one in taken], count=sum(one.count for one in taken))


@router.get("/sites/{site}/budget")
def get_budget(service: Service, caller: Anyone, name: Name, site: Name) -> Budget:
    """Give a site's privacy allowance, and what it has spent in all or in each period."""
    collection = caller.open(service.store, name)
    caller.require_site(site)
    return collection.budget(site)
