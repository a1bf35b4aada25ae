"""Masked rounds on a real store, with the sites' answers made by hand."""

import uuid
import warnings
import zipfile
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

import sketchcore as sc
from sketchcore import refinement
from sketchcore.refinement import Masker, SitePass
from sketchcore.storage import ConflictError, PolicyError, RoundsPlan, Selection, Store
from tests.samples import design_for

SALARY = 987_654.0


def staff(seed, consultants, size=500):
    rng = np.random.default_rng(seed)
    role = rng.choice(["clerk", "nurse", "porter"], size).astype(object)
    role[:consultants] = "consultant"
    age, years = rng.normal(40 + 3 * seed, 8, size).round(), rng.gamma(3, 2, size)
    score = (age - 43) / 12 + (role == "nurse") - (role == "consultant")
    years[-4:] = np.nan  # Twelve gaps in the pool, which a release's noise hides.
    salary = 30_000 + 4000 * score + rng.normal(0, 3000, size)
    left = np.where(rng.logistic(size=size) < score, "yes", "no")
    return pd.DataFrame({"age": age, "years": years, "role": role, "salary": salary, "left": left})


SITES = {"east": staff(0, 2), "north": staff(1, 23), "south": staff(2, 25)}
SITES["south"].loc[100, ["role", "salary"]] = "boss", SALARY
POOL = pd.concat(SITES.values(), ignore_index=True)
# The one boss is scored as the first level that has enough rows.
MERGED = POOL.replace({"role": {"boss": "clerk"}})
SPEC = sc.Spec.from_data(POOL, size=32, log=[])
INPUTS = ["age", "years", "role"]


@cache
def sketches(private):
    if not private:
        return {site: sc.sketch(rows, SPEC) for site, rows in SITES.items()}
    with pytest.warns(sc.SketchWarning, match='"salary" lie so far from the rest'):
        return {site: sc.release(rows, SPEC, epsilon=8) for site, rows in SITES.items()}


def filled(store, private):
    store.create(name := uuid.uuid4().hex, SPEC)
    for site, sketch in sketches(private).items():
        store.collection(name).add(site, sketch)
    return store.collection(name)


@pytest.fixture(scope="module")
def pools(tmp_path_factory):
    store = Store(tmp_path_factory.mktemp("store"))
    return {private: filled(store, private) for private in (True, False)}


class Consortium:
    """Plays every site of one refinement, and notes all that the service learns and serves."""

    def __init__(self, collection, model=None, id=None, sites=SITES, **plan):
        self.collection, self.rounds, self.sites = collection, collection.rounds, dict(sites)
        self.id, self.maskers, self.models, self.totals = id or uuid.uuid4().hex, {}, [], []
        self.tamper = lambda site, values: values
        if model:
            self.rounds.start(self.id, model, RoundsPlan(**plan))

    @property
    def status(self):
        return self.rounds.status(self.id)

    def content(self, site):
        status = self.status
        if status.phase == "key":
            self.maskers[site] = Masker()
            return self.maskers[site].key
        if status.phase == "seed":
            return self.maskers[site].seed
        self.models.append(model := self.rounds.model(self.id))
        job = SitePass(model, self.collection.spec)
        sums = job.tally(sc.tables.open_table(self.sites[site]).blocks(job.request))
        values = job.answer(sums, status.withheld if status.asks == "sums" else None)
        self.totals.append((status, values))
        return self.maskers[site].masked(
            self.tamper(site, values), [*map(bytes.fromhex, status.keys)]
        )

    def answer(self, site, content=None):
        status = self.status
        content = content or self.content(site)
        return self.rounds.receive(self.id, site, status.attempt, status.phase, content)

    def run(self, until=lambda status: False):
        while not ((status := self.status).has_ended or until(status)):
            self.answer(status.named("waiting")[0]) if status.missing else self.rounds.advance(
                self.id
            )
        return self.rounds.model(self.id)

    def pooled_updates(self):
        """Yield each model, with the pool's sums under it."""
        by_attempt = {}
        for model, (status, values) in zip(self.models, self.totals, strict=True):
            if status.asks == "sums":
                by_attempt.setdefault(status.attempt, (model, status, []))[2].append(values)
        for model, status, values in by_attempt.values():
            total = sum(values)
            yield model, refinement.pooled_update(model, status.withheld, total, tuple(total[:2]))


