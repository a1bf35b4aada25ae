"""One collection, through the Python client."""

from __future__ import annotations

import base64
import json
import warnings
from collections.abc import Iterable
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import httpx

from sketchcore.errors import SketchWarning
from sketchcore.sketching import Sketch, SketchSummary, Spec, load, sketch
from sketchcore.storage import (
    EVERYTHING,
    Budget,
    ByPeriod,
    CollectionSummary,
    Contribution,
    Job,
    Receipt,
    Selection,
    require_private,
)
from sketchcore_service.client.connection import Connection, given, parsed, segment
from sketchcore_service.schemas import Contributions, Retraction

if TYPE_CHECKING:
    import pyarrow as pa

    from sketchcore.comparison import Comparison, ComparisonMatrix, DriftHistory
    from sketchcore.evaluation import Risk
    from sketchcore.tasks import Model


def _warn(messages: Iterable[str]) -> None:
    for message in dict.fromkeys(messages):
        warnings.warn(message, SketchWarning, stacklevel=3)


class RemoteCollection:
    """One collection of a service. Made by `Client.collection` or `Client.create`."""

    def __init__(self, connection: Connection, name: str) -> None:
        self.name = name
        self._private: bool | None = None
        self._connection, self._path = connection, f"collections/{segment(name, 'collection')}"

    @cached_property
    def spec(self) -> Spec:
        return Spec.from_json(self._send("GET", "/spec").content)

    def summary(self) -> CollectionSummary:
        return parsed(self._send("GET", ""), CollectionSummary)

    def set_policy(self, **changes: float | str | None) -> CollectionSummary:
        """Change fields of the collection's `Policy`."""
        return parsed(self._send("PATCH", "", json=changes), CollectionSummary)

    def budget(self, site: str) -> Budget:
        """Return a site's privacy allowance, and what it has spent."""
        return parsed(self._send("GET", f"/sites/{segment(site, 'site')}/budget"), Budget)

    def delete(self) -> None:
        self._send("DELETE", "")

    def push(
        self,
        data: object,
        *,
        site: str,
        id: str | None = None,
        start: datetime | str | None = None,
        end: datetime | str | None = None,
        replace: bool = False,
    ) -> Receipt:
        """Add a sketch or a .sketch file. Given rows, sketch them here and send only that."""
        if isinstance(data, str | Path) and Path(data).suffix == ".sketch":
            data = load(data)
        content = data if isinstance(data, Sketch) else sketch(data, self.spec)
        self._keep_plain_sums_home(site, [content])
        path = f"/sites/{segment(site, 'site')}/contributions"
        response = self._send(
            "POST" if id is None else "PUT",
            path if id is None else f"{path}/{segment(id, 'contribution')}",
            params=given(start=start, end=end, replace=replace),
            content=content.to_bytes(),
        )
        return parsed(response, Receipt)

    def push_periods(
        self, periods: ByPeriod, *, site: str, id: str | None = None, replace: bool = False
    ) -> Receipt:
        """Add, in one commit, the sketches that `sketchcore_workers.sketch_by_time` returns."""
        self._keep_plain_sums_home(site, periods.values())
        lines = (
            given(start=start, end=end, sketch=base64.b64encode(part.to_bytes()).decode())
            for (start, end), part in periods.items()
        )
        response = self._send(
            "POST",
            f"/sites/{segment(site, 'site')}/batches",
            params=given(id=id, replace=replace),
            content="\n".join(map(json.dumps, lines)),
        )
        return parsed(response, Receipt)

    def submit(self, source: str, **options: Any) -> Job:
        """Have the service sketch a source under its data root. See `JobRequest` for options."""
        return parsed(self._send("POST", "/jobs", json=given(source=source, **options)), Job)

    def retract(self, site: str, id: str) -> Retraction:
        """Take back a contribution, or all those of a batch."""
        path = f"/sites/{segment(site, 'site')}/contributions/{segment(id, 'contribution')}"
        return parsed(self._send("DELETE", path), Retraction)

    def retract_site(self, site: str) -> Retraction:
        return parsed(self._send("DELETE", f"/sites/{segment(site, 'site')}"), Retraction)

    def contributions(self, select: Selection = EVERYTHING) -> list[Contribution]:
        found: list[Contribution] = []
        while True:
            page = parsed(self._get("/contributions", select, offset=len(found)), Contributions)
            found += page.contributions
            if len(found) >= page.total:
                return found

    def sketch(self, select: Selection = EVERYTHING) -> Sketch:
        return Sketch.from_bytes(self._get("/sketch", select).content)

    def info(self, select: Selection = EVERYTHING) -> SketchSummary:
        return parsed(self._get("/info", select), SketchSummary)

    def decode(self, task: str, *, select: Selection = EVERYTHING, **options: Any) -> Model:
        """Fit a task on the service. The options are those of `sketchcore.decode`."""
        from sketchcore.tasks import Model

        model = Model.from_dict(self._ask("/decode", select=select, task=task, **options).json())
        _warn(model.warnings)
        return model

    def sweep(
        self, task: str, k: Iterable[int], *, select: Selection = EVERYTHING, **options: Any
    ) -> list[Model]:
        """Fit a task for each k, from one coreset."""
        from sketchcore.tasks import Model

        answer = self._ask("/sweep", select=select, task=task, k=list(k), **options)
        models = [Model.from_dict(content) for content in answer.json()["models"]]
        _warn(message for model in models for message in model.warnings)
        return models

    def risk(self, model: Model | dict[str, Any], select: Selection = EVERYTHING) -> Risk:
        """Return the mean loss of a model, or of its JSON as a dict."""
        from sketchcore.evaluation import Risk

        content = model if isinstance(model, dict) else model.model_dump(mode="json")
        risk = parsed(self._ask("/risk", select=select, model=content), Risk)
        _warn(risk.warnings)
        return risk

    def coreset(self, select: Selection = EVERYTHING, *, seed: int = 0) -> pa.Table:
        """Return weighted synthetic rows. The last column is the weight."""
        import pyarrow as pa
        import pyarrow.parquet

        answer = self._ask("/coreset", select=select, seed=seed, format="parquet")
        _warn(json.loads(answer.headers["sketch-warnings"]))
        return pyarrow.parquet.read_table(pa.BufferReader(answer.content))

    def compare(self, first: Selection, second: Selection, **options: Any) -> Comparison:
        """Compare two selections. The options are those of `sketchcore.compare`."""
        from sketchcore.comparison import Comparison

        result = parsed(self._ask("/compare", first=first, second=second, **options), Comparison)
        _warn(result.warnings)
        return result

    def matrix(self, select: Selection = EVERYTHING, **options: Any) -> ComparisonMatrix:
        """Compare the sites with each other, or with `across="groups"` the groups."""
        from sketchcore.comparison import ComparisonMatrix

        result = parsed(self._ask("/matrix", select=select, **options), ComparisonMatrix)
        _warn(result.warnings)
        return result

    def drift(self, reference: Selection, **options: Any) -> DriftHistory:
        """Compare each window with a reference. Takes `select`, `period`, `zone` and `level`."""
        from sketchcore.comparison import DriftHistory

        result = parsed(self._ask("/drift", reference=reference, **options), DriftHistory)
        _warn(result.warnings)
        return result

    def _keep_plain_sums_home(self, site: str, sketches: Iterable[Sketch]) -> None:
        """A private collection would refuse them, but only after it had seen them."""
        if self._private is None:
            self._private = self.budget(site).policy.private
        for one in sketches if self._private else ():
            require_private(one)

    def _ask(self, path: str, **question: Any) -> httpx.Response:
        return self._send("POST", path, json=given(**question))

    def _get(self, path: str, select: Selection, **more: object) -> httpx.Response:
        return self._send("GET", path, params=given(**select.model_dump(), **more))

    def _send(self, method: str, path: str, **request: Any) -> httpx.Response:
        return self._connection.send(method, self._path + path, **request)
