"""A store written by format version 1, which every later release must read.

`python -m tests.storage.test_golden FILE.zip` writes one. Add a file for a new format, and never
replace an old one.
"""

import shutil
import sys
import tempfile
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest

import sketchcore as sc
from sketchcore.storage import ConflictError, Policy, Selection, Store, Terms, ledger
from tests.storage.batches import day, files

SECRET = "skc_00000000_golden"


def table(number):
    """Return rows that depend on no random stream."""
    steps = np.arange(20.0) + 20 * number
    return pd.DataFrame({"x": np.sin(steps), "y": steps % 7, "kind": ["p", "q"] * 10})


def write(folder):
    spec = sc.Spec.from_ranges({"x": (-1, 1), "y": (0, 7)}, by="kind", size=16)
    store = Store(folder)
    store.create("gone", spec)
    store.delete("gone")
    store.create("pool", spec, Policy(min_rows=5))
    with (
        patch("secrets.token_urlsafe", lambda _: "golden"),
        patch("secrets.token_hex", lambda size: "00" * size),
    ):
        store.tokens.create("site", collection="pool", site="a")
    store.tokens.revoke(store.tokens.create("reader")[1].id)
    pool = store.collection("pool")
    pool.add("a", {(day(n), day(n + 1)): sc.sketch(table(n), spec) for n in range(8)}, id="week")
    pool.add("b", sc.sketch(table(8), spec), start=day(8))
    pool.add("b", sc.sketch(table(20), spec), id="mistake", start=day(9))
    pool.retract("b", "mistake")
    with patch.object(ledger, "CHECKPOINT_EVERY", 2):
        pool.compact(thorough=True)
    terms = Terms(job=pool.jobs.start("b", "9.csv").id)
    pool.add("b", sc.sketch(table(9), spec), start=day(9), terms=terms)


@pytest.fixture
def unpacked(tmp_path):
    shutil.unpack_archive(Path(__file__).with_name("store-v1.zip"), tmp_path)
    return tmp_path


@pytest.mark.parametrize("shortcuts", ["kept", "deleted"])
def test_an_old_store_gives_its_sums_tokens_and_jobs(unpacked, tmp_path, shortcuts):
    derived = [*files(tmp_path, "rollups"), *files(tmp_path, "checkpoints")]
    assert len(derived) >= 2
    for path in derived if shortcuts == "deleted" else ():
        path.unlink()
    golden = Store(unpacked, create=False)
    assert (golden.verify(), golden.names()) == ([], ["pool"])
    pool = golden.collection("pool")
    for select, numbers in ((Selection(), range(10)), (Selection(start=day(7)), range(7, 10))):
        rows = pd.concat(map(table, numbers))
        assert pool.sketch(select).mean == pytest.approx(rows[["x", "y"]].mean().to_numpy())
        assert pool.sketch(select).close_to(sc.sketch(rows, pool.spec))
    assert (pool.policy.min_rows, pool.policy.allow_exact) == (5, True)
    assert [(job.state, job.count) for job in pool.jobs.all()] == [("done", 20)]
    assert golden.tokens.check(SECRET)[0].site == "a"
    assert [token.revoked is None for token in golden.tokens.all()] == [True, False]


def test_an_old_store_still_knows_a_replay_and_a_retraction(unpacked):
    pool = Store(unpacked).collection("pool")
    assert pool.add("b", sc.sketch(table(8), pool.spec), start=day(8)).outcome == "replayed"
    with pytest.raises(ConflictError, match="retracted"):
        pool.add("b", sc.sketch(table(20), pool.spec), id="mistake", start=day(9), replace=True)
    assert pool.add("c", sc.sketch(table(10), pool.spec)).outcome == "added"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        write(scratch)
        shutil.make_archive(sys.argv[1].removesuffix(".zip"), "zip", scratch)