def first(collection, task, **options):
    options = ({"missing": "indicator"} if task == "glm" else {}) | options
    # What noise does to a first model, and so what it warns of, differs from run to run.
    with warnings.catch_warnings(action="ignore", category=sc.SketchWarning):
        return sc.decode(collection.sketch(decoding=True), task, **options)


def assert_is_the_pooled_fit(model, rows):
    truth = rows.left == "yes" if model.classes else rows[model.target]
    family = getattr(sm.families, model.family.title())()
    design = design_for(model.copy_with(encodings=model.inputs.columns), rows)
    peer, table = sm.GLM(truth, design, family).fit(), model.summary()
    assert ((table.coef - peer.params) / peer.bse).abs().max() < 0.01
    assert table.std_error.to_numpy() == pytest.approx(peer.bse, rel=1e-3)
    assert (model.risk.kind, model.risk.count, model.errors) == ("exact", len(rows), "exact")


@pytest.mark.parametrize("private", [True, False])
@pytest.mark.parametrize("target", ["left", "salary"])
def test_a_glm_equals_statsmodels_and_keeps_a_level_that_is_thin_only_at_one_site(
    pools, private, target
):
    group = Consortium(pools[private], first(pools[private], "glm", target=target, columns=INPUTS))
    model = group.run()
    assert {"role=consultant", "years=(missing)"} < set(model.terms)
    assert len(model.terms) == 6
    assert_is_the_pooled_fit(model, MERGED)
    assert (model.refinement.left_out, model.unseen) == (["role=boss"], ["role=(other)"])
    assert '"role=boss": merged or left out' in model.warnings[0]
    assert model.refinement.rounds == [list(SITES)] * len(group.status.losses)


def test_terms_that_the_first_model_lacks_come_back(pools):
    line = {"task": "glm", "columns": INPUTS, "target": "left", "classes": ["no", "yes"]}
    line |= {"family": "binomial", "terms": [], "coef": [], "intercept": 0}
    line |= {"encodings": [SPEC.inputs[2]], "unseen": ["role=consultant"]}
    line |= {"objective": {"missing": "indicator"}}
    model = Consortium(pools[True], sc.Model.from_dict(line)).run()
    assert len(model.terms) == 6
    assert_is_the_pooled_fit(model, MERGED)


@pytest.mark.parametrize("private", [True, False])
@pytest.mark.parametrize(
    ("task", "options"),
    [
        ("linear", {}),
        ("linear", {"loss": "absolute"}),
        ("glm", {}),
        ("mlp", {"hidden": [4], "epochs": 2}),
    ],
)
def test_no_model_or_sum_tells_a_lone_level_from_the_rest(pools, private, task, options):
    model = first(pools[private], task, target="salary", columns=INPUTS, **options)
    group = Consortium(pools[private], model, passes=2)
    result = group.run()
    probes = pd.DataFrame({"age": 40, "years": 5.0, "role": POOL.role.unique()})
    is_boss = (probes.role == "boss").to_numpy()
    # A private first model has seen only noise.
    for each in [*group.models[3 * private :], result]:
        predicted = each.predict(probes)
        assert np.isclose(predicted[~is_boss], predicted[is_boss], rtol=1e-9).any()
    assert (result.risk.count, result.inputs.names[-1]) == (len(POOL), "role=(other)")
    for each, update in group.pooled_updates():
        if task == "linear":  # Neither the level's line, nor what the others leave of the total.
            lines = dict(zip(["all", *each.coordinates], update.sums["gradient"], strict=True))
            assert [lines[f"role={role}"] for role in ("boss", MERGED.role.mode()[0])] == [0, 0]


