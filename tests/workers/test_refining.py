import pytest

import sketchcore as sc
import sketchcore_workers as workers

LINE = {"task": "glm", "columns": ["weight"], "terms": ["weight"], "target": "items"}
MODEL = sc.Model.from_dict(LINE | {"coef": [1], "intercept": 0})


def test_a_pass_on_a_cluster_equals_one_here_and_counts_as_the_same_rows(client, frame, path):
    here, there = sc.update(frame, MODEL), workers.update(path, MODEL, client=client)
    assert there.risk.estimate == pytest.approx(here.risk.estimate)
    assert there.sums["hessian"] == pytest.approx(here.sums["hessian"])
    with pytest.raises(sc.TaskError, match="same rows"):
        here + there


def test_passes_on_a_cluster_reach_least_squares(client, frame, spec, path):
    sketch = sc.sketch(frame, spec)
    refined = workers.refine(sketch, MODEL, path, client=client)
    exact = sc.decode(sketch, "linear", target="items", columns=["weight"])
    assert refined.coef == pytest.approx(exact.coef)
    assert (refined.refinement.converged, refined.refinement.passes) == (True, 2)
