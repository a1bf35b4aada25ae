"""Faults caught and false alarms, what each check adds, NannyML beside them, and a year's time.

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
from contextlib import nullcontext
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np
import pandas as pd

import sketchcore as sc
from benchmarks.report import print_table, verdict
from sketchcore.monitoring.reasons import PAIR_CHECKS, worst_first
from sketchcore.privacy import DEFAULT_DELTA, Release
from sketchcore.privacy.plans import scale_for
from sketchcore.sketching import Accumulator
from sketchcore.tables import open_table

LEVEL = 0.01
EPSILON = 8
FLIGHTS = "sched_dep_time dep_time dep_delay arr_delay air_time distance carrier origin".split()  # noqa: SIM905
BEIJING = "PM2.5 PM10 SO2 NO2 CO O3 TEMP PRES DEWP RAIN wd WSPM".split()  # noqa: SIM905
RELATED = 0.6  # Two columns are related if their rank correlation is this, in the usual window.
SHAPE = {"distribution", "range", "lost_values", "precision", "relation"}
SHAPE |= {"mean", "maximum", "minimum"}

GROSS = 0.98
# Each fault, the checks that are right for it, and the share of windows that should be caught.
FAULTS = {
    "stuck": ({"stuck"}, GROSS),
    "x1,000": (SHAPE, GROSS),
    "all null": ({"missing"}, GROSS),
    "relabelled": ({"new_level"}, GROSS),
    "empty": ({"empty"}, GROSS),
    "volume -80%": ({"volume"}, GROSS),
    "x1.6": (SHAPE | PAIR_CHECKS, 0.85),
    "60% null": ({"missing"}, 0.85),
    "shuffled": ({*PAIR_CHECKS, "dependence"}, 0.85),
    # Whole numbers stay whole, so that only their sizes give the fault away.
    "x1.6, rounded": (SHAPE | PAIR_CHECKS, None),
    "one absurd value": (SHAPE, None),
    "shifted by a deviation": (SHAPE | PAIR_CHECKS, None),
    "one level takes a third": ({"distribution"}, None),
    "two levels merged": ({"lost_level", "distribution"}, None),
    "category shuffled": (PAIR_CHECKS, None),
}


class Rates(NamedTuple):
    caught: float
    first: float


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


def released(rows, spec):
    """Release a window once, as a site does by default."""
    job = Release.of(spec, EPSILON, DEFAULT_DELTA)
    blocks = open_table(rows).blocks(job.request) if len(rows) else ()
    return job.finish(job.tally(blocks), "window")


def seeded_noise(seed):
    """Draw a release's noise with NumPy, at its own scale. That is quick, and repeatable."""
    rng = np.random.default_rng(seed)

    def gaussian(squared_sensitivity, rho):
        scale = scale_for(squared_sensitivity, rho)
        return lambda sums: sums + np.rint(rng.normal(0, scale, len(sums))).astype(np.int64)

    return mock.patch("sketchcore.privacy.mechanism._gaussian", gaussian)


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
    kinds = dict.fromkeys(["x1,000", "x1.6", "x1.6, rounded", "one absurd value"], numbers)
    kinds["shifted by a deviation"] = numbers
    for each in ("relabelled", "one level takes a third", "two levels merged", "category shuffled"):
        kinds[each] = [name for name in rows if name not in numbers]
    column = rng.choice((kinds | {"shuffled": related}).get(fault, list(rows)))
    values = rows[column]
    if fault in ("empty", "volume -80%"):
        return rows.sample(frac=0.2 * (fault != "empty"), random_state=rng), None
    if values.count() < len(values) / 2:
        return injected(rows, fault, related, rng)
    if fault == "one absurd value":
        is_hit = values.index == rng.choice(values.index)
        return rows.assign(**{column: values.mask(is_hit, rng.choice([-1e7, 1e7]))}), str(column)
    common = values.value_counts().index[:5]
    changed = {
        "stuck": lambda: pd.Series(rng.choice(values.dropna()), values.index, values.dtype),
        "x1,000": lambda: values * 1000,
        "x1.6": lambda: values * 1.6,
        "x1.6, rounded": lambda: (values * 1.6).round(int((values % 1).any())),
        "shifted by a deviation": lambda: values + round(values.std(), int((values % 1).any())),
        "one level takes a third": lambda: values.mask(
            rng.random(len(values)) < 1 / 3, rng.choice(common)
        ),
        "all null": lambda: values.where(np.zeros(len(values), bool)),
        "60% null": lambda: values.mask(rng.random(len(values)) < 0.6),
        "relabelled": lambda: values.replace(rng.choice(common), "new"),
        "two levels merged": lambda: values.replace(*rng.choice(common, 2, replace=False)),
        "shuffled": lambda: pd.Series(rng.permutation(values), values.index, values.dtype),
    }[fault.removeprefix("category ")]()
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


