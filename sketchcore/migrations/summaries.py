"""Summaries of formats 1 and 2, which held the moments of their complete rows."""

from __future__ import annotations

from typing import Any

import numpy as np
from pydantic import BaseModel, Field


class _Moments(BaseModel):
    columns: list[str] = Field(max_length=1024)
    count: int = Field(ge=0)
    skipped: int = Field(default=0, ge=0)
    mean: list[float]
    covariance: list[list[float]]
    distributions: list[dict[str, Any]] = []


def upgraded(content: dict[str, Any]) -> dict[str, Any]:
    """Return the content in format 3. Format 1 has only the moments, so its columns are normal."""
    old = _Moments.model_validate(content)
    rest = {k: v for k, v in content.items() if k not in _Moments.model_fields} | {"version": 3}
    if content.get("version") == 2:
        described = [
            {name: value for name, value in each.items() if name != "serial"}
            for each in old.distributions
        ]
        return rest | {"count": old.count + old.skipped, "distributions": described}
    covariance = np.reshape(old.covariance, (len(old.columns),) * 2)
    deviations = np.sqrt(np.diag(covariance).clip(0))
    units = np.where(deviations > 0, deviations, 1)
    return rest | {
        "count": old.count,
        "distributions": [
            {"name": name, "kind": "number", "present": 1, "mean": mean, "deviation": deviation}
            for name, mean, deviation in zip(old.columns, old.mean, deviations, strict=True)
        ],
        "correlations": (covariance / np.outer(units, units)).clip(-1, 1).tolist(),
    }
