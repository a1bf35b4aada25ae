"""From the head of a CSV file to its layout."""

from __future__ import annotations

import codecs
from dataclasses import replace

from sketchcore.tables import dialect
from sketchcore.tables.cells import ValueParser
from sketchcore.tables.columns import KIND_ROWS
from sketchcore.tables.delimited import CsvLayout, trimmed, without_comments
from sketchcore.tables.options import ReadOptions


def csv_layout(name: str, head: bytes, options: ReadOptions) -> CsvLayout | None:
    """Work out a file's dialect from the whole lines at its head. None means that it is empty."""
    mark = len(codecs.BOM_UTF8) if head.startswith(codecs.BOM_UTF8) else 0
    lines = head[mark:].splitlines(keepends=True)
    skipped = min(options.skip_rows or 0, len(lines))
    if 4 * head[:4096].count(0) > len(head[:4096]):  # As in UTF-16.
        raise UnicodeError
    # Bad bytes matter only in the header and in the columns that are read.
    shown = without_comments(b"".join(lines[skipped:]), options).decode(errors="surrogateescape")
    text = "\n" * skipped + shown
    delimiter = options.delimiter or dialect.find_delimiter(text, options)
    rows = dialect.head_records(text, delimiter, options, KIND_ROWS)
    if not rows:
        if shown.strip(delimiter + '"\r\n\t ;,') or (skipped and len(head) > 1 << 16):
            raise OSError("no row ends near its start")
        return None
    spelling = ValueParser(options, options.decimal, typed=False)
    top, has_header = dialect.find_top(rows, spelling, name)
    body = rows[top + has_header :]
    width = dialect.usual_width(body or rows[top:])
    header = trimmed(rows[top].cells) if has_header else []
    "".join(header).encode()  # Fails on bytes that are not UTF-8.
    if header and header[0].startswith("# "):  # As numpy.savetxt writes a header.
        header[0] = header[0][2:]
    elif header[:1] == ["#"] and len(header) == width + 1:
        del header[0]
    # Rows may be padded with empty cells. Any other difference in width is a fault in the rows.
    padded = all(len(trimmed(row.cells)) <= len(header) for row in body if len(row.cells) == width)
    if has_header and (width < len(header) or not padded):
        width = len(rows[top].cells)
    above = rows[top].last_line if has_header else rows[top - 1].last_line if top else skipped
    decimal = options.decimal or dialect.find_decimal(body, delimiter, name)
    return CsvLayout(
        name=name,
        start=mark + sum(map(len, lines[:above])),
        lines=above,
        newline=b"\r" if lines[0].endswith(b"\r") and lines[-1][-1:] != b"\n" else b"\n",
        delimiter=delimiter,
        spelling=replace(spelling, decimal=decimal),
        header=(*header, *[""] * (width - len(header))),
        head=tuple(row.cells for row in body if len(row.cells) == width),
    )