def failures_of(streams, size, cases, summed, /, **options):
    """Return the checks that each case fails. With a fixed reference, no window affects another."""
    pilot = pd.concat([rows for stream in streams.values() for rows in stream[:size]])
    spec, found = sc.Spec.from_data(pilot, **options), {}
    for name, stream in streams.items():
        reference = {span(at): summed(rows, spec) for at, rows in enumerate(stream[:size])}
        numbers = [at for at, case in enumerate(cases) if case.stream == name]
        windows = {span(size + k): summed(cases[at].rows, spec) for k, at in enumerate(numbers)}
        with mock.patch("sketchcore.monitoring.runs.worst_first", wraps=worst_first) as ranked:
            sc.drift_over_time(windows, reference, level=LEVEL)
        found |= {at: call.args for at, call in zip(numbers, ranked.call_args_list, strict=True)}
    return [found[at] for at in range(len(cases))]


def rates(cases, failures, without=None):
    """Return, by fault, the share of windows with a right reason, and with one first."""
    found = {}
    for case, (failed, numbers) in zip(cases, failures, strict=True):
        reasons = worst_first([each for each in failed if each.reason.check != without], numbers)
        right = [case.fault == "untouched" or is_right(case, reason) for reason in reasons]
        found.setdefault(case.fault, []).append((any(right), any(right[:1])))
    return {fault: Rates(*np.mean(each, axis=0).tolist()) for fault, each in found.items()}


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


def is_right(case, reason):
    named = {reason.column, reason.other} if reason.check in PAIR_CHECKS else {reason.column}
    return reason.check in FAULTS[case.fault][0] and case.column in named


def peer_rates(cases, alerts):
    found = {}
    for case, names in zip(cases, alerts, strict=True):
        wanted = {case.column or "(rows)", *["(multivariate)"] * (case.fault == "shuffled")}
        names = names - {"(multivariate)"} if case.fault == "untouched" else names & wanted
        found.setdefault(case.fault, []).append(bool(names))
    return {fault: float(np.mean(each)) for fault, each in found.items()}


def faults(arguments):
    met, losses = [], {}
    for name in ("flights", "beijing_air"):
        streams, size = streams_of(arguments.folder, name)
        cases = cases_of(streams, size, arguments.runs, arguments.seed)
        failures = {
            "exact": failures_of(streams, size, cases, sketch, size=512),
            "released": failures_of(streams, size, cases, released),
            "no cross-tabs": failures_of(streams, size, cases, sketch, size=512, crosstabs=False),
        }
        exact, noisy, bare = (rates(cases, each) for each in failures.values())
        alerts = peer_alerts(streams, size, cases, arguments)
        peer = peer_rates(cases, alerts) if alerts else {}
        print_table(
            [name, "Caught", "First", "Released", "With no cross-tabs", "NannyML"],
            ([k, *exact[k], noisy[k].caught, bare[k].caught, peer.get(k, "-")] for k in exact),
        )
        for fault, (_, target) in FAULTS.items():
            if target:
                how = "first" if target == GROSS else "caught"
                met.append(verdict(f"{name}, {fault}, {how}", getattr(exact[fault], how), target))
            if target and peer:
                claim = f"{name}, {fault}, against NannyML"
                met.append(verdict(claim, exact[fault].caught, peer[fault]))
        false = exact["untouched"].caught
        if peer:
            met.append(verdict(f"{name}, untouched, alarms", false, high=peer["untouched"]))
        gross = np.mean([noisy[k].caught for k in FAULTS if FAULTS[k][1] == GROSS])
        met.append(verdict(f"{name}, released, gross faults caught", gross, 0.9))
        claim = f"{name}, released, untouched, alarms"
        met.append(verdict(claim, noisy["untouched"].caught, high=false))
        for setting, each in failures.items():
            for check, loss, fault in losses_of(cases, each):
                losses.setdefault(check, []).append((loss, f"{fault} ({name}, {setting})"))
    worst = ([check, *max(each)] for check, each in sorted(losses.items()))
    print_table(["Without this check", "Largest loss in caught or first", "Of"], worst)
    return met


def losses_of(cases, failures):
    """Yield each check that ever fails, with what each fault's rates would lose without it."""
    whole = rates(cases, failures)
    for check in {each.reason.check for failed, _ in failures for each in failed}:
        less = rates(cases, failures, check)
        for fault in FAULTS:
            yield check, float(np.subtract(whole[fault], less[fault]).max()), fault


def generated(rng, kind, count):
    """Yield the days of a stream with no fault: numbers, a category, a group and gaps."""
    wander = rng.normal(size=4)
    for day in range(count):
        memory = 0.8 if kind == "slowly wandering" else 0.0
        wander = memory * wander + np.sqrt(1 - memory**2) * rng.normal(size=4)
        shift = 0.15 * wander * (kind not in ("steady", "small", "released, steady"))
        rows = 60 if kind == "small" else 1000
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
    spec = sc.Spec.from_data(pilot, by="group", size=128)
    bare = sc.Spec.from_data(pilot, by="group", size=128, crosstabs=False)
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
        "released, steady",
        "released, wandering",
    ):
        flags = {title: [] for title in references}
        summed = released if kind.startswith("released") else sketch
        for _ in range(arguments.streams):
            windows = {
                span(at): summed(rows, bare if kind == "no cross-tabs" else spec)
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
    parser.add_argument("--opendp", action="store_true", help="Draw real noise, which is slow.")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", sc.SketchWarning)
    with nullcontext() if arguments.opendp else seeded_noise(arguments.seed):
        met = [each for name in arguments.parts or parts for each in parts[name](arguments)]
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
