"""An operator's files and streams, and the advice that they get, against a plain set of rows."""

import itertools
import os
import re
import threading
import uuid
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

import numpy as np
import pyarrow as pa
import pytest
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
from sketchcore.storage import ConflictError, Policy, PolicyError, Store, ledger
from sketchcore.tables import open_table
from sketchcore_service.client.streams import Flush, Follower
from sketchcore_service.origins import sketch_table
from sketchcore_service.schemas import Splitting
from tests.storage.batches import spec

pytestmark = pytest.mark.filterwarnings("ignore::sketchcore.SketchWarning")

EXAMPLES = int(os.environ.get("SKETCHCORE_MACHINE_EXAMPLES", 20))
# Half a day from each of its boundaries, so that no period expires while a test runs.
NOW = datetime.now(UTC)
ZONE = f"Etc/GMT{NOW.hour - 12:+d}"
BY_DAY = Splitting(time_column="at", zone=ZONE)
VALUES = np.random.default_rng(0).normal(size=(10_000, 2))

names = st.sampled_from(["a.csv", "b.csv", "whole.csv", "named.csv"])
ages = st.integers(0, 4)
choices = st.integers(0, 1000)


def table_of(rows):
    """A row is its number, which picks its values, and its age in days."""
    x, y = VALUES[[number for number, _ in rows]].T
    return pa.table({"x": x, "y": y, "at": [NOW - timedelta(age) for _, age in rows]})


@dataclass
class File:
    is_split: bool
    id: str | None = None
    rows: list = field(default_factory=list)
    counted: set = field(default_factory=set)
    batch: str | None = None
    is_corrected: bool = False


