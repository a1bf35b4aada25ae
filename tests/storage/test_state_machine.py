"""Two processes' views of one store, against a plain list."""

import tempfile

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

import sketchcore as sc
from sketchcore.storage import ConflictError, NotFoundError, Policy, Selection, Store, ledger
from tests.storage.batches import batch, day, files, spec

pytestmark = pytest.mark.usefixtures("narrow_trees")

views = st.integers(0, 1)
sites = st.sampled_from("ab")
ids = st.sampled_from("pqr")
days = st.integers(0, 12)


class Machine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder = tempfile.TemporaryDirectory()
        # Any retention makes the log be trimmed.
        Store(self.folder.name).create("pool", spec(), Policy(retention_days=100_000))
        self.views = [self.open(), self.open()]
        self.live, self.gone, self.fresh = [], [], 0

    def open(self):
        return Store(self.folder.name).collection("pool")

    def take(self, chosen):
        self.gone += chosen
        self.live = [entry for entry in self.live if entry not in chosen]

    @rule(view=views, site=sites, id=ids, seed=st.integers(0, 2), replace=st.booleans())
    def send(self, view, site, id, seed, replace):
        entry = (site, id, 20 + 3 * seed + "pqr".index(id), 0)
        current = [live for live in self.live if live[:2] == (site, id)]
        used = current or any(old[:2] == (site, id) for old in self.gone)

        def add():
            return self.views[view].add(site, batch(entry[2]), id=id, start=day(0), replace=replace)

        if entry in self.live:
            assert add().outcome == "replayed"
        elif entry in self.gone or (used and not replace):
            with pytest.raises(ConflictError):
                add()
        else:
            assert add().outcome == ("replaced" if current else "added")
            self.take(current)
            self.live.append(entry)

    @rule(view=views, site=sites, starts=st.sets(days, min_size=4))
    def send_a_split_table(self, view, site, starts):
        self.fresh += 1
        parts = {(day(n), day(n + 1)): batch(n) for n in starts}
        receipt = self.views[view].add(site, parts, id=f"table{self.fresh}", append=True)
        self.live += [(site, id, n, n) for id, n in zip(receipt.ids, sorted(starts), strict=True)]

    @rule(view=views, site=sites, id=st.none() | ids)
    def retract(self, view, site, id):
        known = [e for e in self.live + self.gone if e[0] == site and id in (None, e[1])]
        if not known:
            with pytest.raises(NotFoundError):
                self.views[view].retract(site, id)
            return
        chosen = [entry for entry in known if entry in self.live]
        assert len(self.views[view].retract(site, id)) == len(chosen)
        self.take(chosen)

    @rule(view=views, site=st.none() | sites, start=days, length=st.integers(1, 13))
    def select(self, view, site, start, length):
        selection = Selection(sites=site and [site], start=day(start), end=day(start + length))
        chosen = [e for e in self.live if site in (None, e[0]) and start <= e[3] < start + length]
        if chosen:
            assert self.views[view].sketch(selection).close_to(sum(batch(e[2]) for e in chosen))
        else:
            with pytest.raises(sc.SketchError):
                self.views[view].sketch(selection)

    @rule(view=views)
    def compact(self, view):
        self.views[view].compact(thorough=True)

    @rule(view=views)
    def restart(self, view):
        self.views[view] = self.open()

    @invariant()
    def only_live_sums_are_stored(self):
        assert len(files(self.folder.name, "blobs")) == len(self.live)

    def teardown(self):
        for view in self.views:
            listed = [(one.site, one.id) for one in view.contributions()]
            assert sorted(listed) == sorted(entry[:2] for entry in self.live)
        assert Store(self.folder.name).verify() == []
        self.folder.cleanup()


def test_a_store_agrees_with_a_plain_list(monkeypatch):
    monkeypatch.setattr(ledger, "CHECKPOINT_EVERY", 2)
    quick = settings(
        max_examples=15, stateful_step_count=30, deadline=None, derandomize=True, database=None
    )
    run_state_machine_as_test(Machine, settings=quick)
