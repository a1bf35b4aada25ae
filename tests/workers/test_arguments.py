import pytest

import sketchcore as sc
import sketchcore_workers as workers


@pytest.fixture(scope="module")
def model(frame, spec):
    return sc.decode(sc.sketch(frame[:500], spec), "pca", k=1)


@pytest.mark.parametrize(
    ("wrong", "fix"),
    [
        ({"spec": "spec.json"}, "Spec.load"),
        ({"client": "scheduler:8786"}, "connect"),
        ({"read": {"na": "?"}}, "ReadOptions"),
        ({"progress": True}, "done and total"),
        ({"cancel": True}, "threading.Event"),
        ({"column": ["row"]}, "as a string"),
    ],
)
def test_argument_of_the_wrong_type_names_the_fix(frame, spec, wrong, fix):
    with pytest.raises(sc.SketchError, match=fix):
        workers.sketch_by_time(frame, **{"spec": spec, "column": "row", "period": "day"} | wrong)


def test_span_given_as_text_names_the_fix(frame, spec):
    span = {"start": "2024-01-01", "end": "2024-01-02", "column": "row", "period": "day"}
    with pytest.raises(sc.PrivacyError, match="datetimes"):
        workers.release_by_time(frame, spec, epsilon=1, **span)


def test_predictions_need_somewhere_to_go(frame, model):
    with pytest.raises(sc.SketchError, match="name a folder"):
        workers.predict(frame, model, None)


def test_columns_to_keep_may_be_an_index_one_name_or_none(frame, model, tmp_path):
    for keep, kept in [(frame.columns, list(frame)), ("row", ["row"]), (None, [])]:
        written = workers.predict(frame[:10], model, tmp_path / "scores.csv", keep=keep)
        assert written.columns[:-1] == kept
