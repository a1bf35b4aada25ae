"""An operator's files, lake and stream, and the advice they get, against a plain set of rows."""

import itertools
import os
import random
import tempfile
import threading
import uuid
import warnings
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake
from hypothesis import HealthCheck, Phase, note, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

import sketchcore as sc
from sketchcore.storage import ConflictError, Policy, Store, ledger
from sketchcore.tables import open_table, table_parts
from sketchcore_service.counting import Destination, Flush, Follower, Listing, batches, push_table
from sketchcore_service.schemas import Splitting
from tests.storage.batches import spec

EXAMPLES = int(os.environ.get("SKETCHCORE_MACHINE_EXAMPLES", 10))
# Half a day from each of its boundaries, so that no period expires while a test runs.
NOW = datetime.now(UTC)
ZONE = f"Etc/GMT{NOW.hour - 12:+d}"
VALUES = np.random.default_rng(0).normal(size=(10_000, 2))

ages = st.integers(0, 2)
choices = st.integers(0, 1000)


def table_of(rows):
    """A row is its number, which picks its values, and its age in days."""
    x, y = VALUES[[number for number, _ in rows]].T
    at = [NOW - timedelta(age) for _, age in rows]
    return pa.table({"x": x, "y": y, "at": at, "number": [number for number, _ in rows]})


