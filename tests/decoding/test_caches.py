import numpy as np
import pandas as pd
import pytest

import sketchcore as sc
from sketchcore.decoding import CoresetFolder, keeping_coresets, points
from sketchcore.storage import Store
from sketchcore_service.cli import invoke

RNG = np.random.default_rng(0)
ROWS = pd.DataFrame({"x": RNG.normal(size=400), "kind": RNG.choice(["a", "b"], 400)})
SPEC = sc.Spec.from_data(ROWS, all_columns=True, size=32)


@pytest.fixture
def decodes(monkeypatch):
    """Note each run of the real decoder."""
    runs, decode = [], points._decode
    monkeypatch.setattr(points, "_decode", lambda *given: runs.append(1) or decode(*given))
    return runs


def test_a_kept_coreset_is_the_same_and_a_damaged_one_is_made_again(tmp_path, decodes):
    content = sc.sketch(ROWS, SPEC).to_bytes()

    def coreset(seed=0):
        with keeping_coresets(CoresetFolder(tmp_path / "kept", 1 << 24)):
            return sc.coreset(sc.Sketch.from_bytes(content), seed=seed)

    first, again = coreset(), coreset()
    assert len(decodes) == 1 and again.verdict == first.verdict
    assert again.to_pandas().equals(first.to_pandas())
    (path,) = (tmp_path / "kept").iterdir()
    stored = path.read_bytes()
    for damaged in (stored[:-9], stored[:999] + bytes([stored[999] ^ 1]) + stored[1000:]):
        path.write_bytes(damaged)
        assert coreset().to_pandas().equals(first.to_pandas()) and path.read_bytes() == stored
    assert not coreset(seed=1).to_pandas().equals(first.to_pandas())


def test_the_folder_is_bounded_and_private(tmp_path):
    files = CoresetFolder(tmp_path / "kept", 25)
    for name in "abc":
        files.put(name, name.encode() * 10)
    assert sum(path.stat().st_size for path in files.folder.iterdir()) == 20
    assert files.folder.stat().st_mode & 0o777 == 0o700
    kept = next(files.folder.iterdir()).stem
    assert files.get(kept)
    files.folder.chmod(0o777)
    files.put("d", b"d")
    assert files.get(kept) is None and not (files.folder / "d.coreset").exists()


@pytest.mark.parametrize(("megabytes", "runs"), [("50", 1), ("0", 2)])
def test_commands_share_coresets_unless_turned_off(tmp_path, monkeypatch, decodes, megabytes, runs):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SKETCHCORE_CACHE", "cache")
    monkeypatch.setenv("SKETCHCORE_CACHE_MB", megabytes)
    sc.sketch(ROWS, SPEC).save("a.sketch")
    assert [invoke(["coreset", "a.sketch", "-o", f"{name}.csv"]) for name in "ab"] == [0, 0]
    assert len(decodes) == runs and (tmp_path / "cache").exists() == (runs == 1)


def test_a_store_keeps_coresets_across_restarts_until_rows_are_retracted(tmp_path, decodes):
    def decode(collection):
        with keeping_coresets(collection.coresets()):
            return sc.coreset(collection.sketch())

    def kept():
        return list(tmp_path.glob("collections/*/coresets/*"))

    Store(tmp_path).create("rows", SPEC)
    collection = Store(tmp_path).collection("rows")
    for site, rows in (("north", ROWS[:200]), ("south", ROWS[200:])):
        collection.add(site, sc.sketch(rows, SPEC))
    first, again = (decode(Store(tmp_path).collection("rows")) for _ in range(2))
    assert len(decodes) == len(kept()) == 1 and again.to_pandas().equals(first.to_pandas())

    overtaken = collection.coresets()
    collection.retract("south")
    assert not kept()
    overtaken.put("late", b"a decode that began before the retraction")
    assert not kept()
    assert decode(collection).weights.sum() == pytest.approx(200) and len(kept()) == 1
