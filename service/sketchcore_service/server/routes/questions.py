"""Descriptions and queries."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from fastapi import APIRouter, Response
from pydantic import Field

import sketchcore as sc
from sketchcore.questions import MAX_SQL_LENGTH, Answer, Description, Strata, Stratum
from sketchcore.records import Record
from sketchcore.storage import Portions
from sketchcore_service.schemas import Question
from sketchcore_service.server.access import Viewer

router = APIRouter(prefix="/collections/{name}", tags=["questions"])


class DescribeQuestion(Question):
    by: str | list[str] = Field(
        default=[], description="Also describe each group of these columns, or of `site`."
    )


class QueryQuestion(Question):
    sql: str = Field(
        max_length=MAX_SQL_LENGTH,
        description="One SELECT of aggregates. It is parsed and checked, and never run as it is.",
        examples=["SELECT count(*) AS n FROM t"],
    )
    seed: int = Field(default=0, ge=0, lt=2**32, description="Seeds the decoder.")


@router.post("/describe", response_model=Description)
async def describe(view: Viewer, question: DescribeQuestion | None = None) -> Response:
    """Give each column's count, mean, deviation, range, quartiles, levels and correlations.

    With `by`, also give a study's first table: counts, shares, means and deviations in each group.
    """
    asked = question or DescribeQuestion()
    if asked.by:
        return await _ask(view, asked, partial(sc.describe, by=asked.by))
    return await view.heavy(
        lambda: sc.describe(view.sketch(asked.select), min_rows=view.collection.policy.min_rows)
    )


@router.post("/query", response_model=Answer)
async def query(view: Viewer, question: QueryQuestion) -> Response:
    """Answer a question in SQL. Each figure is exact, or an estimate with a 90% interval.

    No figure is given that may rest on fewer rows than the collection's `min_rows`.
    """
    return await _ask(view, question, partial(sc.query, sql=question.sql, seed=question.seed))


async def _ask(view: Viewer, question: Question, answer: Callable[..., Record]) -> Response:
    """Answer from a selection's sketch, and its rows by site and period."""

    def named(site: str) -> str:
        """To a site, all the others are one."""
        return site if view.caller.site in (None, site) else "(other sites)"

    def ask(portions: Portions) -> Record:
        split, min_rows = view.collection.split, view.collection.policy.min_rows
        strata = Strata(
            [Stratum(named(site), 0, 0, read) for site, read in portions.sites.items()],
            [
                Stratum(named(one.site), one.start.timestamp(), one.end.timestamp(), read)
                for one, read in portions.contributions
            ],
            split.column,
            split.zone,
        )
        return answer(portions.total, min_rows=min_rows, strata=strata)

    def work() -> Record:
        with view.reading(question.select) as collection:
            return collection.ask(question.select, ask)

    return await view.heavy(work)
