"""How selections differ: in pairs, across sites or groups, and over time."""

from __future__ import annotations

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Literal, TypeVar

from fastapi import APIRouter, HTTPException, Response
from pydantic import Field

import sketchcore as sc
from sketchcore.comparison import (
    Comparison,
    ComparisonMatrix,
    of_groups,
    require_few_members,
)
from sketchcore.monitoring import DriftHistory
from sketchcore.storage import (
    Contribution,
    DriftQuestion,
    Message,
    PolicyError,
    Selection,
    WindowSelection,
)
from sketchcore.tasks import AnyModel
from sketchcore.threads import stopping_point
from sketchcore_service.schemas import Question
from sketchcore_service.server.access import CollectionView, Viewer
from sketchcore_service.server.problems import in_json
from sketchcore_service.server.windows import Drift

router = APIRouter(prefix="/collections/{name}", tags=["comparisons"])

OTHER_SITES = "(other sites)"
Key = TypeVar("Key")


class PairQuestion(Message):
    first: WindowSelection
    second: WindowSelection
    explain: bool = Field(default=False, description="Decode both, and find where they differ.")
    model: AnyModel | None = Field(default=None, description="Give its risk on both sides.")
    at: list[dict[str, float | str]] | None = Field(
        default=None, min_length=1, max_length=1000, description="Points for local moments."
    )
    level: float = Field(default=0.05, gt=0, lt=1)
    seed: int = Field(default=0, ge=0, lt=2**32, description="Seeds the decoder.")
    columns: list[str] | None = Field(default=None, description="Judge only these columns.")


class MatrixQuestion(Question):
    across: Literal["sites", "groups"] = "sites"
    level: float = Field(default=0.05, gt=0, lt=1)


@router.post("/compare", response_model=Comparison)
async def compare(view: Viewer, question: PairQuestion) -> Response:
    """Say whether two selections differ, by how much and, with `explain`, where."""

    def work() -> Comparison:
        selections = question.first, question.second
        ours, theirs = (set(map(_identity, view.contributions(each))) for each in selections)
        decoding = question.explain or question.model is not None
        first, second = (
            of_groups(view.sketch(each, decoding=decoding), each.groups) for each in selections
        )
        options = {name: value for name, value in question if name not in ("first", "second")}
        min_rows = view.collection.policy.min_rows
        result = sc.compare(first, second, min_rows=min_rows, **options)
        if ours.isdisjoint(theirs) or set(first.parts).isdisjoint(second.parts):
            return result
        overlap = (
            "The selections share rows, which makes them more alike than their other rows are. "
            "To compare those, leave the shared sites or times out of one."
        )
        return result.copy_with(warnings=[*result.warnings, overlap])

    return await view.heavy(work)


@router.post("/matrix", response_model=ComparisonMatrix)
async def matrix(view: Viewer, question: MatrixQuestion | None = None) -> Response:
    """Compare every two sites or groups of a selection, and each with the rest.

    To a site's token, all other sites are one.
    """
    request = question or MatrixQuestion()

    def work() -> ComparisonMatrix:
        if request.across == "groups":
            return sc.compare_many(view.sketch(request.select), level=request.level)
        select = request.select
        sites = sorted({contribution.site for contribution in view.contributions(select)})
        members = {site: select.copy_with(sites=(site,)) for site in sites}
        if (own := view.caller.site) and set(sites) - {own}:
            others = select.copy_with(exclude_sites=(own,))
            members = {site: members[site] for site in sites if site == own} | {OTHER_SITES: others}
        require_few_members(len(members))
        sketches, notes = _pooled_sketches(view, members)
        result = sc.compare_many(sketches, level=request.level)
        return result.copy_with(warnings=[*notes, *result.warnings])

    return await view.heavy(work)


@router.post("/drift", response_model=DriftHistory)
async def drift(view: Viewer, question: DriftQuestion) -> Response:
    """Check each hour, day, week or month of a selection, and give the reasons for any alarm."""

    def work() -> DriftHistory:
        for selection in filter(None, (question.select, question.reference)):
            view.caller.require_view(selection)
            view.contributions(selection)  # Finds a misspelling.
        if view.caller.site and isinstance(question.model, str):
            raise HTTPException(403, "A site's token is given no stored model. Send your own.")
        end = question.select.end
        asked = Drift(view.collection, question, end and min(end, datetime.now(UTC)))
        asked.require_few()
        return asked.history(asked.selected)

    return await view.heavy(work)


def _identity(contribution: Contribution) -> tuple[str, str]:
    return contribution.site, contribution.id


def _pooled_sketches(
    view: CollectionView, selections: Mapping[Key, Selection]
) -> tuple[dict[Key, sc.Sketch], list[str]]:
    """Return each selection's sums over its groups, and a note on any that cannot be shown."""
    sketches, refusals = {}, []
    for key, selection in selections.items():
        stopping_point()
        try:
            sketch = view.sketch(selection)
        except (PolicyError, sc.TaskError) as refusal:
            refusals.append(refusal)
        else:
            sketches[key] = sc.Sketch(sketch.spec, {"": sketch.pooled})
    if refusals and not sketches:
        raise refusals[0]
    left_out = f"{len(refusals):,} of {len(selections):,} are left out. "
    return sketches, [left_out + refusal.spelled(in_json) for refusal in refusals[:1]]