@pytest.mark.parametrize("private", [True, False])
@pytest.mark.parametrize("task", ["kmeans", "gmm"])
def test_no_centre_component_or_cell_rests_on_few_rows(pools, private, task):
    model = first(pools[private], task, k=4, columns=["age", "salary"])
    assert private or model.centers[:, 1].max() == pytest.approx(SALARY)
    group = Consortium(pools[private], model)
    result = group.run()
    assert private or group.models[0].centers[:, 1].max() < SALARY / 5
    assert private or "merged or left out" in result.warnings[0]
    assert private or (result.k == 4) == (task == "kmeans")  # A centre is moved instead.
    for _, update in group.pooled_updates():
        counts = update.sums["counts"]
        assert counts[counts > 0].min() >= 10
        assert counts.sum() == pytest.approx(len(POOL))
        assert not any(v.reshape(len(counts), -1)[counts == 0].any() for v in update.sums.values())
    assert result.risk.estimate == pytest.approx(sc.risk(POOL, result).estimate)


@pytest.mark.parametrize("private", [True, False])
def test_no_leaf_rests_on_few_rows(pools, private):
    model = first(pools[private], "boosted", target="left", trees=9, leaves=60)
    group = Consortium(pools[private], model, passes=2)
    result = group.run()
    features = result.examples(sc.tables.open_table(POOL).preview(result.scoring_request, 9999))[0]
    assert result.forest.masses(features, np.ones(len(POOL))).min() >= 10
    assert min(update.sums["counts"].min() for _, update in group.pooled_updates()) >= 10
    assert result.refinement.merged["leaves"] > 0
    assert result.risk.estimate == pytest.approx(sc.risk(POOL, result).estimate)
    assert result.risk.confusion == sc.risk(POOL, result).confusion
    assert result.risk.estimate < group.status.losses[0]


@pytest.mark.parametrize("task", ["glm", "linear", "mlp", "boosted"])
def test_a_number_that_one_row_has_is_in_no_model_that_a_site_is_sent(tmp_path, task):
    """Whatever that row's value, sites see the same."""
    spec = sc.Spec.from_data(POOL[["age", "salary"]].assign(bonus=POOL.index % 2 * 5e5), size=16)
    store, seen = Store(tmp_path), []
    for name, bonus in {"low": 700_000.0, "high": SALARY}.items():
        rows = SITES["east"].assign(bonus=[bonus] + [0] * 499)
        store.create(name, spec)
        (pool := store.collection(name)).add("east", sc.sketch(rows, spec))
        group = Consortium(pool, first(pool, task, target="salary"), sites={"east": rows}, passes=1)
        result = group.run()
        for model in (group.models[0], result):
            assert np.array_equal(model.predict(rows), model.predict(rows.assign(bonus=0)))
            seen.append((model.unit[1], model.inputs.centre[1]))
        assert task == "boosted" or result.refinement.left_out == ["bonus"]
    assert len(set(seen)) == 1


def test_a_thin_class_stops_the_rounds_before_any_sum(pools):
    group = Consortium(pools[False], first(pools[False], "classifier", target="role"))
    group.run()
    assert (group.status.state, group.status.asks) == ("failed", "counts")
    assert 'The class "boss" has under 10 rows' in group.status.error


def logistic(collection, **plan):
    return Consortium(collection, first(collection, "glm", target="left", columns=INPUTS), **plan)


def test_a_site_that_is_late_with_its_first_update_is_left_out_and_stays_masked(pools):
    group = logistic(pools[True])
    group.run(lambda status: status.phase == "update" and status.missing == 1)
    late, before = group.content("south"), group.status
    with pytest.raises(ConflictError, match="not due"):  # No seed is taken before every update.
        group.rounds.receive(group.id, "east", before.attempt, "seed", group.maskers["east"].seed)
    group.rounds.drop(group.id, "south")
    with pytest.raises(ConflictError, match="was dropped"):
        group.rounds.receive(group.id, "south", before.attempt, "update", late)
    group.run(lambda status: status.phase == "update")
    assert not set(before.keys) & set(group.status.keys)
    model = group.run()
    assert model.refinement.dropped == ["south"]
    assert all(sites == ["east", "north"] for sites in model.refinement.rounds)
    assert model.refinement.left_out == ["years=(missing)"]
    assert_is_the_pooled_fit(model, POOL[:1000])


