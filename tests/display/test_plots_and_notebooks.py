from html.parser import HTMLParser
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
import pytest

import sketchcore as sc
from sketchcore.display import plots
from tests.cli.conftest import shell  # noqa: F401

COLUMN, GROUP = r"$\nope$ <b>&amp;", "_<i>$a$"


class Parsed(HTMLParser):
    def __init__(self, markup):
        super().__init__()
        self.tags, self.texts = set(), []
        self.feed(markup)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)

    def handle_data(self, data):
        self.texts.append(data)


@pytest.fixture(scope="module")
def sketch():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.normal(size=(900, 2)), columns=[COLUMN, "y"])
    rows[COLUMN] += np.arange(900) % 3 * 4
    rows["kind"] = [GROUP, "b", "c"] * 300
    return sc.sketch(rows, sc.Spec.from_data(rows, by="kind", size=16, extremes=False))


def test_notebooks_show_names_as_text(sketch):
    pair = sketch.select([GROUP]), sketch.select(["b"])
    shown = [sketch.spec, sketch, sc.decode(sketch, "pca"), sc.compare(*pair)]
    for result, name in [*((each, COLUMN) for each in shown), (sc.compare_many(sketch), GROUP)]:
        markup = result._repr_html_()
        assert name in "".join(Parsed(markup).texts)
        assert "i" not in Parsed(markup).tags
        assert "tex2jax_ignore" in markup
    assert "count: 0" in sc.Sketch.empty(sketch.spec)._repr_html_()
    assert sc.plot(sketch)._repr_png_().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("command", "labels"),
    [
        ("decode a.sketch classifier --plot-columns y", [COLUMN, GROUP]),
        ("decode a.sketch kmeans -k 1 --groups b", [COLUMN, "0"]),
        ("decode a.sketch pca -k 1,2", ["k", "squared_reconstruction_error"]),
        ("compare a.sketch --groups b,c", [COLUMN, "estimated share in the change, %"]),
        ("compare a.sketch", [GROUP]),
    ],
)
def test_commands_draw_names_as_they_are_written(shell, sketch, command, labels):  # noqa: F811
    sketch.save("a.sketch")
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        shell(f"{command} --plot out.svg")
    assert set(labels) <= set(Parsed(Path("out.svg").read_text()).texts)


def test_a_plot_that_cannot_be_made_is_refused_before_the_work(shell, monkeypatch):  # noqa: F811
    decode = "decode absent.sketch pca"
    assert ".png, .svg or .pdf" in shell.refusal(f"{decode} --plot out.txt")
    assert "Cannot write" in shell.refusal(f"{decode} --plot absent/out.png")
    assert "needs --plot" in shell.refusal(f"{decode} --plot-columns x,y")
    monkeypatch.setattr(plots, "find_spec", lambda name: None)
    assert "pip install" in shell.refusal(f"{decode} --plot out.png")


def test_a_model_needs_its_sketch(sketch):
    with pytest.raises(sc.TaskError, match="a model and its sketch"):
        sc.plot(sc.decode(sketch, "pca"))
