"""Each feature through Python, the shell and HTTP, on a small and a large table of mixed types."""

from __future__ import annotations

import time
from typing import Any

import httpx
import numpy as np
import pandas as pd

import sketchcore as sc
import sketchcore_workers as workers
from benchmarks.end_to_end.bench import Bench
from benchmarks.report import print_table

EXACT = "SELECT region, count(*), avg(items) FROM t GROUP BY region"
ESTIMATE = "SELECT region, avg(amount) FROM t WHERE age > 40.5 AND km < 7.3 GROUP BY region"
TERMS = "spline(age, 4), channel, ln(km), channel:ln(km)"
GLM = {"target": "returned", "terms": TERMS}
# The words of each command, and the route and body of each request. Rows are sent as the file.
FEATURES: dict[str, tuple[list[object], str | None, object]] = {
    "sketch": (["sketch", "ROWS", "--spec", "spec.json", "-o", "x.sketch"], "push", None),
    "release": (
        ["sketch", "ROWS", "--spec", "public.json", "--epsilon", 8, "-o", "x.sketch"],
        None,
        None,
    ),
    "describe": (["describe", "a.sketch"], "describe", {}),
    "first table": (["describe", "a.sketch", "--by", "channel"], "describe", {"by": "channel"}),
    "exact query": (["query", "a.sketch", EXACT], "query", {"sql": EXACT}),
    "estimate": (["query", "a.sketch", ESTIMATE], "query", {"sql": ESTIMATE}),
    "k-means": (["decode", "a.sketch", "kmeans", "-k", 10], "decode", {"task": "kmeans", "k": 10}),
    "GLM": (
        ["decode", "a.sketch", "glm", "--target", "returned", "--terms", TERMS],
        "decode",
        {"task": "glm", **GLM},
    ),
    "trees": (["decode", "a.sketch", "boosted"], "decode", {"task": "boosted"}),
    "risk from rows": (["risk", "ROWS", "trees.json"], None, None),
    "predict": (["predict", "ROWS", "trees.json", "-o", "x.parquet"], "predict", None),
    "refine a GLM": (["refine", "a.sketch", "glm.json", "ROWS", "-o", "x.json"], None, None),
    "export": (["export", "trees.json", "-o", "x.onnx"], None, None),
    "synthetic rows": (
        ["coreset", "a.sketch", "--rows", 10_000, "-o", "x.parquet"],
        "coreset",
        {"rows": 10_000, "format": "parquet"},
    ),
    "compare": (
        ["compare", "a.sketch", "b.sketch"],
        "compare",
        {"first": {"sites": ["a"]}, "second": {"sites": ["b"]}},
    ),
}


def orders(count: int, seed: int) -> pd.DataFrame:
    rng = np.random.default_rng(seed)
    age, km, channel = (
        rng.normal(45, 14, count),
        rng.gamma(2, 4, count),
        rng.integers(3, size=count),
    )
    items = 1 + rng.poisson(1 + channel)
    amount = (items * rng.lognormal(2 + age / 100, 0.6)).round(2)
    regions = np.array([f"region {at}" for at in range(25)])
    return pd.DataFrame(
        {
            "sold": pd.Timestamp("2025-01-01") + pd.to_timedelta(rng.random(count) * 365, "D"),
            "region": regions[rng.zipf(1.5, count) % len(regions)],
            "channel": np.array(["shop", "web", "phone"])[channel],
            "age": np.where(rng.random(count) < 0.05, np.nan, age.round()),
            "km": km.round(2) + 0.01,
            "items": items,
            "amount": amount,
            "returned": rng.logistic(size=count) < np.log(amount) * channel / 4 - km / 9,
        }
    )


