"""A query may borrow the coreset of rows like its own, and of no others."""

import numpy as np
import pandas as pd
import pytest

import sketchcore as sc
from sketchcore.decoding import borrowing
from sketchcore.storage import Policy, Selection, Store
from sketchcore_service import Client
from tests.service.servers import served


def rows(count, seed, flipped=False, kinds="pq"):
    """c is a XOR b, or its opposite. No pair of the three shows which."""
    rng = np.random.default_rng(seed)
    a, b = rng.integers(2, size=(2, count))
    flags = {"a": a, "b": b, "c": a ^ b ^ flipped ^ (rng.random(count) < 0.1)}
    table = pd.DataFrame({name: np.take(["no", "yes"], each) for name, each in flags.items()})
    return table.assign(x=(a + rng.normal(size=count)).round(1), kind=rng.choice([*kinds], count))


SPEC = sc.Spec.from_data(rows(4000, 9, kinds="pqr"), all_columns=True, size=512)
WHERE = "a == 'yes' and b == 'yes' and c == 'no' and x > 0.5"


class Sites:
    def __init__(self, running, folder, decodes):
        self.store, self.url, self.decodes, self.tables = Store(folder), running.url, decodes, {}
        self.store.create("t", SPEC, Policy(allow_exact=True))
        self.collection = self.store.collection("t")
        self.reader = self.store.tokens.create("reader")[0]

    def add(self, site, table):
        self.tables[site] = table
        self.collection.add(site, sc.sketch(table, SPEC))

    def borrows(self, *sites, where=WHERE, token=None):
        """Check a count against the rows, and say whether it took no decode."""
        before, select = len(self.decodes), Selection(sites=list(sites) or None)
        with Client(self.url, token=token or self.reader) as client:
            answer = client.collection("t").query(f"SELECT count(*) FROM t WHERE {where}", select)
        truth = sum(len(self.tables[site].query(where)) for site in sites or self.tables)
        value, low, high = answer.rows[0]
        # Twice a 90% interval, so that one draw cannot fail by chance.
        assert low < high and 2 * low - value <= truth <= 2 * high - value
        return len(self.decodes) == before


@pytest.fixture
def sites(tmp_path, monkeypatch):
    decodes, decode = [], borrowing.decode_both
    monkeypatch.setattr(
        borrowing, "decode_both", lambda *a, **k: decodes.append(1) or decode(*a, **k)
    )
    Store(tmp_path).tokens.create("admin")
    with served(tmp_path, no_auth=False) as running:
        made = Sites(running, tmp_path, decodes)
        made.add("north", rows(6000, 1))
        made.add("south", rows(6000, 2))
        assert not made.borrows()
        yield made


def test_like_rows_borrow_until_a_retraction(sites, tmp_path):
    assert sites.borrows("north")
    sites.add("east", rows(500, 3))
    assert sites.borrows()
    sites.collection.retract("south")
    del sites.tables["south"]
    assert not list(tmp_path.glob("collections/*/coresets/*"))
    assert not sites.borrows("north")


def test_rows_with_the_same_pairs_or_a_new_level_are_decoded_afresh(sites):
    sites.add("east", rows(100, 3, kinds="r"))
    assert sites.borrows()
    assert not sites.borrows(where="kind == 'r' and a == 'yes' and x > 0.5")
    sites.add("west", rows(6000, 4, flipped=True))
    assert not sites.borrows("west")


def test_a_triple_that_another_column_decides_is_decoded_afresh(sites):
    sites.add("p", rows(9000, 3, kinds="p"))
    sites.add("q", rows(9000, 4, flipped=True, kinds="q"))
    assert not sites.borrows("p", "q")
    assert not sites.borrows("q")


def test_a_site_borrows_only_what_its_own_sums_gave(sites):
    token = sites.store.tokens.create("site", collection="t", site="north")[0]
    assert sites.borrows("north")
    assert not sites.borrows("north", token=token)
    sites.collection.add("north", sc.sketch(more := rows(300, 3), SPEC), id="more")
    sites.tables["north"] = pd.concat([sites.tables["north"], more])
    assert sites.borrows("north", token=token)
    other = sites.store.tokens.create("site", collection="t", site="south")[0]
    assert not sites.borrows("south", token=other)
