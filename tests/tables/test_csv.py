import bz2
import csv
import gzip
import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from sketchcore import DataError
from sketchcore.tables import ColumnSelection, ReadOptions, open_table
from tests.tables.reading import read, read_in_partitions, read_labels

NAMES = ["unit price", "items", "share"]


def text(frame, **how):
    return frame.to_csv(index=False, **how)


def grouped(frame, marks):
    swap = str.maketrans(",.", marks)
    return frame.assign(**{n: frame[n].map(lambda x: f"{x:,}".translate(swap)) for n in NAMES})


SAVED = {
    "plain": text,
    "semicolons": lambda f: text(f, sep=";"),
    "tabs": lambda f: text(f, sep="\t"),
    "bars": lambda f: text(f, sep="|"),
    "decimal commas": lambda f: text(f, sep=";", decimal=","),
    "quoted decimal commas": lambda f: text(f, decimal=","),
    "thousands": lambda f: text(grouped(f, ",.")),
    "German thousands": lambda f: text(grouped(f, ".,"), sep=";"),
    "French thousands": lambda f: text(grouped(f, "\u202f,"), sep=";"),
    "dollars": lambda f: text(f.assign(share="$" + f.share.astype(str))),
    "byte-order mark": lambda f: "\ufeff" + text(f),
    "CRLF": lambda f: text(f, lineterminator="\r\n"),
    "CR": lambda f: text(f, lineterminator="\r"),
    "no last line break": lambda f: text(f).rstrip(),
    "blank lines": lambda f: "\n\n" + text(f).replace("\n", "\n\n", 40) + "  \n\n",
    "title": lambda f: "Sales, by city\nExported 2024-01-01\n\n" + text(f),
    "padded title": lambda f: "Sales,,,\nRows:,300,,\n,,,\n" + text(f),
    "Excel's sep line": lambda f: "sep=;\n" + text(f, sep=";"),
    "all quoted": lambda f: text(f, quoting=csv.QUOTE_ALL),
    "spaces after commas": lambda f: text(f).replace(",", ", "),
    "other letter case": lambda f: text(f.rename(columns=lambda n: f" {n.title()} ")),
    "underscores": lambda f: text(f.rename(columns={"unit price": "UNIT_PRICE"})),
    "row index": lambda f: f.to_csv(),
    "trailing delimiters": lambda f: text(f, lineterminator=",\n"),
    "trailing delimiters in rows only": lambda f: text(f, lineterminator=",\n").replace(
        ",\n", "\n", 1
    ),
    "quoted line breaks": lambda f: text(f.assign(city=f.city + '\n1,2,"3"\n')),
    "inch marks": lambda f: text(f.assign(city='5" pipe'), quoting=csv.QUOTE_NONE, quotechar="~"),
    "sixty notes": lambda f: "# a note\n" * 30 + "# by A, B, C, D\n" + "#\n" * 29 + text(f),
    "notes that all hold commas": lambda f: "# site, 59.9, 10.7\n" * 250 + text(f),
    "note as wide as the table": lambda f: "# by A, B, C, D\n" + text(f),
    "group names above": lambda f: "Place,Sales,Sales,Sales\n" + text(f),
    "two files joined": lambda f: text(f[:100]) + text(f[100:]),
}


@pytest.mark.parametrize("way", SAVED)
def test_table_reads_the_same_however_it_was_saved(tmp_path, frame, numbers, way):
    path = tmp_path / "table.csv"
    path.write_bytes(SAVED[way](frame).encode())
    assert_array_equal(read(path), numbers)
    in_ranges, partitions = read_in_partitions(path, NAMES, 700)
    assert partitions > 5
    assert_array_equal(in_ranges, numbers)


@pytest.mark.parametrize("squeeze", [gzip.compress, bz2.compress])
def test_compression_is_known_by_content(tmp_path, frame, numbers, squeeze):
    (tmp_path / "table").write_bytes(squeeze(text(frame).encode()))
    assert_array_equal(read(tmp_path / "table"), numbers)


