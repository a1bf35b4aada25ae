"""Faults caught and false alarms, beside NannyML on the same windows, and the time for a year.

    python -m benchmarks.monitoring DATA_FOLDER [PARTS] [--nannyml PYTHON] [--cache FOLDER]

NannyML 0.13 pins its own versions, so --nannyml names the Python of an environment that has it.
Its alerts are kept in the cache, under a hash of the windows.
"""

from __future__ import annotations

import argparse
import hashlib
import json
import subprocess
import sys
import tempfile
import time
import warnings
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import pandas as pd

import sketchcore as sc
from benchmarks.report import print_table, verdict
from sketchcore.sketching import Accumulator
from sketchcore.tables import open_table

LEVEL = 0.01
FLIGHTS = "sched_dep_time dep_time dep_delay arr_delay air_time distance carrier origin".split()  # noqa: SIM905
BEIJING = "PM2.5 PM10 SO2 NO2 CO O3 TEMP PRES DEWP RAIN wd WSPM".split()  # noqa: SIM905
RELATED = 0.6  # Two columns are related if their rank correlation is this, in the usual window.
PAIR_CHECKS = {"correlation", "association", "combinations", "order"}
SHAPE = {
    "distribution",
    "range",
    "new_values",
    "lost_values",
    "mean",
    "spread",
    "maximum",
    "minimum",
}
SHAPE |= {"precision", "relation"}

# Each fault, the checks that are right for it, and the share of windows that should be caught.
FAULTS = {
    "stuck": ({"stuck"}, 0.98),
    "x1,000": (SHAPE, 0.98),
    "all null": ({"missing"}, 0.98),
    "relabelled": ({"new_level"}, 0.98),
    "empty": ({"empty"}, 0.98),
    "volume -80%": ({"volume"}, 0.98),
    "x1.6": (SHAPE | PAIR_CHECKS, 0.85),
    "60% null": ({"missing"}, 0.85),
    "shuffled": ({*PAIR_CHECKS, "dependence"}, 0.85),
    # Whole numbers stay whole, so that only their sizes give the fault away.
    "x1.6, rounded": (SHAPE | PAIR_CHECKS, None),
}


@dataclass
class Case:
    stream: str
    rows: pd.DataFrame
    fault: str = "untouched"
    column: str | None = None


def span(number, length=timedelta(days=1)):
    start = datetime(2001, 1, 1, tzinfo=UTC) + number * length
    return start, start + length


def sketch(rows, spec):
    """Unlike `sc.sketch`, this takes a window with no usable row."""
    accumulator = Accumulator(spec)
    for block in open_table(rows).blocks(spec.request) if len(rows) else ():
        accumulator.add(block)
    return accumulator.finish()


def streams_of(folder, name):
    """Return each stream's windows, and how many of the first are its reference."""
    table = pd.read_parquet(folder / f"{name}.parquet")
    if name == "flights":
        return {"all": [rows[FLIGHTS] for _, rows in table.groupby(["month", "day"])]}, 90
    by_station = table.groupby("station")
    return {k: [r[BEIJING] for _, r in t.groupby(["year", "month"])] for k, t in by_station}, 12


def injected(rows, fault, related, rng):
    """Return a window with a fault in a random column, and the column."""
    numbers = list(rows.select_dtypes("number"))
    kinds = {"relabelled": [n for n in rows if n not in numbers], "shuffled": related}
    column = rng.choice(kinds.get(fault, numbers if fault[0] == "x" else list(rows)))
    values = rows[column]
    if fault in ("empty", "volume -80%"):
        return rows.sample(frac=0.2 * (fault != "empty"), random_state=rng), None
    if values.count() < len(values) / 2:
        return injected(rows, fault, related, rng)
    changed = {
        "stuck": lambda: pd.Series(rng.choice(values.dropna()), values.index, values.dtype),
        "x1,000": lambda: values * 1000,
        "x1.6": lambda: values * 1.6,
        "x1.6, rounded": lambda: (values * 1.6).round(int((values % 1).any())),
        "all null": lambda: values.where(np.zeros(len(values), bool)),
        "60% null": lambda: values.mask(rng.random(len(values)) < 0.6),
        "relabelled": lambda: values.replace(rng.choice(values.value_counts().index[:5]), "new"),
        "shuffled": lambda: pd.Series(rng.permutation(values), values.index, values.dtype),
    }[fault]()
    # Rain that is stuck at 0, or scaled in a dry month, is a dry month.
    if (changed[values.notna()] != values.dropna()).mean() < 0.05:
        return injected(rows, fault, related, rng)
    return rows.assign(**{column: changed}), str(column)


