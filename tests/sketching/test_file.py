from dataclasses import replace

import numpy as np
import pytest
import zarr

import sketchcore as sc
from sketchcore.sketching.zipped_zarr import write_group
from tests.samples import messy

pytestmark = pytest.mark.filterwarnings("ignore::sketchcore.SketchWarning")


@pytest.fixture(scope="module")
def sketch():
    frame = messy()
    return sc.sketch(frame, sc.Spec.from_data(frame, by="site", size=128, local_moments=[1, 1]))


def test_a_file_reads_back_as_it_was_written(sketch, tmp_path):
    sketch.save(tmp_path / "a.sketch")
    loaded = sc.load(tmp_path / "a.sketch")
    assert loaded.summary() == sketch.summary()
    assert loaded.to_bytes() == sketch.to_bytes()
    assert [path.name for path in tmp_path.iterdir()] == ["a.sketch"]
    assert sc.Sketch.from_bytes(sc.Sketch.empty(sketch.spec).to_bytes()).count == 0


def test_stock_zarr_reads_the_file(sketch, tmp_path):
    sketch.save(tmp_path / "a.sketch")
    group = zarr.open_group(zarr.storage.ZipStore(tmp_path / "a.sketch"), mode="r")
    arrays = {name: array[...] for name, array in group.arrays()}
    assert set(arrays) == {"mean", "scatter", "features", "range", "shell_features", "local"}
    assert group.attrs["version"] == 1
    np.testing.assert_allclose(arrays["features"].sum(axis=0) / sketch.count, sketch.features)


def test_sixteen_columns_fit_in_96_kb_with_every_shell_in_use():
    data = np.random.default_rng(0).normal(size=(5000, 16))
    spec = sc.Spec.from_data(data)
    data[:10, 0] = 20 * 4.0 ** np.arange(10)
    result = sc.sketch(data, spec)
    assert len(result.pooled.shells) == 10
    assert len(result.to_bytes()) <= 96_000


def test_any_flipped_bit_or_cut_is_noticed(sketch):
    content = sketch.to_bytes()
    for at in [*range(0, len(content), 997), len(content) - 1]:
        flipped = bytearray(content)
        flipped[at] ^= 4
        for damaged in (bytes(flipped), content[:at]):
            with pytest.raises(sc.SketchFileError):
                sc.Sketch.from_bytes(damaged)


@pytest.mark.parametrize(
    ("forge", "cause"),
    [
        (lambda sums: replace(sums, features=sums.features * 3), "above 1"),
        (lambda sums: replace(sums, features=sums.features * np.nan), "not finite"),
        (lambda sums: replace(sums, features=sums.features[:5]), "form"),
        (lambda sums: replace(sums, moments=sums.moments.rescaled(1.0, 1e6)), "outside its range"),
        (
            lambda sums: replace(
                sums, moments=replace(sums.moments, scatter=-sums.moments.scatter)
            ),
            "covariance",
        ),
    ],
)
def test_impossible_sums_are_refused_despite_good_checksums(sketch, forge, cause):
    forged = replace(sketch, parts={"east": forge(sketch.parts["east"])})
    with pytest.raises(sc.SketchFileError, match=cause):
        sc.Sketch.from_bytes(forged.to_bytes())


def test_a_later_format_asks_for_an_upgrade():
    with pytest.raises(sc.SketchFileError, match="upgrade sketchcore"):
        sc.Sketch.from_bytes(write_group({"version": 2}, {}))


def test_missing_files_and_folders_are_named(sketch, tmp_path):
    with pytest.raises(sc.SketchFileError, match="absent"):
        sc.load(tmp_path / "absent")
    with pytest.raises(sc.SketchError, match="Cannot write"):
        sketch.save(tmp_path / "no" / "folder")