def test_truncated_gzip_fails_by_name(tmp_path, frame):
    (tmp_path / "cut.csv.gz").write_bytes(gzip.compress(text(frame).encode())[:-200])
    with pytest.raises(DataError, match=r"cut\.csv\.gz"):
        read(tmp_path / "cut.csv.gz")


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_other_encoding_needs_its_option(frame, encoding):
    content = text(frame).encode(encoding)
    with pytest.raises(DataError, match=f'encoding="{encoding}"'):
        read_labels(content, "city")
    assert read_labels(content, "city", encoding=encoding) == list(frame.city)


@pytest.mark.parametrize("how", [{}, {"sep": " "}, {"sep": ";", "decimal": ","}])
def test_first_row_of_numbers_is_not_lost_as_a_header(frame, numbers, how):
    content = text(frame[NAMES], header=False, **how).encode()
    assert list(open_table(content).columns) == ["x0", "x1", "x2"]
    assert_array_equal(read(content), numbers)


def test_first_row_with_a_label_or_a_gap_is_not_lost_as_a_header():
    assert_array_equal(read(b"5.1,3,setosa\n4.9,3,setosa\n"), [[5.1, 3], [4.9, 3]])
    assert_array_equal(read(b"1.5,,\n1,2,3\n4,5,6\n")[:, 0], [1.5, 1, 4])
    assert len(read(b",,,1.5\nNA,NA,NA,NA\n1,2,3,4\n4,5,6,7\n")) == 4


@pytest.mark.parametrize("delimiter", " ,")
def test_numpy_text_file_keeps_its_names(numbers, delimiter):
    np.savetxt(out := io.BytesIO(), numbers, delimiter=delimiter, header=delimiter.join("abc"))
    assert_array_equal(read(out.getvalue(), "abc"), numbers)


def test_numbered_header_from_pandas_is_a_header(numbers):
    assert_array_equal(read(text(pd.DataFrame(numbers)).encode()), numbers)
    with pytest.raises(DataError, match="header=False"):
        read(b"0,1,2\n3,4,5\n")


def test_rows_wider_than_the_header_are_not_shifted():
    with pytest.raises(DataError, match="line 2 has 3 field"):
        read(b"a,b\n1,2,3\n4,5,6\n", ["a"])


def test_missing_values_have_many_spellings():
    cells = ["", "NA", "n/a", "NULL", "nan", "#N/A", "None", " NA ", "-200", "-200.0"]
    content = "a,b\n" + "".join(f"1,{cell}\n" for cell in ["7", *cells])
    assert_array_equal(read(content.encode(), na=["-200"])[:, 1], [7] + [np.nan] * len(cells))


@pytest.mark.parametrize("label", ["x", '"x"'])
@pytest.mark.parametrize("empty", [";;;;", ";;", '"";"";"";"";""', " ; ; ; ; ", "", "  "])
def test_empty_spreadsheet_rows_are_not_rows(empty, label):
    content = f"n;a;b;;\n{label};1,5;2;;\n{empty}\n;NA;;;\ny;;;;\n{empty}\n{empty}".encode()
    assert_array_equal(read(content), [[1.5, 2], [np.nan, np.nan], [np.nan, np.nan]])
    assert read_labels(content, "n") == ["x", None, "y"]


def test_gap_in_a_table_of_one_column_is_a_row():
    content = pd.DataFrame({"a": [1, None, 3]}).to_csv(index=False) + "\n \n"
    assert_array_equal(read(content.encode()).ravel(), [1, np.nan, 3])


@pytest.mark.parametrize("share", [0.01, 0.95])
def test_rows_that_omit_empty_last_fields_read_as_in_pandas(tmp_path, frame, share):
    gaps = np.random.default_rng(0).random(len(frame)) < share
    frame = frame.assign(share=frame.share.mask(gaps))
    frame["items"] = frame["items"].mask(gaps & (frame.index % 3 == 0) & (share > 0.5))
    lines = [line.rstrip(",") for line in text(frame).splitlines()]
    (path := tmp_path / "t.csv").write_text("\n".join(lines))
    assert_array_equal(read(path), pd.read_csv(path)[NAMES])
    assert_array_equal(read_in_partitions(path, NAMES, 700)[0], frame[NAMES])


