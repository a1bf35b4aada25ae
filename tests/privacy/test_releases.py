import json
import math
import warnings
import zipfile
from collections import Counter
from dataclasses import replace
from io import BytesIO

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import sketchcore as sc
from sketchcore.privacy.accounting import epsilon_of, rho_of
from sketchcore.sketching.moments import Moments
from sketchcore.sketching.noise import Noise
from sketchcore.sketching.statistics.sums import Sums
from tests.samples import messy

RANGES = {"weight": (0, 25), "price": (0.5, 300)}
RELEASED = ("mean", "scatter", "noisy_features", "crosstabs")
GROUPED = {"by": "site", "groups": ["north", "south", "west"]}


def declared(size=32, **options):
    return sc.Spec.from_ranges(RANGES, size=size, **options)


def release(frame, spec, **options):
    """Release rows that the declared ranges are known to clip, which the site is told of."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*keep them at this site", sc.SketchWarning)
        return sc.release(frame, spec, **options)


def within_ranges(frame):
    return frame.assign(**{name: frame[name].clip(*ends) for name, ends in RANGES.items()})


def raw_sums(sums):
    count, mean = sums.count, sums.moments.mean
    second = sums.moments.scatter + count * np.outer(mean, mean)
    return count - sums.noise.padding, count * mean, second, sums.features.view(float)


@pytest.mark.parametrize(
    "options",
    [{}, {"missing": "fill", "log": ["price"]}, {"kernel": "gaussian"}, GROUPED],
    ids=str,
)
def test_with_next_to_no_noise_a_release_is_the_sketch_of_the_clipped_rows(options):
    spec, frame = declared(levels={"size": ["small", "large"]}, **options), messy()
    private = release(frame, spec, epsilon=1e6)
    with pytest.warns(sc.SketchWarning, match="not levels in the spec"):
        plain = sc.sketch(within_ranges(frame).replace({"site": {"east": "(other)"}}), spec)
    assert private.groups == plain.groups | ({"west": 1} if spec.by else {})
    assert (private.skipped, private.missing.keys()) == (plain.skipped, plain.missing.keys())
    assert private.missing == pytest.approx(plain.missing, abs=1)
    for label, part in plain.parts.items():
        for ours, theirs in zip(raw_sums(private.parts[label]), raw_sums(part), strict=True):
            assert np.abs(ours - theirs).max() < 5e-4 * part.count


def test_the_noise_has_the_declared_scale_in_every_block():
    """The noise cannot be seeded. The limits are six standard errors out."""
    pilot = messy(2000).dropna()
    labels = [str(label) for label in range(200)]
    options = {"size": 8, "public": True, "groups": labels, "crosstabs": False, "missing": "skip"}
    spec = sc.Spec.from_data(pilot.assign(g="0"), ["weight", "price", "items"], "g", **options)
    table = pilot[:0].assign(g="0")
    found = [release(table, spec, epsilon=1) for _ in range(10)]
    parts = [one.parts[label] for one in found for label in labels]
    noise = parts[0].noise
    variances = noise.count, noise.on_first(3), noise.on_second(3), noise.features
    assert np.ptp(noise.on_first(3)) > 0.5 * noise.first
    for draws, variance in zip(zip(*map(raw_sums, parts), strict=True), variances, strict=True):
        scores = np.array(draws) / np.sqrt(variance)
        assert np.abs(scores.std(axis=0) - 1).max() < 6 / math.sqrt(2 * len(parts))
        assert np.abs(scores.mean(axis=0)).max() < 6 / math.sqrt(len(parts))
    assert np.std([part.noise.clipping.beyond for part in parts]) ** 2 == pytest.approx(
        noise.tails, rel=0.12
    )
    assert stats.kstest(scores.ravel(), "norm").pvalue > 1e-8
    assert np.abs(np.corrcoef(scores.T) - np.eye(16)).max() < 6 / math.sqrt(len(parts))


def test_the_noise_on_the_cells_has_the_declared_scale():
    spec = declared(levels={"size": ["small", "medium", "large"]})
    frame = within_ranges(messy())
    private = [release(frame, spec, epsilon=1).pooled for _ in range(3)]
    errors = np.array([one.crosstabs for one in private]) - sc.sketch(frame, spec).pooled.crosstabs
    noise, blocks = private[0].noise, np.split(errors, [spec.binning.starts[-1]], axis=1)
    for draws, variance in zip(blocks, (noise.histograms, noise.pairs), strict=True):
        scores = draws / math.sqrt(variance)
        assert abs(scores.std() - 1) < 6 / math.sqrt(2 * scores.size)
        assert abs(scores.mean()) < 6 / math.sqrt(scores.size)


def test_the_declared_noise_spends_the_declared_rho_on_the_worst_row():
    """A Gaussian mechanism's ρ is half the squared distance, in deviations, that a row moves."""
    spec = declared(levels={"size": ["small", "large"]})
    row = pd.DataFrame([{"weight": 25, "price": 300, "size": "small"}])
    private, moves = release(row, spec, epsilon=1), raw_sums(sc.sketch(row, spec).pooled)
    noise, width = private.pooled.noise, len(spec.encoding.names)
    variances = noise.count, noise.on_first(width), noise.on_second(width), noise.features
    costs = [move**2 / (2 * variance) for move, variance in zip(moves, variances, strict=True)]
    costs[2] = np.triu(costs[2])
    bins, cells = np.split(sc.sketch(row, spec).pooled.crosstabs, [spec.binning.starts[-1]])
    costs += [bins**2 / (2 * noise.histograms), cells**2 / (2 * noise.pairs)]
    costs.append(1 / (2 * noise.tails))  # Had it been clipped to these values.
    assert 0.999 < sum(np.sum(cost) for cost in costs) / private.privacy.rho < 1.0002


