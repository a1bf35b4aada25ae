"""Update files of version 1, and stored refinements whose sites sent those files unmasked."""

from __future__ import annotations

from typing import Any

from sketchcore.sketching import FEW_ROWS


def update_header(header: dict[str, Any]) -> dict[str, Any]:
    """Return a file's header without a GLM's histograms of scores, which no step reads."""
    arrays = {
        name: form for name, form in dict(header.get("arrays", ())).items() if name != "scores"
    }
    return header | {"version": 3, "arrays": arrays}


def masked_run(run: dict[str, Any]) -> dict[str, Any]:
    """Return a refinement's record as it is now kept. One under way starts its round again."""
    status = {name: value for name, value in run["status"].items() if name != "min_rows"}
    is_running, steps = status["state"] in ("waiting", "stepping"), len(status.get("losses", ()))
    sites = {}
    for site, progress in status["sites"].items():
        is_dropped = progress["state"] == "dropped"
        # A round that a site had answered may have had no step, or have gone on without it.
        most = steps - (is_dropped and status["state"] == "done")
        state = "waiting" if is_running and not is_dropped else progress["state"]
        sites[site] = {"state": state, "rounds": min(progress.get("rounds", 0), most)}
    count = sum(progress["state"] != "dropped" for progress in sites.values())
    status |= {"sites": sites, "site_count": count, "plan": {"passes": 3} | status["plan"]}
    if is_running:
        status |= {"state": "waiting", "missing": count, "first_update": None}
        status |= {"min_pooled_rows": FEW_ROWS}
    return {"status": status, "first_model": run["first_model"], "model_file": run["model_file"]}