class Operator(RuleBasedStateMachine):
    def __init__(self, location):
        super().__init__()
        self.location, self.name = location, uuid.uuid4().hex
        # Any retention makes the log be trimmed.
        Store(location).create(self.name, spec(), Policy(retention_days=10))
        self.restart()
        self.numbers, self.retention = itertools.count(), 10
        self.files = {
            "a.csv": File(is_split=True),
            "b.csv": File(is_split=True),
            "whole.csv": File(is_split=False),
            "named.csv": File(is_split=True, id="named"),
        }
        self.log, self.read, self.batches = [], 0, {}

    def fresh(self, age, count):
        return [(next(self.numbers), age) for _ in range(count)]

    def kept(self, rows):
        return {row for row in rows if row[1] <= self.retention}

    @initialize(age=ages)
    def begin(self, age):
        for name, file in self.files.items():
            file.rows = self.fresh(age, 12) + self.fresh(1, 3)
            self.push(name, replace=False)

    @rule(name=names, age=ages, count=st.integers(1, 15), replace=st.booleans())
    def grow(self, name, age, count, replace):
        self.files[name].rows += self.fresh(age, count)
        self.push(name, replace)

    @rule(name=names, choice=choices, age=st.none() | ages, replace=st.booleans())
    def correct(self, name, choice, age, replace):
        """Give one row other values and perhaps another day, or delete it."""
        file = self.files[name]
        at = choice % len(file.rows)
        file.rows[at : at + 1] = self.fresh(age or 0, age is not None or len(file.rows) == 1)
        file.is_corrected = True
        self.push(name, replace)

    @rule(name=names, choice=choices, age=ages, replace=st.booleans())
    def correct_a_time(self, name, choice, age, replace):
        file = self.files[name]
        at = choice % len(file.rows)
        file.rows[at], file.is_corrected = (file.rows[at][0], age), True
        self.push(name, replace)

    @rule(name=names, replace=st.booleans())
    def push(self, name, replace):
        file = self.files[name]
        expected = self.kept(file.rows) if file.is_split else set(file.rows)
        for _ in range(3):
            before = self.pool.summary().count
            try:
                receipt = self.send(name, file, replace)
                break
            except PolicyError:
                assert not expected
                return
            except ConflictError as refusal:
                if batch := re.search(r'retract "(.*?)"', str(refusal)):
                    self.pool.retract("a", batch[1])
                if refusal.advice[0].name == "replace":
                    replace = True
                else:
                    file.id = uuid.uuid4().hex
        else:
            pytest.fail("Following the advice did not get the file in.")
        note(f"{name}: {receipt}")
        assert receipt.new - receipt.removed == self.pool.summary().count - before
        for warning in receipt.warnings:
            copied = re.search(r'from "(.*?)".*corrected copy.*retract "(.*?)"', warning)
            if copied and copied[1] == name and file.is_corrected:
                self.pool.retract("a", copied[2])
            if lacking := re.search(r'replace again with "(.*?)" as its id', warning):
                file.id = lacking[1]
                receipt = self.send(name, file, replace=True)
        file.counted, file.batch, file.is_corrected = expected, receipt.batch, False

    def send(self, name, file, replace):
        options, known = BY_DAY if file.is_split else Splitting(), self.pool.sources("a", name)
        sums, origin = sketch_table(open_table(table_of(file.rows)), spec(), options, name, known)
        return self.pool.add("a", sums, id=file.id, replace=replace, origin=origin)

    @rule(name=names, choice=st.none() | choices)
    def retract(self, name, choice):
        """Take back one period of a file, or all of it."""
        file = self.files[name]
        if not (parts := [one for one in self.pool.contributions() if one.batch == file.batch]):
            return
        if choice is None or not file.is_split:
            self.pool.retract("a", file.batch)
            file.counted = set()
            return
        part = parts[choice % len(parts)]
        self.pool.retract("a", part.id)
        file.counted = {row for row in file.counted if row[1] != (NOW - part.start).days}

    @rule(age=ages, count=st.integers(0, 30), every=st.integers(5, 40), reach=st.none() | choices)
    def stream(self, age, count, every, reach):
        """Append to the log, and follow it from the top. It may be cut off anywhere."""
        self.log += self.fresh(age, count if self.log else 20)
        rows = self.log if reach is None else self.log[: 8 + reach % len(self.log)]

        def send(sums, id, origin):
            end = origin.advances[-1].marks[-1].rows
            self.batches[id], self.read = self.kept(self.log[self.read : end]), end
            return self.pool.add("a", sums, id=id, origin=origin)

        known, flush = (
            self.pool.sources("a", stream=True),
            Flush(flush_rows=every, flush_seconds=None),
        )
        follower = Follower(spec(), "a", "", known, BY_DAY, flush, threading.Event(), send, None)
        follower.read(open_table(table_of(rows[at : at + 9]) for at in range(0, len(rows), 9)), "")
        assert self.read >= len(rows)

    @precondition(lambda self: any(self.batches.values()))
    @rule(choice=choices)
    def retract_from_the_stream(self, choice):
        ids = [id for id, rows in self.batches.items() if rows]
        self.pool.retract("a", id := ids[choice % len(ids)])
        self.batches[id] = set()

    @rule(days=st.integers(1, 3))
    def expire(self, days):
        self.retention = min(self.retention, days)
        self.pool.set_policy(retention_days=self.retention)
        self.batches = {id: self.kept(rows) for id, rows in self.batches.items()}
        for file in self.files.values():
            file.counted = self.kept(file.counted) if file.is_split else file.counted

    @rule()
    def restart(self):
        self.pool = Store(self.location).collection(self.name)
        self.pool.compact()

    @invariant()
    def each_row_counts_once(self):
        sets = [*(file.counted for file in self.files.values()), *self.batches.values()]
        rows = sorted(set().union(*sets))
        assert self.pool.summary().count == len(rows)
        if rows:
            assert self.pool.sketch().close_to(sc.sketch(table_of(rows), spec()))


@pytest.mark.parametrize("backend", ["disk", "s3"])
def test_whatever_an_operator_does_each_row_counts_once(backend, request, tmp_path, monkeypatch):
    monkeypatch.setattr(ledger, "CHECKPOINT_EVERY", 2)
    location = request.getfixturevalue("s3_url") if backend == "s3" else str(tmp_path)
    quick = settings(
        max_examples=EXAMPLES if backend == "disk" else EXAMPLES // 5,
        stateful_step_count=25,
        deadline=None,
        derandomize=True,
        database=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(lambda: Operator(location), settings=quick)
    assert Store(location).verify() == []