@pytest.mark.parametrize(("epsilon", "delta"), [(0.01, 1e-9), (1, 1e-6), (10, 1e-3), (200, 1e-6)])
def test_the_conversion_agrees_with_opendp_and_is_safe_for_a_gaussian(epsilon, delta):
    from opendp import combinators, domains, measurements, metrics, mod

    mod.enable_features("contrib")
    rho = rho_of(epsilon, delta)
    scale = 1 / math.sqrt(2 * rho)
    space = domains.atom_domain(T=float, nan=False), metrics.absolute_distance(T=float)
    gaussian = combinators.make_zCDP_to_approxDP(measurements.make_gaussian(*space, scale))
    theirs = combinators.make_fix_delta(gaussian, delta).map(1.0)[0]
    assert epsilon * (1 - 1e-5) < theirs <= epsilon
    assert epsilon_of(rho, delta) == pytest.approx(epsilon)
    # The exact curve of a Gaussian (Balle & Wang, 2018).
    near, far = (stats.norm.cdf(side / (2 * scale) - epsilon * scale) for side in (1, -1))
    assert near - math.exp(epsilon) * far < delta


def test_the_noise_does_not_come_from_any_seed():
    np.random.seed(0)
    first = release(messy(), declared(), epsilon=1)
    np.random.seed(0)
    assert not np.any(first.features == release(messy(), declared(), epsilon=1).features)


def test_a_file_has_the_same_shape_whatever_the_rows():
    def outline(frame):
        content = release(frame, declared(**GROUPED), epsilon=1).select(GROUPED["groups"])
        content = content.to_bytes()
        with zipfile.ZipFile(BytesIO(content)) as archive:
            header = json.loads(archive.read("zarr.json"))["attributes"]
            names = [name for name in archive.namelist() if name.endswith("/zarr.json")]
            shapes = {name: json.loads(archive.read(name))["shape"] for name in names}
        del shapes["crosstabs/zarr.json"][1]  # The bytes that the largest noisy cell takes.
        del header["skipped"], header["missing"]
        for group in header["groups"]:
            del group["count"], group["noise"]["padding"], group["noise"]["beyond"]
        return header, shapes

    frame = messy().query("site != 'east'")
    header, shapes = outline(frame)
    assert (header, shapes) == outline(frame[:0]) == outline(frame.assign(site=None, price=1e99))
    assert [group["label"] for group in header["groups"]] == GROUPED["groups"]
    assert {name.split("/")[0] for name in shapes} == {*RELEASED, "spec"}


def test_skipped_counts_have_noise_of_the_declared_scale():
    frame = pd.DataFrame({"weight": [np.nan] * 900 + [1] * 100, "price": [1.0, np.inf] * 500})
    spec = declared(size=8, crosstabs=False, missing="skip")
    found = [release(frame, spec, epsilon=1) for _ in range(150)]
    errors = np.array([(one.skipped - 950, one.missing["price"] - 500) for one in found])
    scores = errors / math.sqrt(3 / (2 * rho_of(1, 1e-6)))
    assert np.abs(scores.std(axis=0) - 1).max() < 0.35
    assert np.abs(scores.mean(axis=0)).max() < 0.5


def test_the_site_is_told_what_was_done_to_its_rows():
    frame = messy()
    east, spec = (frame.site == "east").sum(), declared(levels={"size": ["small"]}, **GROUPED)
    with pytest.warns(sc.SketchWarning, match="keep them at this site") as caught:
        sc.release(frame, spec, epsilon=1)
    for part in (f'{east:,} values of "site" are not', '"price" were clipped', '"size" are not'):
        assert part in str(caught[0].message)


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: declared(by="site"), "Declare them"),
        (lambda: declared(missing="error"), "one row could decide"),
        (lambda: declared(local_moments=[1]), "local moments"),
        (
            lambda: sc.Spec.from_data(np.append(np.arange(999) / 7, 1e12)[:, None], public=True),
            "no bounds",
        ),
    ],
)
def test_a_spec_that_would_leak_is_refused_before_any_row_is_read(make, reason):
    with pytest.raises(sc.PrivacyError, match=reason):
        release("no such file.csv", make(), epsilon=1)


