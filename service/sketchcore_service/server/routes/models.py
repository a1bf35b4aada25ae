"""Models, risks and coresets, decoded from a selection."""

from __future__ import annotations

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from fastapi import APIRouter, Response

import sketchcore as sc
from sketchcore.evaluation import Risk
from sketchcore.tasks import AnyModel
from sketchcore_service.server.notices import as_header
from sketchcore_service.server.questions import (
    CoresetPoints,
    CoresetQuestion,
    DecodeQuestion,
    Question,
    RiskQuestion,
    Sweep,
    SweepQuestion,
    TaskQuestion,
)
from sketchcore_service.server.views import View, Viewer

router = APIRouter(prefix="/collections/{name}", tags=["models"])

_FILE_TYPES = {"parquet": "application/vnd.apache.parquet", "csv": "text/csv"}
_FILES: dict[int | str, dict[str, Any]] = {
    200: {"content": {media_type: {} for media_type in _FILE_TYPES.values()}}
}


def _sketch(view: View, question: Question) -> sc.Sketch:
    selection = question.selection if isinstance(question, TaskQuestion) else question.select
    return view.sketch(selection, or_pool=True, decoding=True)


@router.post("/decode", response_model=AnyModel)
async def decode(view: Viewer, question: DecodeQuestion) -> Response:
    """Fit a task to a selection. The model comes with its risk and the decoder's verdict."""
    return await view.heavy(
        lambda: sc.decode(_sketch(view, question), question.task, **question.options)
    )


@router.post("/sweep", response_model=Sweep)
async def sweep(view: Viewer, question: SweepQuestion) -> Response:
    """Fit a task for each k, from one coreset."""

    def work() -> Sweep:
        models = sc.sweep(_sketch(view, question), question.task, **question.options)
        return Sweep.model_validate({"models": models})

    return await view.heavy(work)


@router.post("/risk", response_model=Risk)
async def risk(view: Viewer, question: RiskQuestion) -> Response:
    """Give a model's mean loss on a selection: exact, or an estimate with a 90% interval."""
    return await view.heavy(lambda: sc.risk(_sketch(view, question), question.model))


@router.post("/coreset", response_model=CoresetPoints, responses=_FILES)
async def coreset(view: Viewer, question: CoresetQuestion | None = None) -> Response:
    """Give weighted synthetic rows. They reproduce the sums, so a site gets only its own."""
    asked = question or CoresetQuestion()

    def work() -> CoresetPoints | Response:
        found = sc.coreset(view.sketch(asked.select, decoding=True), seed=asked.seed)
        if asked.format != "json":
            return _as_file(found, asked.format)
        return CoresetPoints(
            columns=found.columns,
            coordinates=found.coordinates,
            points=found.points.tolist(),
            weights=found.weights.tolist(),
            groups=None if found.groups is None else list(found.groups),
            verdict=found.verdict,
        )

    return await view.heavy(work)


def _as_file(found: sc.Coreset, kind: str) -> Response:
    with TemporaryDirectory(prefix="sketchcore-") as folder:
        found.save(path := Path(folder, f"coreset.{kind}"))
        headers = as_header(found.verdict.warnings)
        headers["Content-Disposition"] = f'attachment; filename="{path.name}"'
        return Response(path.read_bytes(), 200, headers, _FILE_TYPES[kind])
