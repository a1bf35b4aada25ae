"""How to read a source, for the cases that its content does not settle."""

import codecs
from typing import Literal

import numpy as np
from pydantic import ConfigDict, Field, field_validator

from sketchcore.records import Record, as_list

Format = Literal["csv", "parquet", "json", "arrow", "npy"]

_FORMAT_ALIASES = {"jsonl": "json", "ndjson": "json", "tsv": "csv", "feather": "arrow"}
_DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}


class ReadOptions(Record):
    """Options for reading a table. What is left unset is worked out from each file's head.

    Parameters
    ----------
    format : {"csv", "parquet", "json", "arrow", "npy"}, optional
        The file format. JSON may be one row a line, or an array.
    delimiter : str, optional
        The CSV field separator: one character, "tab" or "space".
    decimal : {".", ","}, optional
        The decimal mark in text. The other mark may group thousands.
    encoding : str, default "utf-8"
        The text encoding, such as "cp1252" or "utf-16".
    na : str or number, or a collection of them
        Further values that mean missing. A number matches by value, in every format.
    not_na : str or number, or a collection of them
        Values such as NA or -999 that look like markers of a missing value, and are real.
    usual_na : bool, default True
        Whether NA, N/A, null and the like in text are missing.
    header : bool, optional
        Whether a CSV file has a row of column names.
    skip_rows : int, optional
        The lines to skip at the top of a CSV file, at most 10,000.
    comment : str, optional
        CSV lines that start with this are ignored.
    quoting : bool, default True
        Whether double quotes enclose CSV fields.
    text : str or a collection of str
        Columns that are text, whatever they look like.
    time_format : str, optional
        How a time column is written: "day-first", "month-first", a `strptime` pattern, a unit
        since 1970 ("s", "ms", "us" or "ns"), or "excel".
    malformed : {"error", "missing"}, default "error"
        What a cell that is no number, or a row of the wrong width, becomes.
    totals : {"error", "skip", "keep"}, default "error"
        What to do with rows that look like totals, averages or notes, in a CSV file or a workbook.
    whole_lines : bool, default False
        Leave out, with a warning, a last line of CSV or JSON Lines that has no line end.
    sheet : str, optional
        A workbook's sheet, by name.
    version : int or str, optional
        A Delta table's version, or an Iceberg table's snapshot id. By default, the current one.
    sql : str, optional
        The query to run on a ``postgresql://`` URL, or on a SQLite or DuckDB file.

    Raises
    ------
    ValueError
        If an option is unknown, or has a value that it cannot take.

    Examples
    --------
    >>> content = b"x;y\\n1,5;2\\n?;3\\n2,5;4\\n"
    >>> spec = sc.Spec.from_ranges({"x": (0, 5), "y": (0, 5)})
    >>> total = sc.sketch(content, spec, read=sc.ReadOptions(na="?"))
    >>> total.count, total.missing
    (3, {'x': 1})
    """

    model_config = ConfigDict(coerce_numbers_to_str=True)

    format: Format | None = Field(
        default=None, description="File format; json is lines or an array."
    )
    delimiter: str | None = Field(
        default=None, description="CSV field separator: a character, or 'tab'."
    )
    decimal: Literal[".", ","] | None = Field(
        default=None, description="Decimal mark in text; the other mark may group thousands."
    )
    encoding: str = Field(default="utf-8", description="Text encoding, such as cp1252 or utf-16.")
    na: tuple[str, ...] = Field(
        default=(), description="A value that means missing, such as ? or -200."
    )
    not_na: tuple[str, ...] = Field(
        default=(), description="A value that looks like a marker, such as NA or -999, and is real."
    )
    usual_na: bool = Field(
        default=True, description="Read NA, N/A, null and the like in text as missing."
    )
    header: bool | None = Field(
        default=None, description="Whether a CSV file has a row of column names."
    )
    skip_rows: int | None = Field(
        default=None, ge=0, le=10_000, description="Lines to skip at the top of a CSV file."
    )
    comment: str | None = Field(
        default=None,
        min_length=1,
        description="Ignore CSV lines that start with this, such as #.",
    )
    quoting: bool = Field(default=True, description='Whether " encloses CSV fields.')
    text: tuple[str, ...] = Field(
        default=(), description="A column that is text, whatever it looks like."
    )
    time_format: str | None = Field(
        default=None,
        description="How a time column is written: day-first, month-first, a pattern such as "
        "%d/%m/%Y, a unit since 1970 (s, ms, us, ns), or excel.",
    )
    malformed: Literal["error", "missing"] = Field(
        default="error",
        description="What a cell that is no number, or a row of the wrong width, becomes.",
    )
    totals: Literal["error", "skip", "keep"] = Field(
        default="error",
        description="What to do with rows that look like totals, averages or notes.",
    )
    whole_lines: bool = Field(
        default=False, description="Leave out a last line with no line end, as still being written."
    )
    sheet: str | None = Field(default=None, description="A workbook's sheet, by name.")
    # Text, because a snapshot id has more digits than JavaScript's numbers.
    version: str | None = Field(
        default=None,
        pattern=r"^-?[0-9]{1,19}$",
        description="A Delta table's version, or an Iceberg table's snapshot id.",
    )
    sql: str | None = Field(
        default=None,
        description="A query for a postgresql:// URL, or a SQLite or DuckDB file. "
        "The service runs none.",
    )

    def lasting(self) -> "ReadOptions | None":
        """Return the options that say how a table is written, and so hold for its later files."""
        of_one_source = {"format", "text", "whole_lines", "version", "sql"}
        options = self.model_dump(exclude_defaults=True, exclude=of_one_source)
        return ReadOptions(**options) if options else None

    def over(self, remembered: "ReadOptions | None") -> "ReadOptions":
        """Return these options, with remembered ones wherever these are not given."""
        if remembered is None:
            return self
        options = remembered.model_dump(exclude_defaults=True) | self.model_dump(exclude_unset=True)
        na = [each for each in remembered.na if each not in self.not_na]
        not_na = [each for each in remembered.not_na if each not in self.na]
        markers = {"na": [*na, *self.na], "not_na": [*not_na, *self.not_na]}
        options |= {name: [*dict.fromkeys(values)] for name, values in markers.items()}
        return ReadOptions(**options)

    @field_validator("format", mode="before")
    @classmethod
    def _spell_format(cls, value: object) -> object:
        return _FORMAT_ALIASES.get(value, value) if isinstance(value, str) else value

    @field_validator("na", "not_na", "text", mode="before")
    @classmethod
    def _allow_one(cls, value: object) -> object:
        if value is None:
            return ()
        return as_list(value.item() if isinstance(value, np.generic) else value)

    @field_validator("delimiter")
    @classmethod
    def _check_delimiter(cls, value: str | None) -> str | None:
        if value is None:
            return None
        value = _DELIMITER_NAMES.get(value, value)
        if len(value) != 1 or not value.isascii() or value in '"\r\n\0':
            raise ValueError("give one ASCII character, such as ';', or 'tab'")
        return value

    @field_validator("encoding")
    @classmethod
    def _check_encoding(cls, value: str) -> str:
        try:
            "a".encode(value)  # Unlike a look-up, this refuses codecs such as zlib.
        except (LookupError, ValueError):
            raise ValueError(f"{value!r} is not a known text encoding") from None
        return codecs.lookup(value).name.removesuffix("-sig")
