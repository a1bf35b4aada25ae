"""Rows that are not data: each report is refused, and the advice gives exactly its data."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from sketchcore import DataError
from sketchcore.tables import ColumnSelection, open_table
from tests.tables.reading import read, read_in_partitions, read_labels
from tests.tables.test_workbooks import excel

AMOUNTS = ["units", "revenue"]
REGIONS = ["North", "South", "East", "West"]


def sales(count, seed=0):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "region": np.repeat(REGIONS, count // 4),
            "item": rng.choice(["pen", "ink", "paper", "stapler"], count),
            "units": rng.integers(1, 50, count),
            "revenue": rng.lognormal(4, 0.7, count).round(2),
        }
    )


def rows(frame):
    return frame.to_numpy().tolist()


def summary(frame, how, *labels):
    return [*labels, *frame[AMOUNTS].agg(how).round(2)]


def with_subtotals(frame, labels, above=False):
    lines = []
    for region, group in frame.groupby("region", sort=False):
        total = [summary(group, "sum", *(each.format(region) for each in labels))]
        lines += total + rows(group) if above else rows(group) + total
    return lines


REPORTS = {
    "total": lambda f: [*rows(f), summary(f, "sum", "合計", "")],
    "total with no label": lambda f: [*rows(f), summary(f, "sum", "", "")],
    "total under the header": lambda f: [summary(f, "sum", "Gesamt", ""), *rows(f)],
    "total of one column": lambda f: [*rows(f), ["Totale", "", "", f.revenue.sum().round(2)]],
    "total of more rows": lambda f: [*rows(f), summary(pd.concat([f, f[:1]]), "sum", "All", "")],
    "subtotals": lambda f: with_subtotals(f, ["{}", "Zwischensumme"]),
    "named subtotals": lambda f: with_subtotals(f, ["{} total", ""]),
    "subtotals above": lambda f: with_subtotals(f, ["{}", ""], above=True),
    "subtotals and total": lambda f: [*with_subtotals(f, ["{}", ""]), summary(f, "sum", "All", "")],
    "average": lambda f: [*rows(f), summary(f, "mean", "Moyenne", "")],
    "total and more": lambda f: [*rows(f), *(summary(f, how, how, "") for how in HOWS)],
    "footer after the total": lambda f: [
        *rows(f),
        summary(f, "sum", "Total", ""),
        [],
        ["Confidential", "", "", ""],
        ["Rows", "", len(f), ""],
        ["Exported by Ann on 2024-03-01"],
    ],
    "footer": lambda f: [*rows(f), ["Source: a survey, 2024", "", "", ""]],
    "headings": lambda f: [
        line
        for region, group in f.groupby("region", sort=False)
        for line in [[f"Sales office: {region}", "", "", ""], *rows(group)]
    ],
}
HOWS = ["sum", "mean", "median", "max"]


def as_csv(header, lines):
    def cell(value):
        return f'"{value}"' if "," in str(value) else str(value).removesuffix(".0")

    return "".join(",".join(map(cell, line)) + "\n" for line in [header, *lines]).encode()


def assert_refused_and_then_right(reader, expected):
    with pytest.raises(DataError, match="looks like") as caught:
        reader()
    skip, _ = caught.value.advice
    assert_array_equal(reader(**{skip.name: skip.value}), expected)


@pytest.mark.parametrize("count", [12, 200])
@pytest.mark.parametrize("report", REPORTS)
def test_report_gives_its_data_whichever_way_it_is_read(tmp_path, report, count):
    frame = sales(count)
    lines = REPORTS[report](frame)
    (path := tmp_path / "t.csv").write_bytes(as_csv(frame.columns, lines))
    workbook = excel(S=[list(frame), *lines])
    for reader in (
        lambda **options: read(path, AMOUNTS, **options),
        lambda **options: read(workbook, AMOUNTS, **options),
        lambda **options: read_in_partitions(path, AMOUNTS, 8 * count, **options)[0],
    ):
        assert_refused_and_then_right(reader, frame[AMOUNTS])
    assert_refused_and_then_right(lambda **o: read_labels(path, "item", **o), frame["item"])
    assert len(read(path, AMOUNTS, totals="keep", malformed="missing")) == sum(map(bool, lines))


@pytest.mark.parametrize("report", REPORTS)
def test_report_far_larger_than_a_workers_range_gives_its_data(tmp_path, monkeypatch, report):
    monkeypatch.setattr("sketchcore.tables.text._MARGIN_BYTES", 30_000)
    frame = sales(8000)
    (path := tmp_path / "t.csv").write_bytes(as_csv(frame.columns, REPORTS[report](frame)))
    assert_refused_and_then_right(
        lambda **options: read_in_partitions(path, AMOUNTS, 25_000, **options)[0], frame[AMOUNTS]
    )


@pytest.mark.parametrize("seed", range(4))
def test_subtotals_of_many_small_groups_are_all_left_out(tmp_path, seed):
    frame = sales(3000, seed)
    frame["region"] = np.cumsum(np.random.default_rng(seed).random(len(frame)) < 0.25)
    frame["region"] = "shop " + frame["region"].astype(str)
    lines = [*with_subtotals(frame, ["{}", "Sum"]), summary(frame, "sum", "All", "")]
    (path := tmp_path / "t.csv").write_bytes(as_csv(frame.columns, lines))
    assert_refused_and_then_right(
        lambda **options: read_in_partitions(path, AMOUNTS, 30_000, **options)[0], frame[AMOUNTS]
    )


@pytest.mark.parametrize(
    ("content", "data"),
    [
        ("n,a\na,1\nb,2\nc,3\nTotal,6", [1, 2, 3]),
        ("n,a\nNorth,10\nSouth,20\nTotal,30", [10, 20]),
        ("n,a\nNorth,1\nSouth,2\nEast,3\nTotal,6", [1, 2, 3]),
        ("n,a\nNord,10\nSüd,25\nSumme,35", [10, 25]),
        ("n,a\nNord,3\nSüd,5\nOst,4\nSumme,12", [3, 5, 4]),
        ("n,a\nNorth,10\nEast,20\nSouth,30\nAll,60", [10, 20, 30]),
        ("n,a\nAll,1460\nNorth,120\nEast,1000\nSouth,340", [120, 1000, 340]),
        ("n,a\nAnn,71\nBen,64\nCyril,88\nDee,90\nAverage,78.25", [71, 64, 88, 90]),
        ("n,a\nAnn,71\nBen,64\nCy,88\nDee,90\nMin,64\nMax,90\nMean,78.25", [71, 64, 88, 90]),
        (
            "n,a\napple,31\npear,42\nFruit,73\nkale,55\nleek,18\npea,20\nVeg,93",
            [31, 42, 55, 18, 20],
        ),
        ("a\n512\n77\n301\n48\n260\n100\n1298", [512, 77, 301, 48, 260, 100]),
        ("n,a\nw,-40.25\nx,12.5\ny,-7\nz,90.1\nNet,55.35", [-40.25, 12.5, -7, 90.1]),
        ("t,a\n2024-01-01,5\n2024-01-02,19\n2024-01-03,9\nMean,11", [5, 19, 9]),
    ],
)
def test_summary_of_a_few_rows_is_found(content, data):
    assert_refused_and_then_right(lambda **o: read(content.encode(), ["a"], **o).ravel(), data)


@pytest.mark.parametrize(
    "second",
    [
        [["Response ID", "How satisfied are you?", "Would you come again?", "Your age"]],
        [["", "Response", "Response", "Open-Ended Response"]],
        [["Response ID", "Rating", "Again?", "Age"], [f"{{ImportId:QID{n}}}" for n in range(4)]],
    ],
)
@pytest.mark.parametrize("width", [3, 4])
def test_surveys_second_header_is_no_answer(second, width):
    rng = np.random.default_rng(0)
    answers = [
        [f"R_{n:03}", rng.choice(["Good", "Very good", "Bad"]), rng.choice(["Yes", "No"]), 20 + n]
        for n in range(40)
    ]
    content = as_csv(["id", "Q1", "Q2", "Q3"][:width], [row[:width] for row in second + answers])
    expected = [row[1] for row in answers]
    assert_refused_and_then_right(lambda **o: read_labels(content, "Q1", **o), expected)


def test_rows_added_below_an_old_total_are_kept():
    frame = sales(40)
    lines = [*rows(frame[:37]), summary(frame[:37], "sum", "Total", ""), *rows(frame[37:])]
    content = as_csv(frame.columns, lines)
    assert_refused_and_then_right(lambda **o: read(content, AMOUNTS, **o), frame[AMOUNTS])


def test_equal_rows_among_subtotals_are_kept():
    content = b"n,a,b\n" + (b"x,255,2\n" * 4 + b"sum,1020,8\n") * 2 + b"x,9,1\n" * 4 + b"sum,36,4\n"
    expected = [[255, 2]] * 8 + [[9, 1]] * 4
    assert_refused_and_then_right(lambda **o: read(content, **o), expected)


def fibonacci(count):
    return np.rint(((1 + 5**0.5) / 2) ** np.arange(1, count) / 5**0.5)


SERIES = {
    "few": [1, 2, 3, 6],
    "tens": [100, 200, 300],
    "counting": range(4),
    "doubling": 2.0 ** np.arange(20),
    "halving": 2.0 ** np.arange(20)[::-1],
    "Fibonacci": fibonacci(40),
    "cycle": np.arange(2000) % 4,
    "cycle of tens": np.tile([10, 20, 30], 300),
    "wave": np.sin(np.arange(2000)),
    "rounded wave": (100 * np.sin(np.arange(2000) / 4)).round(2),
    "constant": np.full(50, 7.5),
    "pairs": np.repeat(np.random.default_rng(0).random(300), 2),
    "prices": 9.99 * np.random.default_rng(0).integers(1, 5, 2000),
    "outlier": [*np.random.default_rng(0).random(999), 1e9, 0.5],
    "Zipf": (1e6 / np.arange(1, 200) ** 1.5).round(),
    "infinite": [np.inf, *range(50)],
    "last gap": [5, 3, np.nan],
}


@pytest.mark.parametrize("series", SERIES)
def test_series_that_adds_up_is_data(series):
    values = np.array(SERIES[series], float)
    names = ["".join(chr(97 + int(digit)) for digit in str(at)) for at in range(len(values))]
    content = pd.DataFrame({"name": names, "a": values}).to_csv(index=False).encode()
    assert_array_equal(read(content, ["a"]).ravel(), values)


def test_company_called_total_is_data():
    assert len(read(b"firm,sales\nShell,380\nBP,248\nEni,132\nTotal,263\n")) == 4


def test_random_tables_are_seldom_refused():
    rng, refused = np.random.default_rng(0), 0
    draws = [
        lambda n: rng.integers(1, 6, n),
        lambda n: rng.poisson(30, n),
        lambda n: rng.lognormal(3, 2, n).round(2),
        lambda n: np.where(rng.random(n) < 0.3, np.nan, rng.normal(size=n).round(1)),
        lambda n: rng.choice(["a", "bb", "c c", ""], n),
    ]
    for _ in range(150):
        count = int(rng.choice([5, 20, 100]))
        frame = pd.DataFrame({f"c{at}": draws[rng.integers(5)](count) for at in range(3)})
        try:
            list(open_table(frame.to_csv(index=False).encode()).blocks(ColumnSelection()))
        except DataError:
            refused += 1
    assert refused <= 1


@pytest.mark.parametrize("kind", ["repeats", "zeros", "cancelling"])
def test_table_of_measurements_is_data(kind):
    rng = np.random.default_rng(0)
    values = {
        "repeats": np.repeat(rng.random((20, 8)), 5, axis=0),
        "zeros": np.r_[rng.normal(0, 0.01, (50, 8)), np.zeros((1, 8))],
        "cancelling": rng.normal(0.1, 0.4, (2000, 1)).round(1),
    }[kind]
    content = pd.DataFrame(values).add_prefix("c").to_csv(index=False).encode()
    assert_array_equal(read(content), values)