def cases_of(streams, size, runs, seed):
    rng = np.random.default_rng(seed)
    usual = [
        rows.corr("spearman", numeric_only=True) for s in streams.values() for rows in s[:size]
    ]
    strength = pd.concat(usual).groupby(level=0).median().abs()
    related = [name for name in strength if strength[name].drop(name).max() >= RELATED]
    untouched = [Case(name, rows) for name, stream in streams.items() for rows in stream[size:]]
    cases = list(untouched)
    for fault in FAULTS:
        for at in rng.integers(len(untouched), size=runs):
            rows, column = injected(untouched[at].rows, fault, related, rng)
            cases.append(Case(untouched[at].stream, rows, fault, column))
    return cases


def our_reasons(streams, size, cases, **options):
    """Return each case's reasons. With a fixed reference, no window affects another."""
    pilot = pd.concat([rows for stream in streams.values() for rows in stream[:size]])
    spec, reasons = sc.Spec.from_data(pilot, all_columns=True, size=512, **options), {}
    for name, stream in streams.items():
        reference = {span(at): sketch(rows, spec) for at, rows in enumerate(stream[:size])}
        numbers = [at for at, case in enumerate(cases) if case.stream == name]
        windows = {span(size + k): sketch(cases[at].rows, spec) for k, at in enumerate(numbers)}
        history = sc.drift_over_time(windows, reference, level=LEVEL)
        reasons |= {at: w.reasons for at, w in zip(numbers, history.windows, strict=True)}
    return [reasons[at] for at in range(len(cases))]


def peer_alerts(streams, size, cases, arguments):
    """Return each case's alerts under NannyML, or None if it is not at hand."""
    usual = [Case(name, rows) for name, stream in streams.items() for rows in stream[:size]]
    table = pd.concat(
        case.rows.assign(window=at, stream=case.stream, reference=at < len(usual))
        for at, case in enumerate([*usual, *cases])
    )
    digest = hashlib.sha256(pd.util.hash_pandas_object(table).to_numpy()).hexdigest()[:16]
    if not (cached := arguments.cache / f"nannyml-{digest}.json").exists():
        if not arguments.nannyml:
            return None
        arguments.cache.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(suffix=".parquet") as file:
            table.to_parquet(file.name, index=False)
            script = Path(__file__).with_name("monitoring_peer.py")
            subprocess.run([arguments.nannyml, "-P", script, file.name, cached], check=True)
    alerts = json.loads(cached.read_text())
    return [set(alerts.get(str(len(usual) + at), ())) for at in range(len(cases))]


def is_right(case, reason, checks):
    named = {reason.column, reason.other} if reason.check in PAIR_CHECKS else {reason.column}
    return reason.check in checks and case.column in named


def faults(arguments):
    met = []
    for name in ("flights", "beijing_air"):
        streams, size = streams_of(arguments.folder, name)
        cases = cases_of(streams, size, arguments.runs, arguments.seed)
        ours, theirs = (
            our_reasons(streams, size, cases),
            peer_alerts(streams, size, cases, arguments),
        )
        plain = our_reasons(streams, size, cases, crosstabs=False)
        lines, claims = [], []
        for fault, (checks, target) in {"untouched": (None, None), **FAULTS}.items():
            chosen = [at for at, case in enumerate(cases) if case.fault == fault]
            if checks is None:
                caught, bare = (
                    np.mean([bool(side[at]) for at in chosen]) for side in (ours, plain)
                )
                first = peer = "-"
                if theirs:
                    peer = np.mean([bool(theirs[at] - {"(multivariate)"}) for at in chosen])
                    claims.append(
                        ("untouched windows with an alarm", caught, {"high": float(peer)})
                    )
            else:
                caught, bare = (
                    np.mean([any(is_right(cases[k], r, checks) for r in side[k]) for k in chosen])
                    for side in (ours, plain)
                )
                first = np.mean(
                    [any(is_right(cases[k], r, checks) for r in ours[k][:1]) for k in chosen]
                )
                if target:
                    figure, how = (first, "first") if target > 0.9 else (caught, "given")
                    claims.append((f"{fault}, right reason {how}", figure, {"low": target}))
                peer = "-"
                if theirs:
                    joint = {"(multivariate)"} if fault == "shuffled" else set()
                    peer = np.mean(
                        [bool(theirs[k] & {cases[k].column or "(rows)", *joint}) for k in chosen]
                    )
                    claims.append((f"{fault}, against NannyML", caught, {"low": float(peer)}))
            lines.append([fault, len(chosen), caught, first, bare, peer])
        print_table([name, "Windows", "Caught", "First", "With no cross-tabs", "NannyML"], lines)
        met += [verdict(f"{name}, {claim}", figure, **ends) for claim, figure, ends in claims]
        met.append(theirs is not None)
    return met