class Operator(RuleBasedStateMachine):
    """`rows` is what each table holds now, and `counted` what it held when it was last pushed."""

    def __init__(self, location, monkeypatch):
        super().__init__()
        self.location, self.name, self.monkeypatch = location, uuid.uuid4().hex, monkeypatch
        # Any retention makes the log be trimmed.
        Store(location).create(self.name, spec(), Policy(retention_days=10))
        self.restart()
        self.scratch = tempfile.TemporaryDirectory()
        self.folder, self.lake = (Path(self.scratch.name, name).resolve() for name in ("f", "lake"))
        self.folder.mkdir()
        self.numbers = itertools.count()
        self.paths, self.rows, self.counted = {}, {"lake": [], "log": []}, {}
        self.read = 0

    def teardown(self):
        self.scratch.cleanup()

    def fresh(self, age, count):
        return [(next(self.numbers), age) for _ in range(count)]

    def pick(self, choice):
        return list(self.paths)[choice % len(self.paths)]

    def save(self, file, rows):
        self.rows[file] = rows
        pq.write_table(table_of(rows), self.paths[file])

    @initialize(by_time=st.booleans(), shared=st.booleans())
    def begin(self, by_time, shared):
        self.times = {"time_column": "at", "zone": ZONE} if by_time else {}
        self.monkeypatch.setattr(batches, "_SPARE_SUMS", 0 if shared else 256)
        for age in range(3):
            self.create(age)
        self.push_the_folder(replace=False)

    @rule(age=ages)
    def create(self, age):
        file = next(self.numbers)
        self.paths[file] = self.folder / f"{file}.parquet"
        self.save(file, self.fresh(age, 30) + self.fresh(0, 20))

    @rule(
        choice=choices,
        changes=st.lists(
            st.sampled_from(["grow", "edit", "redate", "reorder", "rename"]), max_size=2
        ),
        age=ages,
        alone=st.booleans(),
    )
    def change_and_push(self, choice, changes, age, alone):
        file = self.pick(choice)
        for change in changes:
            rows, at = list(self.rows[file]), choice % len(self.rows[file])
            if change == "grow":
                rows += self.fresh(age, 1 + choice % 9)
            elif change == "edit":
                rows[at : at + 1] = self.fresh(age, choice % 2)
            elif change == "redate":
                rows[at] = rows[at][0], age
            elif change == "reorder":
                random.Random(choice).shuffle(rows)
            else:
                new = self.folder / f"{next(self.numbers)}.parquet"
                self.paths[file] = self.paths[file].rename(new)
            self.save(file, rows)
        if alone:
            self.push_a_file(file)
        else:
            self.push_the_folder(replace=False)

    @precondition(lambda self: len(self.paths) > 1)
    @rule(choice=choices)
    def delete(self, choice):
        self.paths.pop(self.pick(choice)).unlink()

    def send(self, path, id=None, **intent):
        before = self.pool.summary().count
        listing = Listing.of_files(table_parts(path), id, None)
        receipt = push_table(self.target, listing, Splitting(**self.times, **intent))
        note(f"{path}: {receipt}")
        assert receipt.new - receipt.removed == self.pool.summary().count - before
        return receipt

    def advice(self, path, **options):
        """Push, and return None, or else the options that the refusal advises."""
        try:
            self.send(path, **options)
        except ConflictError as refusal:
            note(str(refusal))
            advised = {option.name: option.value for option in refusal.advice}
            assert advised["replace"]
            return {"whole": "Push all of" in str(refusal), "id": advised.get("id")}
        return None

    def push_a_file(self, file):
        if advice := self.advice(self.paths[file]):
            advice = self.advice(self.paths[file], replace=True, id=advice["id"])
        if advice:
            assert advice["whole"]
            self.push_the_folder(replace=True)
        self.counted[file] = self.rows[file]

    @rule(replace=st.booleans())
    def push_the_folder(self, replace):
        if replace or self.advice(self.folder):
            self.send(self.folder, replace=True)
            self.counted = {key: rows for key, rows in self.counted.items() if isinstance(key, str)}
        self.counted |= {file: self.rows[file] for file in self.paths}

    @rule(choice=choices)
    def retract(self, choice):
        """Take back a file by the name that it counts under, or else its folder."""
        file, sources = self.pick(choice), self.pool.book("a").sources
        if file not in self.counted or str(self.paths[file]) not in sources:
            return
        try:
            self.pool.retract("a", self.paths[file].name)
            del self.counted[file]
        except ConflictError as refusal:
            assert refusal.advice == [sc.Option("replace", True)]
            self.pool.retract("a", str(self.folder))
            self.counted = {key: rows for key, rows in self.counted.items() if isinstance(key, str)}

    @rule(change=st.sampled_from(["append", "append", "delete", "compact", "retract"]), age=ages)
    def change_the_lake(self, change, age):
        rows = self.rows["lake"]
        if change == "append" or not rows:
            write_deltalake(self.lake, table_of(new := self.fresh(age, 15)), mode="append")
            self.rows["lake"] = rows + new
        elif change == "delete":
            DeltaTable(self.lake).delete(f"number = {rows[0][0]}")
            self.rows["lake"] = rows[1:]
        elif change == "compact":
            DeltaTable(self.lake).optimize.compact()
        else:
            self.pool.retract("a", str(self.lake))
            self.counted["lake"] = []
            return
        if self.advice(self.lake):
            assert self.counted["lake"] == []
            self.send(self.lake, replace=True)
        self.counted["lake"] = self.rows["lake"]

    @rule(age=ages, count=st.integers(0, 30), every=st.integers(9, 40), reach=st.none() | choices)
    def stream(self, age, count, every, reach):
        """Append to the log, and follow it from the top. It may be cut off anywhere."""
        log = self.rows["log"] = self.rows["log"] + self.fresh(age, count if self.read else 20)
        rows = log if reach is None else log[: 1 + reach % len(log)]

        def note_batch(receipt):
            end = int(receipt.batch.rpartition("-")[2])
            self.counted[receipt.batch], self.read = log[self.read : end], end

        flush, options = Flush(flush_rows=every, flush_seconds=None), Splitting(**self.times)
        stop = threading.Event()
        follower = Follower(self.target, "log", options, flush, stop, note_batch, adopts=False)
        with warnings.catch_warnings(record=True, action="always") as caught:
            follower.read(open_table(table_of(rows[at : at + 9]) for at in range(0, len(rows), 9)))
        assert self.read >= len(rows)
        assert len(caught) == (self.read > len(rows))

    @precondition(lambda self: self.read)
    @rule(choice=choices)
    def retract_from_the_stream(self, choice):
        ids = [key for key in self.counted if str(key).startswith("log-")]
        self.pool.retract("a", id := ids[choice % len(ids)])
        self.counted[id] = []

    @rule()
    def restart(self):
        self.pool = Store(self.location).collection(self.name)
        self.pool.compact()
        self.target = Destination(
            spec(), partial(self.pool.book, "a"), partial(self.pool.commit, "a")
        )

    @invariant()
    def each_row_counts_once(self):
        rows = sorted(row for rows in self.counted.values() for row in rows)
        assert self.pool.summary().count == len(rows)
        if rows:
            assert self.pool.sketch().close_to(sc.sketch(table_of(rows), spec()))
        if rows and self.times:
            days = np.bincount([age for _, age in rows], minlength=3).tolist()
            listed = self.pool.contributions()
            assert days == [
                sum(c.count for c in listed if (NOW - c.start).days == n) for n in range(3)
            ]


@pytest.mark.parametrize("backend", ["disk", "s3"])
def test_whatever_an_operator_does_each_row_counts_once(backend, request, tmp_path, monkeypatch):
    monkeypatch.setattr(ledger, "CHECKPOINT_EVERY", 2)
    location = request.getfixturevalue("s3_url") if backend == "s3" else str(tmp_path)
    quick = settings(
        max_examples=EXAMPLES if backend == "disk" else EXAMPLES // 4,
        stateful_step_count=25,
        deadline=None,
        derandomize=True,
        database=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(lambda: Operator(location, monkeypatch), settings=quick)
    assert Store(location).verify() == []
