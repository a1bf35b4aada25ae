import pandas as pd
import pytest

from tests.questions.tables import shop, sketch_of

FRAME = shop(400).replace("green", "=green")
NUMBERS = FRAME.select_dtypes("number").columns
SQL = "SELECT colour, avg(size) AS s FROM t GROUP BY colour"


@pytest.fixture(autouse=True)
def sketch_file(shell):
    sketch_of(FRAME, by="site").save("shop.sketch")


def test_describe_prints_and_writes_each_column(shell):
    lines = shell("describe shop.sketch --correlations -o columns.csv").splitlines()
    assert lines[0].split()[:6] == ["column", "count", "missing", "mean", "std", "min"]
    correlations = dict(
        zip(
            lines[-len(NUMBERS) - 1].split(),
            zip(*map(str.split, lines[-len(NUMBERS) :]), strict=True),
            strict=True,
        )
    )
    printed = correlations["size"][correlations["correlation"].index("price")]
    assert float(printed) == pytest.approx(FRAME.price.corr(FRAME["size"]), abs=1e-3)
    written = pd.read_csv("columns.csv", index_col="column")
    assert written["std"]["price"] == pytest.approx(FRAME.price.std())
    north = shell.json("describe shop.sketch --groups north")
    assert north["count"] == (FRAME.site == "north").sum()


def test_query_prints_and_writes_its_answer(shell):
    assert shell("query shop.sketch -o a.csv", SQL).split()[:4] == [
        "colour",
        "s",
        "s_low",
        "s_high",
    ]
    assert "Every figure is exact" in shell.err
    written = pd.read_csv("a.csv")
    assert written.colour[0] == "'=green"
    assert written.s.tolist() == pytest.approx(
        FRAME.groupby("colour", dropna=False)["size"].mean().tolist()
    )
    assert len(shell.json("query shop.sketch --min-rows 50", SQL)["rows"]) == 3


def test_a_refused_query_names_the_cause(shell):
    assert "UNION" in shell.refusal("query shop.sketch", f"{SQL} UNION {SQL}")
    assert "--categories size" in shell.refusal(
        "query shop.sketch", "SELECT count(*) GROUP BY size"
    )
    assert ".parquet or .csv" in shell.refusal("query shop.sketch -o a.txt", SQL)


def test_a_spec_takes_questions_and_describe_gives_a_first_table(shell):
    FRAME.to_parquet("shop.parquet")
    sql = "SELECT site, paid, max(size), stddev(rain) FROM t GROUP BY site, paid"
    printed = shell("spec shop.parquet -o spec.json --size 16 --questions", sql)
    assert len(printed.splitlines()) <= 2 + FRAME.shape[1]
    shell("sketch shop.parquet --spec spec.json -o asked.sketch")
    assert shell.json("query asked.sketch", sql)["kind"] == "exact"
    sizes = FRAME.groupby("paid")["size"]
    printed = shell("describe asked.sketch --by paid -o first.csv")
    assert f"{sizes.mean()['no']:.4g} ({sizes.std()['no']:.4g})" in printed
    written = pd.read_csv("first.csv").query("column == 'size'")
    assert written["std"].tolist() == pytest.approx(sizes.std().tolist())
