"""Asking a collection for sums, models and comparisons."""

from __future__ import annotations

import json
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import httpx
import pyarrow as pa

from sketchcore import comparison, evaluation, monitoring, questions, tasks
from sketchcore.sketching import Sketch, SketchSummary
from sketchcore.storage import (
    EVERYTHING,
    Selection,
)
from sketchcore_service.client.connection import (
    parsed,
)
from sketchcore_service.client.endpoint import Endpoint, warn

if TYPE_CHECKING:
    from sketchcore.comparison import Comparison, ComparisonMatrix
    from sketchcore.evaluation import Risk
    from sketchcore.monitoring import DriftHistory
    from sketchcore.questions import Answer, Description
    from sketchcore.tasks import Model


def _heeded(response: httpx.Response) -> httpx.Response:
    warn(json.loads(response.headers.get("sketch-warnings", "[]")))
    return response


class Analysis(Endpoint):
    """The methods of `RemoteCollection` that read a selection."""

    def sketch(self, select: Selection = EVERYTHING) -> Sketch:
        """Download the sum of the selected contributions.

        Parameters
        ----------
        select : Selection, optional
            The sites, times and groups to use. By default, all.

        Returns
        -------
        Sketch

        Examples
        --------
        >>> trips.sketch(Selection(sites=["north"])).count
        300
        """
        return Sketch.from_bytes(_heeded(self._get("/sketch", select)).content)

    def info(self, select: Selection = EVERYTHING) -> SketchSummary:
        """Return the counts and moments of a selection, without its features.

        Parameters
        ----------
        select : Selection, optional
            The sites, times and groups to use. By default, all.

        Returns
        -------
        SketchSummary

        Examples
        --------
        >>> trips.info().count
        600
        """
        return parsed(_heeded(self._get("/info", select)), SketchSummary)

    def describe(
        self, select: Selection = EVERYTHING, *, by: str | list[str] | None = None
    ) -> Description:
        """Describe each column of a selection, as `sketchcore.describe` does.

        Parameters
        ----------
        select : Selection, optional
            The sites, times and groups to use. By default, all.
        by : str or list of str, optional
            Also give a study's first table by these columns, among which may be "site".

        Returns
        -------
        Description

        Examples
        --------
        >>> trips.describe().to_pandas()["count"].tolist()
        [600, 600]
        """
        description = parsed(self._post("/describe", select=select, by=by), questions.Description)
        warn(description.warnings)
        return description

    def query(self, sql: str, select: Selection = EVERYTHING, *, seed: int = 0) -> Answer:
        """Answer a question in SQL on the service, as `sketchcore.query` does.

        Parameters
        ----------
        sql : str
        select : Selection, optional
            The sites, times and groups to use. By default, all.
        seed : int, default 0

        Returns
        -------
        Answer
            No figure in it rests on fewer rows than the collection's `min_rows`.

        Examples
        --------
        >>> trips.query("SELECT count(*) FROM trips", Selection(sites=["north"])).rows
        [[300, 300, 300]]
        """
        answer = parsed(self._post("/query", sql=sql, select=select, seed=seed), questions.Answer)
        warn(answer.warnings)
        return answer

    def decode(self, task: str, *, select: Selection = EVERYTHING, **options: Any) -> Model:
        """Fit a model on the service.

        Parameters
        ----------
        task : str
        select : Selection, optional
            The sites, times and groups to use. By default, all.
        **options
            Those of `sketchcore.decode`.

        Returns
        -------
        Model

        Examples
        --------
        >>> trips.decode("pca", k=1).risk.kind
        'exact'
        """
        model = tasks.Model.from_dict(
            self._post("/decode", select=select, task=task, **options).json()
        )
        warn(model.warnings)
        return model

    def sweep(
        self, task: str, k: Iterable[int], *, select: Selection = EVERYTHING, **options: Any
    ) -> list[Model]:
        """Fit a model for each k, from one coreset.

        Parameters
        ----------
        task : str
        k : iterable of int
        select : Selection, optional
            The sites, times and groups to use. By default, all.
        **options
            Those of `sketchcore.decode`.

        Returns
        -------
        list of Model

        Examples
        --------
        >>> [len(model.centers) for model in trips.sweep("kmeans", [2, 3])]
        [2, 3]
        """
        answer = self._post("/sweep", select=select, task=task, k=list(k), **options)
        models = [tasks.Model.from_dict(content) for content in answer.json()["models"]]
        warn(message for model in models for message in model.warnings)
        return models

    def risk(
        self, model: Model | dict[str, Any], select: Selection = EVERYTHING, **options: Any
    ) -> Risk:
        """Return a model's mean loss on a selection or, with its metrics, on the server's rows.

        Parameters
        ----------
        model : Model, or its JSON as a dict
        select : Selection, optional
            The sites, times and groups to use. By default, all.
        **options
            `source`, a table under the server's data root, with `read`; and `by`, `period`, `zone`
            and `held_out`, as for `sketchcore.risk`. To score the sites' rows, see `start_scoring`.

        Returns
        -------
        Risk

        Examples
        --------
        >>> trips.risk(sc.decode(sketch, "pca", k=1), Selection(sites=["north"])).kind
        'exact'
        """
        content = model if isinstance(model, dict) else model.model_dump(mode="json")
        risk = parsed(self._post("/risk", select=select, model=content, **options), evaluation.Risk)
        warn(risk.warnings)
        return risk

    def coreset(
        self, select: Selection = EVERYTHING, *, seed: int = 0, rows: int | None = None
    ) -> pa.Table:
        """Return weighted synthetic rows that stand in for a selection.

        Parameters
        ----------
        select : Selection, optional
            The sites, times and groups to use. By default, all.
        seed : int, default 0
        rows : int, optional
            Return so many unweighted rows instead, at most 1,000,000.

        Returns
        -------
        pyarrow.Table
            Without `rows`, the last column is the weight.

        Examples
        --------
        >>> trips.coreset().column_names
        ['x', 'y', 'weight']
        """
        import pyarrow.parquet

        answer = self._post("/coreset", select=select, seed=seed, rows=rows, format="parquet")
        return pyarrow.parquet.read_table(pa.BufferReader(_heeded(answer).content))

    def compare(self, first: Selection, second: Selection, **options: Any) -> Comparison:
        """Say whether two selections differ, and by how much.

        Parameters
        ----------
        first, second : Selection
        **options
            Those of `sketchcore.compare`.

        Returns
        -------
        Comparison

        Examples
        --------
        >>> north, south = Selection(sites=["north"]), Selection(sites=["south"])
        >>> trips.compare(north, south).drift
        False
        """
        result = parsed(
            self._post("/compare", first=first, second=second, **options), comparison.Comparison
        )
        warn(result.warnings)
        return result

    def matrix(self, select: Selection = EVERYTHING, **options: Any) -> ComparisonMatrix:
        """Compare the sites, or the groups, with each other.

        Parameters
        ----------
        select : Selection, optional
            The sites, times and groups to use. By default, all.
        **options
            `across` is "sites" (the default) or "groups". `level` is 0.05 by default.

        Returns
        -------
        ComparisonMatrix

        Examples
        --------
        >>> list(trips.matrix().names)
        ['north', 'south']
        """
        result = parsed(
            self._post("/matrix", select=select, **options), comparison.ComparisonMatrix
        )
        warn(result.warnings)
        return result

    def drift(self, reference: Selection | None = None, **options: Any) -> DriftHistory:
        """Check each window of time, as `sketchcore.drift_over_time` does.

        Parameters
        ----------
        reference : Selection, optional
            A fixed reference. Alarms need at least five windows in it.
        **options
            `select`, `period` ("day", or the collection's if that is longer), `zone` (the
            collection's), and those of `sketchcore.drift_over_time`, such as `last` and `by`.

        Returns
        -------
        DriftHistory

        Examples
        --------
        >>> dated = rows.assign(at=pd.date_range("2025-01-01", periods=600, freq="20min"))
        >>> _ = trips.push(dated, site="east", time_column="at")
        >>> first_week = Selection(sites=["east"], end="2025-01-08T00:00:00Z")
        >>> history = trips.drift(first_week, select=Selection(sites=["east"]))
        >>> history.windows[-1].reasons[0].message
        '24 rows, usually 72'
        """
        result = parsed(
            self._post("/drift", reference=reference, **options), monitoring.DriftHistory
        )
        warn(result.warnings)
        return result
