import hashlib
import zipfile
from contextlib import nullcontext
from dataclasses import replace
from io import BytesIO

import numpy as np
import pytest
import zarr

import sketchcore as sc
from sketchcore.sketching.file import without_spec
from sketchcore.sketching.zipped_zarr import write_group
from tests.samples import messy


@pytest.fixture(
    scope="module", params=[{"crosstabs": False}, {"categories": ["size"], "target": "price"}]
)
def sketch(request):
    spec = sc.Spec.from_data(messy(), by="site", size=128, local_moments=[1, 1], **request.param)
    return sc.sketch(messy(), spec)


def assert_read_back(loaded, sketch):
    assert (loaded.groups, loaded.skipped) == (sketch.groups, sketch.skipped)
    for label, ours in sketch.parts.items():
        theirs = loaded.parts[label]
        for name in ("extent", "local", "crosstabs", "target_sums", "gap_squares"):
            np.testing.assert_array_equal(getattr(theirs, name), getattr(ours, name))
        np.testing.assert_equal(*(each.profile and vars(each.profile) for each in (ours, theirs)))
        for a, b in zip(
            [ours, *ours.shells.values()], [theirs, *theirs.shells.values()], strict=True
        ):
            np.testing.assert_array_equal(a.moments.mean, b.moments.mean)
            np.testing.assert_allclose(a.moments.scatter, b.moments.scatter, rtol=0, atol=1e-9)
            assert np.abs((a.mean_features - b.mean_features).view(float)).max() <= 2**-23
    assert loaded.to_bytes() == sketch.to_bytes()


def test_a_file_reads_back_as_it_was_written(sketch, tmp_path):
    sketch.save(tmp_path / "a.sketch")
    assert_read_back(sc.load(tmp_path / "a.sketch"), sketch)
    assert [path.name for path in tmp_path.iterdir()] == ["a.sketch"]
    assert sc.Sketch.from_bytes(sc.Sketch.empty(sketch.spec).to_bytes()).count == 0


def test_a_file_of_many_groups_reads_back_too():
    frame = messy(2000).assign(site=np.arange(2000) % 17)
    spec = sc.Spec.from_data(frame, by="site", all_columns=True, target="size", size=8)
    sketch = sc.sketch(frame, spec)
    assert_read_back(sc.Sketch.from_bytes(sketch.to_bytes()), sketch)


def test_stock_zarr_reads_the_file(sketch, tmp_path):
    sketch.save(tmp_path / "a.sketch")
    group = zarr.open_group(zarr.storage.ZipStore(tmp_path / "a.sketch"), mode="r")
    arrays = {name: array[...] for name, array in group.arrays()}
    assert group.attrs["version"] == 3
    assert set(arrays) >= {"mean", "scatter", "features", "range", "shell_features", "local"}
    features = arrays["features"]
    # As docs/file-format.md says.
    folded = (features * 256 ** np.arange(features.shape[1])[:, None]).sum(axis=1)
    steps = [[2.0 ** (each["count"].bit_length() - 23)] for each in group.attrs["groups"]]
    features = (np.where(folded % 2, -(folded + 1) / 2, folded / 2) * steps).view(complex)
    assert sc.Spec.from_json(arrays["spec"].tobytes()) == sketch.spec
    np.testing.assert_allclose(features.sum(axis=0) / sketch.count, sketch.features, atol=2e-7)


@pytest.mark.parametrize(("crosstabs", "most"), [(False, 96_000), (True, 160_000)])
def test_sixteen_columns_fit_with_every_shell_in_use(crosstabs, most):
    data = np.random.default_rng(0).normal(size=(200_000, 16))
    spec = sc.Spec.from_data(data[:5000], crosstabs=crosstabs)
    data[:10, 0] = 20 * 4.0 ** np.arange(10)
    result = sc.sketch(data, spec)
    assert len(result.pooled.shells) == 10
    assert len(result.to_bytes()) <= most


def test_a_file_without_its_spec_is_read_only_with_that_spec(sketch):
    bare = without_spec(content := sketch.to_bytes())
    assert sc.Sketch.from_bytes(bare, sketch.spec).to_bytes() == content
    for spec in (None, sketch.spec.copy_with(origin="public")):
        with pytest.raises(sc.SketchFileError, match="need their collection's spec"):
            sc.Sketch.from_bytes(bare, spec)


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
        (lambda sums: replace(sums, local=sums.local * np.nan), "not finite"),
        (lambda sums: replace(sums, features=sums.features[:5]), "form"),
        (lambda sums: replace(sums, extent=sums.extent + 1e6), "outside its range"),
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
        sc.Sketch.from_bytes(write_group({"version": 4}, {}))


def test_missing_files_and_folders_are_named(sketch, tmp_path):
    with pytest.raises(sc.SketchFileError, match="absent"):
        sc.load(tmp_path / "absent")
    with pytest.raises(sc.SketchError, match="Cannot write"):
        sketch.save(tmp_path / "no" / "folder")


@pytest.mark.parametrize(
    ("change", "is_read"),
    [({}, True), ({"create_system": 0}, True), ({"compress_type": zipfile.ZIP_DEFLATED}, False)],
)
def test_the_zip_is_the_one_that_the_standard_library_writes(sketch, change, is_read):
    content, written = sketch.to_bytes(), BytesIO()
    with zipfile.ZipFile(BytesIO(content)) as ours, zipfile.ZipFile(written, "w") as theirs:
        theirs.comment = ours.comment
        for name in ours.namelist():
            entry = zipfile.ZipInfo(name)
            for field, value in ({"create_system": 3} | change).items():
                setattr(entry, field, value)
            theirs.writestr(entry, ours.read(name))
    body = written.getvalue()[:-64]
    sealed = body + hashlib.sha256(body).hexdigest().encode()
    assert (sealed == content) == (not change)
    with nullcontext() if is_read else pytest.raises(sc.SketchFileError, match="compressed"):
        assert sc.Sketch.from_bytes(sealed).to_bytes() == content