@pytest.mark.parametrize(
    "line", ["{:>8} {:>10} {:>7}", " {:<9}{:<11}{:<8}", "{}  {}\t{}", "{:8}   {:10}\t\t{:7}"]
)
@pytest.mark.parametrize("label", ["", "  cp", '\t"ford torino"'])
def test_columns_aligned_with_spaces_need_no_header(numbers, line, label):
    content = "".join(line.format(*row) + label + "\n" for row in numbers.tolist()).encode()
    assert_array_equal(read(content), numbers)
    assert_array_equal(read(content, delimiter="space", header=False), numbers)


@pytest.mark.parametrize("cell", ["{} Jan 2024", "Item {}", "{} Main Street"])
def test_one_column_of_phrases_is_not_split_at_its_spaces(cell):
    content = "what\n" + "".join(cell.format(day) + "\n" for day in range(1, 20))
    assert list(open_table(content.encode()).columns) == ["what"]


def test_header_repeated_in_a_table_of_text_is_no_row():
    assert read_labels(b"a,b\nx,y\nb,b\na,b\nx,z\n", "b") == ["y", "b", "z"]


def test_stray_word_does_not_make_a_column_text():
    content = b"a,b,zip\n1,2,01234\n3,oops,90210\n5,6,10001\n"
    assert open_table(content).columns == {"a": "number", "b": "number", "zip": "text"}
    assert open_table(content, ReadOptions(text=["B"])).columns["b"] == "text"


def test_late_fraction_is_kept_and_late_word_is_found_on_its_line(tmp_path, monkeypatch):
    monkeypatch.setattr("sketchcore.tables.text.CHUNK_BYTES", 100_000)
    path = tmp_path / "late.csv"
    path.write_text("Title\n\nnote,a\n" + '"two\nlines",1\n\n' * 30_000 + '"two\nlines",1.5\n')
    assert read(path).sum() == 30_001.5
    path.write_text(path.read_text() + '"two\nlines",oops\n')
    for reader in (read, lambda source: read_in_partitions(source, ["a"], 100_000)):
        with pytest.raises(DataError, match=r'late\.csv, line 90,006: column "a" holds "oops"'):
            reader(path)


@settings(max_examples=80, deadline=None, derandomize=True, database=None)
@given(st.lists(st.text(',"\nab ', max_size=12), min_size=1, max_size=40), st.integers(8, 200))
def test_byte_ranges_never_misread_quoted_text(tmp_path_factory, notes, size):
    out = io.StringIO()
    rows = [["id", "note"], *([at, f"a{note}"] for at, note in enumerate(notes))]
    csv.writer(out, lineterminator="\n").writerows(rows)
    path = tmp_path_factory.getbasetemp() / "quoted.csv"
    path.write_text(out.getvalue())
    found, _ = read_in_partitions(path, ["id"], size, delimiter=",")
    assert found.ravel().tolist() == list(range(len(notes)))


def test_labels_are_the_same_as_in_a_typed_table():
    content = b"g,a\n1,0\n1.0,0\n007,0\n True ,0\nNA,0\nNone,0\n"
    assert read_labels(content, "g") == ["1", "1", "007", "true", None, "None"]
    assert read_labels(content, "g", usual_na=False)[4] == "NA"


def test_kept_columns_are_typed_where_nothing_is_lost():
    table = open_table(b"id,code,x\n9007199254740993,007,0.5\n2,8,\n")
    raw = table.first_block(ColumnSelection(raw=("id", "code", "x"))).raw
    assert {name: held.to_pylist() for name, held in raw.items()} == {
        "id": [9007199254740993, 2],
        "code": ["007", "8"],
        "x": [0.5, None],
    }


