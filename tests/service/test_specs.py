import pytest

import sketchcore as sc
from tests.samples import messy
from tests.service.servers import refusal
from tests.storage.batches import rows


def made(response):
    assert response.status_code == 200, response.text
    return sc.Spec.from_json(response.content)


def test_a_sample_and_a_source_give_the_spec_that_python_does(service, data_root):
    messy(500).to_parquet(path := data_root / "pilot.parquet")
    options = {"columns": ["weight", "price"], "by": "site", "size": 128}
    expected = sc.Spec.from_data(path, **options)
    assert made(service.http.post("/specs", json={"source": path.name, **options})) == expected
    query = "/specs?columns=weight,price&by=site&size=128"
    assert made(service.http.post(query, content=path.read_bytes())) == expected


def test_sites_agree_on_a_spec_without_pooling_rows(service):
    declared = {"ranges": {"x": [0, 1]}, "levels": {"c": ["p", "q"]}, "size": 64}
    assert made(service.http.post("/specs", json=declared)) == sc.Spec.from_ranges(**declared)
    summaries = [sc.summarize(rows(seed)) for seed in range(2)]
    body = {"summaries": [summary.model_dump() for summary in summaries]}
    assert made(service.http.post("/specs", json=body)) == sc.Spec.from_summaries(summaries)


@pytest.mark.parametrize("missing", [None, "skip"])
def test_a_spec_takes_every_column_and_keeps_gaps_unless_told_otherwise(service, missing):
    frame = messy(500)
    options = {"target": "size", "size": 16}
    options |= {"missing": missing} if missing else {}
    summaries = [sc.summarize(frame).model_dump(mode="json")]
    declared = {"ranges": {"x": [0, 1]}, "levels": {"size": ["small", "large"]}}
    for response in (
        service.http.post("/specs", params=options, content=frame.to_csv(index=False)),
        service.http.post("/specs", json={"summaries": summaries, **options}),
        service.http.post("/specs", json=declared | options),
    ):
        assert (made(response).missing, made(response).target) == (missing or "keep", "size")
    query = "/specs?all_columns=false&crosstabs=false&size=16"
    plain = made(service.http.post(query, content=frame.to_csv(index=False)))
    assert (plain.missing, plain.crosstabs) == ("keep", None)
    assert plain.columns == list(frame.select_dtypes("number"))


def test_a_spec_says_what_it_left_out_and_how_its_sample_was_read(service):
    sample = rows(0, 200).assign(blank=None).to_csv(index=False)
    spec = made(service.http.post("/specs?na=-200", content=sample))
    assert (list(spec.left_out), spec.read.na) == (["blank"], ("-200",))


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("{}", "exactly one"),
        ('{"ranges": {"x": [0, 1]}, "sise": 8}', "sise"),
        ('{"source": "absent.csv"}', "folder absent.csv"),
        (r'{"levels": {"a": ["\ud800", "b"]}}', "surrogate"),
        ("", "empty"),
    ],
)
def test_a_spec_that_cannot_be_made_is_refused_by_cause(service, body, cause):
    status, detail = refusal(service.http.post("/specs", content=body))
    assert status == 422
    assert cause in detail