@pytest.mark.parametrize(
    ("epsilon", "delta"),
    [(0, 1e-6), (-1, 1e-6), (math.nan, 1e-6), (math.inf, 0.01), (1, 0), (1, 1)],
)
def test_values_that_guarantee_nothing_are_refused(epsilon, delta):
    with pytest.raises(sc.PrivacyError, match="epsilon or delta"):
        release(messy(), declared(), epsilon=epsilon, delta=delta)


@pytest.mark.parametrize(("epsilon", "delta"), [(1e-3, 1e-30), (1e6, 0.1), (1e-3, 0.1)])
def test_the_most_extreme_values_give_a_readable_file(epsilon, delta):
    private = release(
        messy(), declared(32_768 if delta < 1e-9 else 8), epsilon=epsilon, delta=delta
    )
    assert sc.Sketch.from_bytes(private.to_bytes()).close_to(private)


def test_guarantees_and_noise_survive_merging_and_saving():
    spec = declared(**GROUPED)
    strict, loose = (release(messy(seed=e), spec, epsilon=e, delta=0.01**e) for e in (1, 2))
    total = sc.Sketch.from_bytes((sc.Sketch.empty(spec) + strict + loose).to_bytes())
    privacy = total.select(["north"]).privacy
    assert (privacy.epsilon, privacy.delta, privacy.releases, privacy.partial) == (
        2,
        0.01,
        2,
        False,
    )
    assert privacy.total_rho == strict.privacy.rho + loose.privacy.rho
    added = Counter(strict.pooled.noise.variances) + Counter(loose.pooled.noise.variances)
    assert total.pooled.noise.variances == pytest.approx(dict(added))
    summary = total.summary()
    assert (summary.kind, summary.minimum, summary.privacy) == ("noisy", None, total.privacy)
    assert summary.noise["feature"] == pytest.approx(math.sqrt(added["features"]) / total.count)


def test_plain_rows_merged_in_are_not_called_private_and_stay_exposed():
    spec, frame = declared(), messy()
    private = release(frame, spec, epsilon=1)
    plain = sc.sketch(frame[:50].assign(price=[1e4] + [9.0] * 49), spec)
    for mixed in (private + plain, plain + private):
        assert sc.Sketch.from_bytes(mixed.to_bytes()).privacy.partial
        assert mixed.pooled.noise.variances == private.pooled.noise.variances
        assert mixed.smallest_part == 1
        assert sc.Sketch.from_bytes(mixed.to_bytes()).pooled.noise.bounds("price") == (0.5, 1e4)
    with pytest.raises(sc.SketchFileError, match="claims to be private"):
        sc.Sketch.from_bytes(replace(plain, privacy=private.privacy).to_bytes())


def test_counts_below_one_do_not_bias_a_total():
    def with_count(found):
        count, noise = max(1, found), Noise(1, 1, 1, 1, padding=max(0, 1 - found))
        moments = Moments(count, np.array([2.0, 0, 3.0, 0]) / count, np.eye(4))
        return replace(private, parts={"": Sums(moments, np.ones(32, complex), noise=noise)})

    private = release(messy(), declared(crosstabs=False), epsilon=1)
    for counts in ([-30, -5, 100], [100, -30, -5], [10, -30, -5, 90], [-3, 1]):
        parts = [sc.Sketch.from_bytes(with_count(count).to_bytes()) for count in counts]
        total = sum(parts)
        assert total.count == max(1, sum(counts))
        for block, *each in zip(*(raw_sums(s.pooled) for s in (total, *parts)), strict=True):
            assert block == pytest.approx(sum(each))


@pytest.mark.parametrize("rows", [0, 30, 5000])
def test_noisy_moments_are_repaired_into_ones_that_rows_could_have(rows):
    spec = declared(levels={"size": ["small", "large"]}, missing="fill")
    low, high = spec.encoding.bounds
    for _ in range(10):
        private = release(messy()[:rows], spec, epsilon=0.5)
        assert np.linalg.eigvalsh(private.covariance).min() > -1e-9
        assert np.linalg.eigvalsh(private.covariance[np.ix_([0, 2], [0, 2])]).min() > 0
        assert np.all((low - 1e-9 <= private.mean) & (private.mean <= high + 1e-9))
        assert np.all(np.diag(private.covariance) <= ((high - low) / 2) ** 2 + 1e-9)