def generated(rng, kind, count):
    """Yield the days of a stream with no fault: numbers, a category, a group and gaps."""
    wander = rng.normal(size=4)
    for day in range(count):
        memory = 0.8 if kind == "slowly wandering" else 0.0
        wander = memory * wander + np.sqrt(1 - memory**2) * rng.normal(size=4)
        shift = 0.15 * wander * (kind not in ("steady", "small", "private"))
        rows = 60 if kind == "small" else 5000 if kind == "private" else 1000
        if kind == "weekly" and day % 7 > 4:
            shift, rows = shift + 1, 400
        if kind == "seasonal":
            shift = shift + 1.5 * np.sin(2 * np.pi * day / 28)
        rows = rng.poisson(rows * np.exp(shift[3] / 2))
        a, b, c = rng.normal(size=(3, rows))
        odds = np.exp([shift[2], 0, -1, -4])
        yield pd.DataFrame(
            {
                "normal": a + shift[0],
                "related": np.where(rng.random(rows) < 0.02, np.nan, a + b + shift[1]),
                "skewed": np.exp(c + shift[1] / 2),
                "count": rng.poisson(np.exp(1 + shift[0] / 3), rows),
                "flag": 1 * (rng.random(rows) < 0.003),
                "level": rng.choice(list("abcd"), rows, p=odds / odds.sum()),
                "group": rng.choice(["p", "q"], rows, p=[0.8, 0.2]),
            }
        )


def quiet(arguments, days=112, size=56):
    rng, lines, met = np.random.default_rng(arguments.seed), [], []
    pilot = pd.concat(generated(rng, "seasonal", 28))
    spec = sc.Spec.from_data(pilot, all_columns=True, by="group", size=128)
    bare = sc.Spec.from_data(pilot, all_columns=True, by="group", size=128, crosstabs=False)
    ranges = {"normal": (-5, 5), "related": (-6, 6), "skewed": (0, 20), "count": (0, 15)}
    options = {"levels": {"level": list("abcd")}, "missing": "keep", "size": 64}
    public = sc.Spec.from_ranges(ranges, **options)
    references = {
        "56 days": {},
        "14 days": {},
        "last 28": {"last": 28},
        "weekday": {"same": "weekday"},
    }
    for kind in (
        "steady",
        "small",
        "wandering",
        "slowly wandering",
        "weekly",
        "seasonal",
        "no cross-tabs",
        "private",
    ):
        flags = {title: [] for title in references}
        for _ in range(arguments.streams):
            windows = {
                span(at): sc.release(rows, public, epsilon=1)
                if kind == "private"
                else sketch(rows, bare if kind == "no cross-tabs" else spec)
                for at, rows in enumerate(generated(rng, kind, days))
            }
            for title, moving in references.items():
                # A fixed reference has to span the stream's cycle.
                length = int(title.split()[0]) if not moving else 0
                if kind == "seasonal" and length == 14:
                    continue
                fixed = {span(at): windows[span(at)] for at in range(size - length, size)} or None
                history = sc.drift_over_time(windows, fixed, level=LEVEL, **moving)
                flags[title] += [window.alarm for window in history.windows[size:]]
        lines.append([kind, *(np.mean(each) if each else "-" for each in flags.values())])
        rate = np.mean([flag for each in flags.values() for flag in each])
        met.append(verdict(f"{kind} stream, false alarms", rate, high=2 * LEVEL))
    print_table(["Stream", *references], lines)
    return met


def speed(arguments):
    rng = np.random.default_rng(0)
    mixing = np.eye(20) + 0.3 * rng.normal(size=(20, 20))
    spec = sc.Spec.from_data(rng.normal(size=(20_000, 20)) @ mixing)
    windows = {span(at): sketch(rng.normal(size=(2000, 20)) @ mixing, spec) for at in range(365)}
    taken, began = {}, time.process_time()
    few = dict(list(windows.items())[:5])
    sc.drift_over_time(few, few)
    print(f"Five windows, with the first call's imports: {time.process_time() - began:.2f} CPU s")
    for title, options in (("fixed", {}), ("last 28", {"last": 28})):
        reference = None if options else dict(list(windows.items())[:90])
        began = time.process_time()
        sc.drift_over_time(windows, reference, **options)
        taken[title] = time.process_time() - began
    return [verdict(f"a year of 20 columns, {k}, CPU s", v, high=3) for k, v in taken.items()]


def main() -> None:
    parts = {part.__name__: part for part in (faults, quiet, speed)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("parts", nargs="*", help=f"Some of: {', '.join(parts)}.")
    parser.add_argument("--nannyml", help="The Python of an environment with NannyML.")
    parser.add_argument("--cache", type=Path, default=Path(tempfile.gettempdir(), "monitoring"))
    parser.add_argument("--runs", type=int, default=100, help="Windows for each fault.")
    parser.add_argument("--streams", type=int, default=3, help="Generated streams of each kind.")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", sc.SketchWarning)
    met = [each for name in arguments.parts or parts for each in parts[name](arguments)]
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
