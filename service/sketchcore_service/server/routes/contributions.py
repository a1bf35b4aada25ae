"""Adding sketches and rows, taking them back, and the privacy budget that they spend."""

from __future__ import annotations

import io
from collections.abc import Callable, Iterator, Mapping
from typing import Annotated, Any, TypeVar

from fastapi import APIRouter, Header, HTTPException, Query, Request, Response

from sketchcore.errors import DataError
from sketchcore.records import Record, parse_json
from sketchcore.sketching import MAX_PERIODS, Sketch, Span
from sketchcore.storage import (
    Budget,
    ByPeriod,
    Collection,
    Label,
    Name,
    Origin,
    Receipt,
    Sources,
    require_raw_rows_allowed,
)
from sketchcore_service.origins import sketch_table
from sketchcore_service.schemas import (
    SKETCH_MEDIA_TYPE,
    BatchLine,
    Contributions,
    Page,
    Placement,
    Preamble,
    Retraction,
    RowsOptions,
)
from sketchcore_service.server.access import Anyone, Caller, Writer
from sketchcore_service.server.limits import SumsMeter, group_quota, most_parts
from sketchcore_service.server.pools import Pool
from sketchcore_service.server.problems import capture_warnings, in_query
from sketchcore_service.server.runtime import Runtime, Service
from sketchcore_service.server.uploads import ROW_TYPES, Upload, binary_body, read_options

router = APIRouter(prefix="/collections/{name}", tags=["contributions"])

Line = TypeVar("Line", bound=Record)

_PREAMBLE = b'{"origin":'
_SKETCH_BODY = binary_body("A sketch file.", SKETCH_MEDIA_TYPE)
_REPEATED: dict[int | str, dict[str, Any]] = {
    200: {"model": Receipt, "description": "A replay or a replacement."}
}


async def _add(
    service: Runtime,
    caller: Caller,
    pool: Pool,
    request: Request,
    id: str | None,
    placement: Placement,
    read: Callable[[Collection, io.RawIOBase], tuple[Sketch | bytes | ByPeriod, Origin]],
    files: Mapping[Span, bytes] | None = None,
) -> Response:
    name, site = request.path_params["name"], request.path_params["site"]
    caller.require_site(site)
    upload = Upload(request)

    def work() -> Receipt:
        collection = caller.open(service.store, name)
        with capture_warnings() as caught, upload.open() as body:
            content, origin = read(collection, body)
        namesakes = [] if caller.site else _namesakes(collection.sites, site)
        return collection.add(
            site,
            content,
            id=id,
            start=placement.start,
            end=placement.end,
            replace=placement.replace,
            origin=origin,
            files=files,
            quota=group_quota(collection.spec, service.settings, caller.role),
            warnings=[*(warning.spelled(in_query) for warning in caught), *namesakes],
        )

    receipt = await pool.run(work, caller.owner)
    service.metrics.acknowledged(receipt.outcome, receipt.new)
    status = 201 if receipt.outcome == "added" else 200
    return Response(receipt.model_dump_json(), status, media_type="application/json")


def _namesakes(known: list[str], site: str) -> list[str]:
    """Return a warning if a new site's name differs from a known one's only in case or spaces."""
    folded = site.strip().casefold()
    return [
        f'"{site}" is a new site beside "{name}", and rows that both send count twice. If they '
        f'are one site, retract these rows and send them as "{name}".'
        for name in ([] if site in known else known)
        if name.strip().casefold() == folded
    ]


def _sketch_file(_: Collection, body: io.RawIOBase) -> tuple[bytes, Origin]:
    content = body.readall()
    if not content.startswith(_PREAMBLE):
        return content, Origin()
    line, _newline, content = content.partition(b"\n")
    return content, _parsed(line, Preamble, "the first line").origin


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
    placement: Annotated[Placement, Query()],
    request: Request,
) -> Response:
    """Add a sketch file. Sending it again changes nothing; other content under its id is a 409."""
    return await _add(service, caller, service.sketches, request, id, placement, _sketch_file)


@router.post("/sites/{site}/contributions", openapi_extra=_SKETCH_BODY, **_ADDS)
async def post_contribution(
    service: Service,
    caller: Writer,
    name: Name,
    site: Name,
    placement: Annotated[Placement, Query()],
    request: Request,
) -> Response:
    """Add a sketch file under an id derived from its content, so the same rows count once."""
    return await _add(service, caller, service.sketches, request, None, placement, _sketch_file)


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
    request: Request,
    id: Name | None = None,
    replace: bool = False,
) -> Response:
    """Add the sketches of several periods in one commit."""
    files: dict[Span, bytes] = {}

    def read(collection: Collection, body: io.RawIOBase) -> tuple[ByPeriod, Origin]:
        periods: dict[Span, Sketch] = {}
        origin, meter = Origin(), SumsMeter(collection.spec, service.settings)
        for place, text in _lines(body, service.settings.max_body_mb << 20):
            if not periods and text.startswith(_PREAMBLE):
                origin = _parsed(text, Preamble, place).origin
                continue
            line = _parsed(text, BatchLine, place)
            files[line.start, line.end] = line.sketch
            if (line.start, line.end) in periods:
                raise DataError(f"{place} repeats a period. Merge the sketches of one period.")
            periods[line.start, line.end] = meter.read_sketch(line.sketch, place)
        return periods, origin

    placement = Placement(replace=replace)
    return await _add(service, caller, service.rows, request, id, placement, read, files)


def _lines(body: io.RawIOBase, limit: int) -> Iterator[tuple[str, bytes]]:
    reader = io.BufferedReader(body, 1 << 16)
    for number, text in enumerate(iter(lambda: reader.readline(limit + 1), b""), 1):
        place = f"line {number} of the batch"
        if len(text) > limit or number > MAX_PERIODS + 1:
            detail = f"A batch has at most {MAX_PERIODS:,} lines of {limit >> 20} MiB. Send fewer."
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

    The contribution's id is `id` or `Idempotency-Key`; with neither, the same rows count once,
    and a table that begins with an earlier one adds only its new rows.
    """

    def read(collection: Collection, body: io.RawIOBase) -> tuple[Sketch | ByPeriod, Origin]:
        require_raw_rows_allowed(collection.policy)
        spec, known = collection.spec, collection.sources(site, options.source)
        watch, most = SumsMeter(spec, service.settings).add_rows, most_parts(spec, service.settings)
        with service.uploads.open("the upload", body, read_options(options), watch) as table:
            return sketch_table(table, spec, options, options.source, known, most_parts=most)

    id = options.id or idempotency_key
    return await _add(service, caller, service.rows, request, id, options, read)


@router.get("/sites/{site}/sources", response_model=Sources)
def list_sources(
    service: Service,
    caller: Writer,
    name: Name,
    site: Name,
    source: Label = "",
    stream: bool = False,
) -> Response:
    """Say how far a site's tables and streams are counted, for a reader to check its rows.

    `source` is a table's file name or, with `stream`, the id given to a stream.
    """
    caller.require_site(site)
    known = caller.open(service.store, name).sources(site, source, stream=stream)
    return Response(known.model_dump_json(exclude_defaults=True), media_type="application/json")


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


@router.delete("/sites/{site}/contributions/{id}")
def retract_contribution(
    service: Service, caller: Writer, name: Name, site: Name, id: Name
) -> Retraction:
    """Retract a contribution, or all those of a batch or stream, and erase the sums."""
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
