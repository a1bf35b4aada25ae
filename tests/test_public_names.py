"""Programs rely on these names. A release may add to them, and never take one away."""

import pkgutil
from importlib import import_module
from pathlib import Path

import pytest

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
    manual = (Path(__file__).parents[1] / "docs/python.md").read_text(encoding="utf-8")
    assert [each for each in names if each not in manual] == []