def test_header_alone_has_columns_and_no_rows():
    assert list(open_table(b"a,b\n").columns) == ["a", "b"]
    assert read(b"a,b", ["a"]).shape == (0, 1)
    with pytest.raises(DataError, match="empty"):
        read(b"\n\n")


def test_repeated_name_is_refused_only_when_asked_for():
    assert_array_equal(read(b"a,a,b\n1,2,3\n", ["b"]), [[3]])
    with pytest.raises(DataError, match='2 columns named like "a"'):
        read(b"a,a,b\n1,2,3\n", ["a"])


MONTHS = "month,sales\n" + "".join(f"2024-{month:02}-01,{month}.5\n" for month in range(1, 13))


@pytest.mark.parametrize("malformed", ["error", "missing"])
@pytest.mark.parametrize(
    "second",
    [
        "\nBy year\nyear,sales\n2023,70\n2024,84\n",
        "By year\nyear,sales\n2023,70\n2024,84\n",
        ",\nBy year,\nmonth,sales\n2023,70\n2024,84\n",
        "\nBy year\n2023,70\n2024,84\n",
        "\nyear,total\n2023,70\n2024,84\n",
        "sales,month\n70,2023\n84,2024\n",
        "\nyear,total,share\n" + "2023,70,0.5\n" * 40,
    ],
)
def test_second_table_is_refused_with_no_option_that_would_pool_it(second, malformed):
    with pytest.raises(DataError, match=r"line 1[45] starts a second table") as caught:
        read((MONTHS + second).encode(), malformed=malformed)
    assert not caught.value.advice


def test_damaged_rows_and_closing_notes_are_no_second_table():
    content = MONTHS + "2025-01\noops,oops\n2025-02-01,2\n\nSource: a survey\n"
    assert np.isnan(read(content.encode(), malformed="missing")).sum() == 3


@pytest.mark.parametrize("units", ["YYYY,km2", "-,%"])
def test_row_of_units_is_left_out(units):
    content = f"Year,Extent\n{units}\n1979,7.05\n1980,7.67\n".encode()
    assert_array_equal(read(content, ["Year", "Extent"]), [[1979, 7.05], [1980, 7.67]])


def test_first_row_with_one_word_for_its_gaps_is_not_taken_for_units():
    content = b"name,a,b\nBob,absent,absent\nAnn,1,2\nEve,3,4\n"
    with pytest.raises(DataError, match='line 2: column "a" holds "absent"'):
        read(content)
    assert len(read(content, na="absent")) == 3


@pytest.mark.parametrize(
    "above", ["", '"Data Source","Indicators",\n\n"Updated","2024-06-28",\n\n']
)
def test_names_and_then_years_are_a_header(above):
    content = above + '"Country Name","2000","2001",\n"Aruba","12","15",\n"Chad","7","",\n'
    assert_array_equal(read(content.encode(), ["2001", "2000"]), [[15, 12], [np.nan, 7]])


def test_names_and_then_dates_are_a_header():
    assert read(b"Country,2020-01-22,2020-01-23\nChad,1,2\nPeru,3,4\n").tolist() == [[1, 2], [3, 4]]


def test_first_row_of_years_above_more_years_is_not_lost():
    with pytest.raises(DataError, match="could be the column names or data"):
        read(b"Ada,1915,1952\nAlan,1912,1954\n")


def test_late_point_between_semicolons_is_not_guessed():
    head = b"a;b\n" + b"1;2\n" * 300
    with pytest.raises(DataError, match=r'line 302: "1\.500" can be read in two ways'):
        read(head + b"1.500;3\n")
    assert read(head + b"1.500;3\n", decimal=",")[-1].tolist() == [1500, 3]
    assert read(head + b"1.500;3.5\n")[-1].tolist() == [1.5, 3.5]


def test_kept_column_that_is_also_read_as_a_number_is_a_number():
    request = ColumnSelection(("a",), raw=("a", "b"))
    (block,) = open_table(b'a,b\n"$1,200.50", 7\n(3.5), 8\n').blocks(request)
    assert [block.raw[name].to_pylist() for name in "ab"] == [[1200.5, -3.5], [7, 8]]
