"""The models that a collection keeps by name, their predictions, and other formats of a model.

A stored model may rest on any site's exact sums, so a site's token is not given one.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any, Literal

import pyarrow as pa
from fastapi import APIRouter, HTTPException, Query, Request, Response
from pydantic import Field
from pydantic_core import to_json

import sketchcore as sc
from sketchcore.export import SUFFIXES, ExportFormat, exported
from sketchcore.records import Record
from sketchcore.sketching import Period
from sketchcore.storage import Message, Name, StoredModel, require_raw_rows_allowed
from sketchcore.tables import ReadOptions, Table, write_tables
from sketchcore.tasks import AnyModel, Model
from sketchcore_service.schemas.monitors import ModelList
from sketchcore_service.server.access import Admin, Anyone, Reader
from sketchcore_service.server.problems import capture_warnings, in_query, with_warnings
from sketchcore_service.server.routes.models import FILE_TYPES, FILES
from sketchcore_service.server.runtime import Runtime, Service
from sketchcore_service.server.uploads import (
    ROW_TYPES,
    NamedRows,
    Upload,
    binary_body,
    read_options,
    title_of,
)
from sketchcore_workers import scoring

router = APIRouter(tags=["models"])

MAX_PREDICTED_CELLS = 5_000_000
_MODEL = "/collections/{name}/models/{model}"
_ROWS = binary_body("Rows, perhaps compressed.", *ROW_TYPES, "application/json")
_EXPORTS: dict[int | str, dict[str, Any]] = {200: {"content": {"application/octet-stream": {}}}}


class ExportRequest(Message):
    model: AnyModel
    format: ExportFormat


class ScoreOptions(NamedRows):
    by: str | None = Field(default=None, description="Also score each value of this column.")
    period: Period | None = Field(default=None, description="`by` holds times: score each period.")
    zone: str = "UTC"
    held_out: bool = Field(default=False, description="Score only the rows that were held out.")


class PredictOptions(NamedRows):
    keep: list[str] = Field(default=[], description="Columns to copy to the answer, such as an id.")
    output: Literal["json", "csv", "parquet"] = "json"


class ScoredRows(Record):
    predictions: list[dict[str, Any]] = Field(description="One for each row sent, in order.")
    unscored: int = Field(description="The rows that the model has no rule for. They get nulls.")
    fingerprint: str = Field(description="Of the model that answered.")
    warnings: list[str]


@router.get("/collections/{name}/models")
def list_models(service: Service, _: Reader, name: Name) -> ModelList:
    """List the collection's stored models."""
    return ModelList(models=service.store.collection(name).models.all())


@router.put(_MODEL)
def save_model(service: Service, _: Admin, name: Name, model: Name, body: AnyModel) -> StoredModel:
    """Keep a model under a name, in place of any that has it. Its monitors follow the new one."""
    return service.store.collection(name).models.save(model, body)


@router.get(_MODEL, response_model=AnyModel, responses=_EXPORTS)
async def get_model(
    service: Service,
    caller: Reader,
    name: Name,
    model: Name,
    format: Literal["json", "onnx", "lightgbm"] = "json",
) -> Response:
    """Give a stored model, as JSON or exported."""

    def work() -> Response:
        found = service.store.collection(name).models.get(model)
        return with_warnings(found, []) if format == "json" else _download(found, format)

    return await service.sketches.run(work, caller.owner)


@router.delete(_MODEL, status_code=204)
def delete_model(service: Service, _: Admin, name: Name, model: Name) -> None:
    """Delete a stored model that no monitor names."""
    service.store.collection(name).models.delete(model)


@router.post("/exports", response_class=Response, responses=_EXPORTS)
async def export_model(service: Service, caller: Anyone, request: ExportRequest) -> Response:
    """Give a model as ONNX, or boosted trees in LightGBM's format. Both take raw columns."""
    return await service.sketches.run(
        lambda: _download(request.model, request.format), caller.owner
    )


def _download(model: Model, format: ExportFormat) -> Response:
    headers = {"Content-Disposition": f'attachment; filename="model{SUFFIXES[format]}"'}
    return Response(exported(model, format), 200, headers, "application/octet-stream")


@contextmanager
def _opened(
    service: Runtime, name: str, model: str, upload: Upload, options: NamedRows
) -> Iterator[tuple[Model, Table]]:
    collection = service.store.collection(name)
    require_raw_rows_allowed(collection.policy)
    found = collection.models.get(model)
    read = found.reading(read_options(options)) or ReadOptions()
    with upload.open() as body, service.uploads.open(title_of(options.source), body, read) as table:
        yield found, table


@router.post(f"{_MODEL}/risk", response_model=sc.Risk, openapi_extra=_ROWS)
async def score(
    service: Service,
    caller: Reader,
    name: Name,
    model: Name,
    options: Annotated[ScoreOptions, Query()],
    request: Request,
) -> Response:
    """Give a stored model's exact risk and metrics on rows. The service keeps none of them."""
    upload, choices = (
        Upload(request),
        options.model_dump(include={"by", "period", "zone", "held_out"}),
    )

    def work() -> Response:
        with (
            capture_warnings() as caught,
            _opened(service, name, model, upload, options) as (found, table),
        ):
            scores = sc.risk(table, found, **choices)
        notes = [each.spelled(in_query) for each in caught if str(each) not in scores.warnings]
        return with_warnings(scores, notes)

    return await service.rows.run(work, caller.owner)


@router.post(f"{_MODEL}/predict", response_model=ScoredRows, responses=FILES, openapi_extra=_ROWS)
async def predict(
    service: Service,
    caller: Reader,
    name: Name,
    model: Name,
    options: Annotated[PredictOptions, Query()],
    request: Request,
) -> Response:
    """Score rows with a stored model. The service keeps none of them."""
    upload = Upload(request)

    def work() -> Response:
        with (
            capture_warnings() as caught,
            _opened(service, name, model, upload, options) as (found, table),
        ):
            scored = pa.concat_tables(_few(scoring.predictions(table, found, options.keep)))
        notes = [warning.spelled(in_query) for warning in caught]
        return _answer(scored, options.output, found, notes)

    return await service.rows.run(work, caller.owner)


def _few(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    cells = 0
    for table in tables:
        if (cells := cells + table.num_rows * table.num_columns) > MAX_PREDICTED_CELLS:
            raise HTTPException(
                413,
                f"An answer holds at most {MAX_PREDICTED_CELLS:,} values. Send fewer rows at a "
                "time, or use `sketchcore predict` with the model's URL.",
            )
        yield table


def _answer(scored: pa.Table, output: str, model: Model, notes: list[str]) -> Response:
    if output == "json":
        fields = {"predictions": scored.to_pylist(), "unscored": scored.columns[-1].null_count}
        fields |= {"fingerprint": model.fingerprint, "warnings": notes}
        content = to_json(fields, inf_nan_mode="null", bytes_mode="base64", fallback=str)
        return Response(content, media_type="application/json")
    with TemporaryDirectory(prefix="sketchcore-") as folder:
        path = Path(folder, f"predictions.{output}")
        write_tables(str(path), [scored], scored.schema)
        return with_warnings(Response(path.read_bytes(), media_type=FILE_TYPES[output]), notes)
