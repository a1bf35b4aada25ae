"""Making a spec, and the summaries from which one can be made."""

from __future__ import annotations

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from tempfile import NamedTemporaryFile
from typing import IO, Annotated, Any

from fastapi import APIRouter, Query, Request, Response

from sketchcore.errors import SpecError
from sketchcore.records import parse_json
from sketchcore.sketching import Sketch, Spec, SpecOptions, Summary, summarize
from sketchcore.tables import Location, ReadOptions, Table, file_source
from sketchcore_service.schemas import SKETCH_MEDIA_TYPE, SampleOptions, SpecRequest
from sketchcore_service.server.access import Admin
from sketchcore_service.server.limits import require_usable, require_usable_for, spec_warnings
from sketchcore_service.server.problems import capture_warnings, in_json, in_query, warnings_header
from sketchcore_service.server.runtime import Runtime, Service
from sketchcore_service.server.uploads import (
    ROW_TYPES,
    NamedRows,
    Upload,
    binary_body,
    read_options,
    title_of,
)

router = APIRouter(tags=["specs"])

_BODY = binary_body("A request in JSON, rows, or a sketch file.", *ROW_TYPES, SKETCH_MEDIA_TYPE)
_BODY["requestBody"]["content"]["application/json"] = {
    "schema": {"$ref": "#/components/schemas/SpecRequest"}
}


class SampleQuery(SampleOptions, NamedRows):
    pass


@router.post("/specs", openapi_extra=_BODY, response_model=Spec)
async def make_spec(
    service: Service, caller: Admin, request: Request, options: Annotated[SampleQuery, Query()]
) -> Response:
    """Make a spec from a source, declared ranges, the sites' summaries, or an uploaded sample.

    A sketch file gives the spec that it holds.
    A sample's options go in the query string. Warnings come in `Sketch-Warnings`, a JSON list.
    """
    upload = Upload(request)

    def work() -> Response:
        spell = in_query
        with capture_warnings() as caught, _spooled(upload, options) as (file, location):
            limit = service.settings.max_body_mb << 20
            if (sketch := _sketch_in(file, limit, location.name)) is not None:
                if request.query_params.keys() - {"source"}:
                    raise SpecError("A sketch file already has its spec. Leave out the options.")
                spec = sketch.spec
            elif (fields := _request_in(file, limit)) is None:
                table = _table_at(location, options)
                chosen = _spec_options(options) | _names_with_commas(request, table)
                spec = _from_table(service, table, chosen)
            elif request.query_params:
                raise SpecError("With a request in JSON, put the options in it, not in the URL.")
            else:
                request.state.is_json, spell = True, in_json
                spec = _from_request(service, fields)
        require_usable(spec, service.settings)
        messages = [service.root.shorten(warning.spelled(spell)) for warning in caught]
        headers = warnings_header(messages + spec_warnings(spec, service.settings))
        return Response(spec.to_json(), 200, headers, "application/json")

    return await service.rows.run(work, caller.owner)


@router.post("/summaries", openapi_extra=binary_body("Rows.", *ROW_TYPES), response_model=Summary)
async def make_summary(
    service: Service, caller: Admin, request: Request, options: Annotated[NamedRows, Query()]
) -> Response:
    """Summarise uploaded rows. `POST /specs` makes one spec from the summaries of several files."""
    upload = Upload(request)

    def work() -> Response:
        with capture_warnings() as caught, _spooled(upload, options) as (_, location):
            summary = summarize(_table_at(location, options))
        headers = warnings_header([warning.spelled(in_query) for warning in caught])
        return Response(summary.model_dump_json(), 200, headers, "application/json")

    return await service.rows.run(work, caller.owner)


@contextmanager
def _spooled(upload: Upload, named: NamedRows) -> Iterator[tuple[IO[bytes], Location]]:
    """A sample is spread over the whole upload, which needs a file to seek in."""
    with NamedTemporaryFile(prefix="sketchcore-") as file:
        with upload.open() as body:
            shutil.copyfileobj(body, file)
        location = Location(file.name, file.tell(), title=title_of(named.source))
        file.flush()
        file.seek(0)
        yield file, location


def _table_at(location: Location, options: ReadOptions) -> Table:
    read = read_options(options)
    return Table(location.name, [file_source(location, read)], read)


def _names_with_commas(request: Request, table: Table) -> dict[str, list[str]]:
    """Return the lists in the URL that were split at the comma in a column's own name."""
    lists = {name: request.query_params.getlist(name) for name in ("columns", "categories", "log")}
    return {name: given for name, given in lists.items() if given and given[0] in table.columns}


def _sketch_in(file: IO[bytes], limit: int, name: str) -> Sketch | None:
    """Return the body's sketch if it is a zipped Zarr group."""
    head = file.read(2)
    content = head + file.read(limit if head == b"PK" else 0)
    file.seek(0)
    return Sketch.from_bytes(content, name=name) if b"zarr.json" in content else None


def _request_in(file: IO[bytes], limit: int) -> dict[str, Any] | None:
    """Return the body's fields if it is a single JSON object, and not a table in one."""
    head, is_request = file.read(64), False
    if head.lstrip().startswith(b"{"):
        text = head + file.read(limit)
        with suppress(ValueError, RecursionError):
            is_request = not json.loads(text).keys() & {"rows", "data", "records"}
        if is_request:
            return dict(parse_json(text, SpecError, "The request"))
    return None


def _from_request(service: Runtime, fields: dict[str, Any]) -> Spec:
    asked = SpecRequest.checked(fields, SpecError, "The request is not valid")
    options = _spec_options(asked)
    if asked.source is not None:
        table = service.root.open(asked.source, asked.read)
        with service.root.relative_errors():
            return _from_table(service, table, options)
    if asked.summaries is not None:
        return Spec.from_summaries(asked.summaries, **options)
    return Spec.from_ranges(asked.ranges or {}, levels=asked.levels, **options)


def _from_table(service: Runtime, table: Table, options: dict[str, Any]) -> Spec:
    spec = Spec.from_data(table, **options)
    require_usable_for(table, spec, service.settings)
    return spec


def _spec_options(request: SpecOptions) -> dict[str, Any]:
    return request.model_dump(include=set(SpecOptions.model_fields), exclude_defaults=True)