def test_no_sum_is_opened_that_differs_from_another_by_a_private_site(pools):
    group = logistic(pools[True])
    group.run(lambda status: status.round == 2)
    assert group.rounds.drop(group.id, "south").state == "done"
    model = group.run()
    assert (model.refinement.rounds, model.refinement.sites) == ([list(SITES)], list(SITES))
    assert "ended after round 1" in model.warnings[-1]

    group = logistic(pools[True])  # Its seed may yet arrive, and open the first sum.
    group.run(lambda status: status.phase == "seed")
    assert group.rounds.drop(group.id, "south").state == "failed"

    group = logistic(pools[True], select=Selection(sites=["east", "north"]))
    assert group.rounds.drop(group.id, "north").state == "failed"
    with pytest.raises(PolicyError, match="Only one of the sites"):
        logistic(pools[True], select=Selection(sites="east"))


def test_rounds_go_on_without_a_site_whose_sketch_is_exact_and_say_when_it_left(pools):
    group = logistic(pools[False])
    group.run(lambda status: status.round == 2)
    group.rounds.drop(group.id, "south")
    model = group.run()
    assert_is_the_pooled_fit(model, POOL[:1000])
    assert model.refinement.rounds[:2] == [list(SITES), ["east", "north"]]
    assert model.facts()["sites"] == "east, north, south (until round 1)"


def test_rows_that_change_between_rounds_are_not_summed(pools):
    group = logistic(pools[True])
    group.run(lambda status: status.round == 2)
    group.sites["east"] = SITES["east"][1:]
    group.run()
    assert (group.status.state, group.status.asks) == ("failed", "counts")


@pytest.mark.parametrize(
    ("asks", "at", "value"),
    [
        ("counts", 3, 1e30),
        ("counts", 3, -1e4),
        ("sums", 2, -1e6),
        ("sums", 8, 1e30),
        ("sums", 0, 7),
    ],
)
def test_a_sum_that_no_rows_could_give_fails_the_round(pools, asks, at, value):
    group = logistic(pools[False])
    before = group.run(lambda status: status.asks == asks)
    group.tamper = lambda site, values: np.where(np.arange(len(values)) == at, value, values)
    assert group.run().fingerprint == before.fingerprint
    assert (group.status.state, "no rows could give" in group.status.error) == ("failed", True)


def test_an_answer_counts_once_and_must_have_its_form(pools):
    group = logistic(pools[False])
    key = group.content("east")
    assert [group.answer("east", key)[1] for _ in "12"] == [True, False]
    for content, words in [
        (key, "Another site has sent"),
        (bytes(32), "not the key"),
        (b"x", "32"),
    ]:
        with pytest.raises(sc.SketchError, match=words):
            group.answer("north", content)
    model = group.run(lambda status: status.phase == "update")
    with pytest.raises(sc.SketchError, match="Rounds are masked"):
        group.answer("east", sc.update(SITES["east"], model).to_bytes())


def test_refinements_that_format_2_stored_open_and_go_on(tmp_path):
    with zipfile.ZipFile(Path(__file__).parents[1] / "golden/v2/rounds-store.zip") as archive:
        archive.extractall(tmp_path)
    collection, sites = Store(tmp_path / "store").collection("old"), {}
    for seed, site in enumerate(SITES):
        rng = np.random.default_rng(seed)
        x = rng.normal(seed, 1, 400)
        sites[site] = pd.DataFrame({"x": x, "y": rng.poisson(np.exp(0.3 * x))})
    done, rows = collection.rounds.model("done"), pd.concat(sites.values(), ignore_index=True)
    assert done.refinement.rounds == [list(SITES), ["east", "north"], ["east", "north"]]
    assert len(done.warnings) == 1
    assert_is_the_pooled_fit(done, rows[:800])
    assert collection.rounds.status("open").named("waiting") == list(SITES)
    assert_is_the_pooled_fit(Consortium(collection, id="open", sites=sites).run(), rows)
    assert len(list(tmp_path.glob("store/collections/*/rounds/files/*/*"))) == 2
