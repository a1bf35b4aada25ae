"""Programs rely on these names. A release may add to them, and never take one away."""

import pkgutil
import re
from collections import Counter
from importlib import import_module
from pathlib import Path

import pytest

import sketchcore as sc

PUBLIC = {
    "sketchcore": """
        ComparisonMatrix DriftHistory LocalMoments Option SymbolSums Truncation
        Comparison Coreset DataError Model PrivacyError ReadOptions Risk Sketch SketchError
        SketchFileError SketchGaussianMixture SketchKMeans SketchWarning Spec SpecError
        SpecMismatchError Summary TaskError compare compare_many coreset decode drift_over_time load
        local_moments merge plot release risk sketch summarize sweep truncate_symbol
        ClassifierModel Constant DictionaryModel Histogram KMeansModel KMediansModel Layer
        BoostedModel GlmModel
        LinearModel MixtureModel MlpModel NmfModel PcaModel QuantileModel Verdict
        Answer Description describe query Refinement Update refine update
    """,
    "sketchcore_workers": """
        CancelledError ClusterError Predictions connect predict release release_by_time risk sketch
        sketch_by_time refine update
    """,
    "sketchcore_service": "Client RemoteCollection Selection ServiceError Settings create_app",
}


@pytest.mark.parametrize("name", PUBLIC)
def test_the_public_names_are_pinned_documented_and_hidden_by_no_submodule(name):
    package, names = import_module(name), set(PUBLIC[name].split())
    assert set(package.__all__) == names
    assert all(callable(getattr(package, each)) for each in names)
    assert not names & {module.name for module in pkgutil.iter_modules(package.__path__)}
    assert [each for each in names if not getattr(package, each).__doc__] == []


def test_no_two_classes_share_a_name():
    """The OpenAPI document would rename both, and a reader could mistake one for the other."""
    root = Path(__file__).parents[1]
    files = [f for top in ("sketchcore", "service", "workers") for f in (root / top).rglob("*.py")]
    texts = (file.read_text(encoding="utf-8") for file in files)
    names = Counter(name for text in texts for name in re.findall(r"^class ([A-Z]\w*)", text, re.M))
    assert len(names) > 100
    assert [name for name, count in names.items() if count > 1] == []


def test_a_model_names_its_loss():
    model = sc.Model.from_dict({"task": "kmeans", "columns": ["x"], "centers": [[0.0]]})
    assert model.loss_name == "squared_distance"
