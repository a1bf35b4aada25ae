import io
import sys
import zipfile
from datetime import datetime
from xml.sax.saxutils import escape

import numpy as np
import pytest
import xlsxwriter
from numpy.testing import assert_array_equal

from sketchcore import DataError
from tests.tables.reading import assert_sketches_as_parquet, read, read_labels, read_times


def excel(**sheets):
    settings = {"default_date_format": "yyyy-mm-dd hh:mm", "in_memory": True}
    with xlsxwriter.Workbook(content := io.BytesIO(), settings) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for at, row in enumerate(rows):
                sheet.write_row(at, 0, row)
    return content.getvalue()


def open_document(**sheets):
    def cell(value):
        if isinstance(value, str):
            text = f"<text:p>{escape(value)}</text:p>"
            return f'<table:table-cell office:value-type="string">{text}</table:table-cell>'
        return f'<table:table-cell office:value-type="float" office:value="{value}"/>'

    def table(name, rows):
        cells = ("".join(map(cell, row)) or "<table:table-cell/>" for row in rows)
        body = "".join(f"<table:table-row>{row}</table:table-row>" for row in cells)
        return f'<table:table table:name="{name}">{body}</table:table>'

    spaces = " ".join(
        f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"'
        for name in ("office", "table", "text")
    )
    tables = "".join(map(table, sheets, sheets.values()))
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr(
            "content.xml",
            f"<office:document-content {spaces}><office:body><office:spreadsheet>{tables}"
            "</office:spreadsheet></office:body></office:document-content>",
        )
    return content.getvalue()


def rows_of(frame):
    return [list(frame), *frame.to_numpy().tolist()]


@pytest.mark.parametrize("workbook", [excel, open_document])
def test_workbook_with_a_title_and_notes_sketches_as_parquet(tmp_path, frame, workbook):
    content = workbook(
        Notes=[["About"], ["Made by Ann"], ["Made in", 2024]],
        Sales=[["Sales"], [], *rows_of(frame)],
    )
    (tmp_path / "book").write_bytes(content)
    assert_sketches_as_parquet(lambda: tmp_path / "book", frame)
    assert_sketches_as_parquet(lambda: content, frame, sheet="sales")


@pytest.mark.parametrize("workbook", [excel, open_document])
def test_totals_are_refused_on_the_sheets_own_row(frame, numbers, workbook):
    content = workbook(Sales=[[], [], *rows_of(frame), ["", *numbers.sum(axis=0).tolist()]])
    with pytest.raises(DataError, match='sheet "Sales", line 304 looks like a row of totals'):
        read(content)
    assert_array_equal(read(content, totals="skip"), numbers)


@pytest.mark.parametrize("sheet", [None, "March"])
def test_one_of_several_tables_is_chosen_by_name(sheet):
    content = excel(Empty=[], Jan=[["a"], [1], [2]], Feb=[["a"], [3], [4]])
    with pytest.raises(DataError, match='"Jan", "Feb"') as caught:
        read(content, sheet=sheet)
    assert read(content, sheet=caught.value.advice[0].value).tolist() == [[1], [2]]
    assert read(content, sheet="Feb").tolist() == [[3], [4]]


def test_cells_keep_their_meaning():
    content = excel(
        S=[
            ["t", "x", "code"],
            [datetime(2024, 3, 1, 18, 30), 1.234, "007"],
            [datetime(2024, 3, 2), "2,5", 8],
            [None, True, 'a,"b"'],
        ]
    )
    assert read(content, ["x"]).ravel().tolist() == [1.234, 2.5, 1]
    assert read_labels(content, "code") == ["007", "8", 'a,"b"']
    assert read_times(content, "t", malformed="missing") == [
        "2024-03-01 18:30:00",
        "2024-03-02 00:00:00",
        None,
    ]


def test_text_that_could_be_either_number_is_not_guessed():
    content = excel(S=[["x"], [0.5], ["1,234"]])
    with pytest.raises(DataError, match=r"line 3.*two ways"):
        read(content)
    assert [read(content, decimal=mark).sum() for mark in ".,"] == [1234.5, 1.734]


def test_workbooks_lock_file_is_no_data(tmp_path):
    (tmp_path / "t.xlsx").write_bytes(excel(S=[["a"], [1]]))
    (tmp_path / "~$t.xlsx").write_bytes(b"lock")
    assert read(tmp_path).tolist() == [[1]]


@pytest.mark.parametrize("workbook", [excel, open_document])
def test_summary_is_not_chosen_over_a_sheet_of_text(workbook):
    content = workbook(Summary=[["n", 100], ["share", 0.5]], Answers=[["a"], *[["yes"]] * 100])
    with pytest.raises(DataError, match=r'several sheets\. Choose one of "Summary", "Answers"'):
        read(content)
    assert read_labels(content, "a", sheet="Answers") == ["yes"] * 100


def test_remembered_sheet_does_not_trouble_a_csv_file():
    assert read(b"a\n1\n", sheet="March").tolist() == [[1]]


@pytest.mark.parametrize("results", [(0, 0), ("", ""), (0, 4)])
def test_formula_gives_its_saved_result_and_is_refused_with_none(results):
    with xlsxwriter.Workbook(content := io.BytesIO()) as book:
        book.add_worksheet("Empty")
        sheet = book.add_worksheet("S")
        sheet.write_row(0, 0, ["a", "twice"])
        for row, result in enumerate(results, 2):
            sheet.write(f"A{row}", 2 * row - 4)
            sheet.write_formula(f"B{row}", f"=2*A{row}", value=result)
    if any(results):
        assert read(content.getvalue()).tolist() == [[0, 0], [2, 4]]
    else:
        with pytest.raises(DataError, match='"S": B2 holds a formula that was never calculated'):
            read(content.getvalue())


def test_damaged_workbook_fails_by_name(frame):
    content = excel(S=rows_of(frame))
    noise = np.random.default_rng(0).bytes(50)
    for damaged in (content[:-100], content[:3000] + noise + content[3050:]):
        with pytest.raises(DataError, match="Cannot read the data"):
            read(damaged)


def test_absent_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "python_calamine", None)
    with pytest.raises(DataError, match=r"sketchcore\[excel\]"):
        read(excel(S=[["a"], [1]]))
