"""How selections differ: in pairs, across sites or groups, and over time.

Distances from sketches that a site knows would locate any other, so a site may compare only its
own sums: not even the whole pool's.
"""

from __future__ import annotations

from collections.abc import Mapping
from datetime import datetime
from typing import Literal, TypeVar

from fastapi import APIRouter, Response
from pydantic import Field

import sketchcore as sc
from sketchcore.comparison import (
    Comparison,
    ComparisonMatrix,
    DriftHistory,
    of_groups,
    require_few_members,
)
from sketchcore.sketching import Period, Span, span_of, zone_named
from sketchcore.storage import Contribution, Message, PolicyError, Selection
from sketchcore.tasks import AnyModel
from sketchcore_service.server.problems import in_json
from sketchcore_service.server.questions import Question
from sketchcore_service.server.views import View, Viewer

router = APIRouter(prefix="/collections/{name}", tags=["comparisons"])

MAX_WINDOWS = 1000
Key = TypeVar("Key")


class PairQuestion(Message):
    first: Selection
    second: Selection
    explain: bool = Field(default=False, description="Decode both, and find where they differ.")
    model: AnyModel | None = Field(default=None, description="Give its risk on both sides.")
    at: list[dict[str, float | str]] | None = Field(
        default=None, min_length=1, max_length=1000, description="Points for local moments."
    )
    level: float = Field(default=0.05, gt=0, lt=1)
    seed: int = Field(default=0, ge=0, lt=2**32, description="Seeds the decoder.")


class MatrixQuestion(Question):
    across: Literal["sites", "groups"] = "sites"
    level: float = Field(default=0.05, gt=0, lt=1)


class DriftQuestion(Question):
    reference: Selection = Field(description="The usual state: at least five windows, for alarms.")
    period: Period = "day"
    zone: str = Field(default="UTC", description="The IANA time zone in which periods begin.")
    level: float = Field(default=0.01, gt=0, lt=1, description="The aim for false alarms.")


@router.post("/compare", response_model=Comparison)
async def compare(view: Viewer, question: PairQuestion) -> Response:
    """Say whether two selections differ, by how much and, with `explain`, where."""

    def work() -> Comparison:
        selections = question.first, question.second
        ours, theirs = (set(map(_identity, _held(view, each))) for each in selections)
        decoding = question.explain or question.model is not None
        first, second = (
            of_groups(view.sketch(each, decoding=decoding), each.groups) for each in selections
        )
        options = {name: value for name, value in question if name not in ("first", "second")}
        result = sc.compare(first, second, **options)
        if ours.isdisjoint(theirs) or set(first.parts).isdisjoint(second.parts):
            return result
        overlap = "The selections share rows, so the effect size and the test understate any drift."
        return result.copy_with(warnings=[*result.warnings, overlap])

    return await view.heavy(work)


@router.post("/matrix", response_model=ComparisonMatrix)
async def matrix(view: Viewer, question: MatrixQuestion | None = None) -> Response:
    """Compare every two sites or groups of a selection, and each with the rest."""
    asked = question or MatrixQuestion()

    def work() -> ComparisonMatrix:
        if asked.across == "groups":
            return sc.compare_many(view.sketch(asked.select), level=asked.level)
        sites = sorted({held.site for held in _held(view, asked.select)})
        require_few_members(len(sites))
        found, notes = _each(view, {site: asked.select.copy_with(sites=(site,)) for site in sites})
        result = sc.compare_many(found, level=asked.level)
        return result.copy_with(warnings=[*notes, *result.warnings])

    return await view.heavy(work)


@router.post("/drift", response_model=DriftHistory)
async def drift(view: Viewer, question: DriftQuestion) -> Response:
    """Compare each hour, day or month of a selection with a reference, and raise alarms."""

    def work() -> DriftHistory:
        wanted = [_windows(view, each, question) for each in (question.select, question.reference)]
        (windows, notes), (reference, more) = (_each(view, each) for each in wanted)
        result = sc.drift_over_time(windows, reference, level=question.level)
        return result.copy_with(warnings=[*dict.fromkeys([*notes, *more, *result.warnings])])

    return await view.heavy(work)


def _identity(held: Contribution) -> tuple[str, str]:
    return held.site, held.id


def _held(view: View, selection: Selection) -> list[Contribution]:
    collection = view.collection
    view.caller.require_view(selection)
    return [held for held in collection.contributions(selection) if held.count]


def _windows(view: View, selection: Selection, question: DriftQuestion) -> dict[Span, Selection]:
    """Split a selection by the period in which each contribution starts."""
    zone = zone_named(question.zone)
    starts: set[datetime] = {held.start for held in _held(view, selection)}
    try:
        spans = sorted({span_of(start, question.period, zone) for start in starts})
    except OverflowError:
        raise sc.TaskError("A contribution is dated near year 1 or 9999. Select by time.") from None
    if not 0 < len(spans) <= MAX_WINDOWS:
        raise sc.TaskError(
            f"The selection and the reference must each have rows in 1 to {MAX_WINDOWS:,} windows, "
            f"and one has {len(spans):,}. Change its start and end, or the period."
        )
    return {
        (start, end): selection.copy_with(
            start=max(start, selection.start or start), end=min(end, selection.end or end)
        )
        for start, end in spans
    }


def _each(view: View, wanted: Mapping[Key, Selection]) -> tuple[dict[Key, sc.Sketch], list[str]]:
    """Return each selection's sums over its groups, and a note on any that cannot be shown."""
    found, refusals = {}, []
    for key, selection in wanted.items():
        try:
            sketch = view.sketch(selection)
        except (PolicyError, sc.TaskError) as refusal:
            refusals.append(refusal)
        else:
            found[key] = sc.Sketch(sketch.spec, {"": sketch.pooled})
    if refusals and not found:
        raise refusals[0]
    left_out = f"{len(refusals):,} of {len(wanted):,} are left out. "
    return found, [left_out + refusal.spelled(in_json) for refusal in refusals[:1]]