def python_seconds(rows: str, estimate: str, exact: str, glm: dict[str, str]) -> dict[str, float]:
    """Each call gets a sketch that is newly loaded, so that nothing has been decoded from it."""
    import sketchcore_workers as workers

    spec, public = sc.Spec.load("spec.json"), sc.Spec.load("public.json")
    trees, linear = sc.Model.load("trees.json"), sc.Model.load("glm.json")
    calls = {
        "sketch": lambda _: workers.sketch(rows, spec),
        "release": lambda _: sc.release(rows, public, epsilon=8),
        "describe": sc.describe,
        "first table": lambda a: sc.describe(a, by="channel"),
        "exact query": lambda a: sc.query(a, exact),
        "estimate": lambda a: sc.query(a, estimate),
        "k-means": lambda a: sc.decode(a, "kmeans", k=10),
        "GLM": lambda a: sc.decode(a, "glm", **glm),
        "trees": lambda a: sc.decode(a, "boosted"),
        "risk from rows": lambda _: sc.risk(rows, trees),
        "predict": lambda _: trees.predict(rows),
        "refine a GLM": lambda a: sc.refine(a, linear, rows),
        "export": lambda _: trees.export("x.onnx"),
        "synthetic rows": lambda a: sc.coreset(a).sample(10_000),
        "compare": lambda a: sc.compare(a, sc.load("b.sketch")),
    }
    times = {}
    for name, call in calls.items():
        began = time.perf_counter()
        call(sc.load("a.sketch"))
        times[name] = time.perf_counter() - began
    return times


def http_seconds(bench: Bench, url: str, rows: Any) -> dict[str, float]:
    """Each request goes to a new collection, for the same reason."""
    folder, times = bench.ours.folder, {}
    for number, (name, (_, route, body)) in enumerate(FEATURES.items()):
        if not route:
            continue
        base = f"{url}/v1/collections/{rows.stem}-{number}"
        with httpx.Client(trust_env=False, timeout=600) as http:
            files = {"": "spec.json", "/models/trees": "trees.json"}
            for site in {"push": "", "compare": "ab"}.get(route, "a"):
                files[f"/sites/{site}/contributions/1"] = f"{site}.sketch"
            for path, file in files.items():
                http.put(base + path, content=(folder / file).read_bytes()).raise_for_status()
            content, began = rows.read_bytes(), time.perf_counter()
            if route == "push":
                answer = http.post(f"{base}/sites/a/rows", content=content)
            elif route == "predict":
                answer = http.post(f"{base}/models/trees/predict?output=parquet", content=content)
            else:
                answer = http.post(f"{base}/{route}", json=body)
            if answer.status_code != 413:  # One answer has no room for so many predictions.
                times[name] = time.perf_counter() - began
                answer.raise_for_status()
    return times


def features(bench: Bench) -> list[bool]:
    """Seconds with nothing decoded beforehand, after a run on a few rows that loads the code."""
    side, columns = bench.ours.setting(SKETCHCORE_CACHE_MB=0), {}
    folder, sizes = side.folder, (1000, 5000, bench.files.rows(2e6))
    with side.process() as call, bench.ours.service() as url:
        for seed, count in enumerate(sizes):
            rows = bench.saved(f"orders-{count}", orders(count, seed))
            (spec := sc.Spec.from_data(rows, target="returned")).save(folder / "spec.json")
            sc.Spec.from_data(orders(5000, 8), public=True).save(folder / "public.json")
            (whole := workers.sketch(rows, spec)).save(folder / "a.sketch")
            sc.sketch(orders(5000, 9), spec).save(folder / "b.sketch")
            sc.decode(whole, "boosted").save(folder / "trees.json")
            sc.decode(whole, "glm", **GLM).save(folder / "glm.json")
            timed = {"Python": call(python_seconds, rows, ESTIMATE, EXACT, GLM)}
            timed["HTTP"] = http_seconds(bench, url, rows)
            if seed:
                timed["shell"] = {
                    name: side.command(*(rows if w == "ROWS" else w for w in words)).seconds
                    for name, (words, *_) in FEATURES.items()
                }
                columns |= {f"{way}, {count:,} rows": times for way, times in timed.items()}
    print_table(
        ["seconds", *columns],
        [[name, *(times.get(name, "") for times in columns.values())] for name in FEATURES],
    )
    return []


PARTS = (features,)
