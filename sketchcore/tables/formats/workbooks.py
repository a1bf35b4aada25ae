"""Excel and OpenDocument workbooks. A sheet is written as CSV, so that the same rules read it."""

from __future__ import annotations

import csv
import io
import re
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from string import digits
from typing import IO, Any
from xml.etree import ElementTree

from sketchcore.errors import DataError, ReadOption
from sketchcore.tables.blocks import matches
from sketchcore.tables.locations import Location
from sketchcore.tables.options import ReadOptions
from sketchcore.tables.sources import extra
from sketchcore.tables.values import (
    CHOOSE_DECIMAL,
    KIND_ROWS,
    either_mark,
    evident_decimal,
)

_PARTS = {"xl/workbook.xml", "xl/workbook.bin", "content.xml"}
_LISTED = 12
_NOTE_ROWS = 10
_FORMULA = re.compile(rb"[<:]f[ >/]")


def workbook_as_csv(
    location: Location, file: IO[bytes], options: ReadOptions
) -> tuple[str, ReadOptions]:
    """Write the chosen sheet to `file`. Return what messages call it, and how to read it back."""
    name = location.name
    with (
        suppress(zipfile.BadZipFile, NotImplementedError),
        zipfile.ZipFile(location.path) as zipped,
    ):
        if not _PARTS & set(zipped.namelist()):
            raise DataError(
                f"{name} is a zip archive or a sketch file, not a table. Unpack it, or save the "
                "rows as CSV or Parquet."
            )
    calamine = extra("python_calamine", "excel", f"{name} is a workbook")
    try:
        with calamine.CalamineWorkbook.from_path(location.path) as workbook:
            kinds = {sheet.name: sheet.typ for sheet in workbook.sheets_metadata}
            sheets = [each for each in kinds if kinds[each] == calamine.SheetTypeEnum.WorkSheet]
            sheet = _chosen_sheet(workbook, sheets, name, options.sheet)
    except calamine.CalamineError as error:
        raise OSError(str(error)) from error
    name = f'{name}, sheet "{sheet.name}"'
    if cell := _uncalculated_formula(location.path, sheet.name):
        raise DataError(
            f"{name}: {cell} holds a formula that was never calculated. Open the workbook in a "
            "spreadsheet program, recalculate it and save it."
        )
    decimal = options.decimal or _decimal_of_text(sheet, name)
    text = io.TextIOWrapper(file, "utf-8", newline="")  # type: ignore[type-var, unused-ignore]
    writer = csv.writer(text, lineterminator="\r\n")
    for row in _rows(sheet):
        cells = [_written(cell, decimal) for cell in row]
        writer.writerow(cells if any(cells) else ())
    text.detach()
    return name, options.copy_with(delimiter=",", decimal=decimal, quoting=True)


def _rows(sheet: Any) -> Iterator[list[Any]]:
    """Calamine gives the empty rows above the first cell, but cannot walk an empty sheet."""
    return iter(sheet.iter_rows() if sheet.height else ())


def _chosen_sheet(workbook: Any, sheets: list[str], name: str, wanted: str | None) -> Any:
    """Return the named sheet, or the only one that holds more than a short note."""
    load = partial(workbook.get_sheet_by_name, load_merged_cells=False)
    if wanted is not None and (matched := matches(wanted, sheets)):
        return load(matched[0])
    if len(sheets) > 1:
        heads = {each: _first_rows(load(each)) for each in sheets}
        tables = [each for each in sheets if not _is_note(heads[each])]
        sheets = tables or [each for each in sheets if heads[each]] or sheets[:1]
    if wanted is None and len(sheets) == 1:
        return load(sheets[0])
    listed = ", ".join(f'"{each}"' for each in sheets[:_LISTED])
    cause = "several sheets" if wanted is None else f'no sheet "{wanted}"'
    raise DataError(
        f"{name} has {cause}. Choose one of {listed}, as in ",
        ReadOption("sheet", sheets[0] if sheets else None),
        ".",
    )


def _first_rows(sheet: Any) -> list[list[Any]]:
    filled = ([cell for cell in row if cell != ""] for row in _rows(sheet))
    return list(islice(filter(None, filled), _NOTE_ROWS + 1))


def _is_note(rows: list[list[Any]]) -> bool:
    """Return whether a sheet is a title and a few phrases, with no header of several names."""
    is_prose = all(isinstance(row[0], str) and " " in row[0].strip() for row in rows[1:])
    is_titled = not rows or (len(rows[0]) == 1 and sum(len(row) > 1 for row in rows) < 2)
    return len(rows) <= _NOTE_ROWS and is_prose and is_titled


def _uncalculated_formula(path: str, sheet: str) -> str | None:
    """Name a formula in an .xlsx sheet that has no result, or a library's 0 in place of one."""
    with (
        suppress(zipfile.BadZipFile, KeyError, ElementTree.ParseError),
        zipfile.ZipFile(path) as zipped,
    ):
        book = ElementTree.fromstring(zipped.read("xl/workbook.xml"))
        links = ElementTree.fromstring(zipped.read("xl/_rels/workbook.xml.rels"))
        ids = {
            link
            for each in book.iterfind("{*}sheets/*")
            if each.get("name") == sheet
            for key, link in each.items()
            if key.endswith("}id")
        }
        part = {link.get("Id") in ids: link.get("Target", "") for link in links}[True]
        content = zipped.read(part[1:] if part.startswith("/") else f"xl/{part}")
        is_stale = any(
            each.get("fullCalcOnLoad") in ("1", "true") for each in book.iterfind("{*}calcPr")
        )
        zeros: dict[str, str | None] = {}  # A column's first formula, if all of them give 0.
        for _, cell in (
            ElementTree.iterparse(io.BytesIO(content)) if _FORMULA.search(content) else ()
        ):
            if cell.tag.endswith("}c") and cell.find("{*}f") is not None:
                place, result = cell.get("r", "a cell"), cell.findtext("{*}v")
                if not result and cell.get("t") != "str":
                    return place
                column = place.rstrip(digits)
                zeros[column] = zeros.get(column, place) if is_stale and result == "0" else None
            elif cell.tag.endswith("}row"):
                cell.clear()
        return next(filter(None, zeros.values()), None)
    return None


def _decimal_of_text(sheet: Any, name: str) -> str:
    """Return the decimal mark of the numbers that are stored as text. True ones have none."""

    def texts() -> Iterator[tuple[int, str]]:
        for line, row in enumerate(_rows(sheet), 1):
            yield from ((line, cell) for cell in row if isinstance(cell, str) and "," in cell)

    if decimal := evident_decimal(cell for _, cell in islice(texts(), 10 * KIND_ROWS)):
        return decimal
    for line, cell in texts():
        if either_mark(cell):
            raise DataError(
                f'{name}, line {line:,}: "{cell}" can be read in two ways. ', *CHOOSE_DECIMAL
            )
    return "."


def _written(cell: object, decimal: str) -> str:
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0").replace(".", decimal)
    return str(cell)
