"""Excel and OpenDocument workbooks. A sheet is written as CSV, so that the same rules read it."""

from __future__ import annotations

import csv
import io
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import IO, Any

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
    looks_numeric,
)

_PARTS = {"xl/workbook.xml", "xl/workbook.bin", "content.xml"}
_LISTED = 12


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
            shown = [
                sheet.name
                for sheet in workbook.sheets_metadata
                if sheet.typ == calamine.SheetTypeEnum.WorkSheet
                and sheet.visible == calamine.SheetVisibleEnum.Visible
            ]
            sheet = _chosen_sheet(workbook, shown, name, options.sheet)
    except calamine.CalamineError as error:
        raise OSError(str(error)) from error
    name = f'{name}, sheet "{sheet.name}"'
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


def _chosen_sheet(workbook: Any, shown: list[str], name: str, wanted: str | None) -> Any:
    """Return the named sheet, or the only one that holds numbers. The others are notes."""
    if wanted is not None and (matched := matches(wanted, workbook.sheet_names)):
        return workbook.get_sheet_by_name(matched[0])
    if len(shown) > 1:
        shown = [each for each in shown if _has_numbers(workbook.get_sheet_by_name(each))] or shown
    if wanted is None and len(shown) == 1:
        return workbook.get_sheet_by_name(shown[0])
    sheets = shown or workbook.sheet_names
    listed = ", ".join(f'"{each}"' for each in sheets[:_LISTED])
    cause = "several sheets" if wanted is None else f'no sheet "{wanted}"'
    raise DataError(
        f"{name} has {cause}. Choose one of {listed}, as in ",
        ReadOption("sheet", sheets[0] if sheets else None),
        ".",
    )


def _has_numbers(sheet: Any) -> bool:
    rows = islice(_rows(sheet), KIND_ROWS)
    return sum(any(looks_numeric(str(cell)) for cell in row) for row in rows) > 1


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
