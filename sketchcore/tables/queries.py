"""Rows that come from running something: a lazy frame, a dataset, a cursor, or SQL on a database.

Each is one stream of Arrow batches, run from its start to its end.
"""

from __future__ import annotations

import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from sketchcore.errors import DataError, ReadOption, SketchError
from sketchcore.tables.blocks import array_of, block_rows
from sketchcore.tables.formats.files import DATABASES
from sketchcore.tables.sources import Source, extra, frame_sources
from sketchcore.tables.values import ValueParser

CURSOR = "the cursor"

_BATCH_ROWS = 1 << 15
_POSTGRESQL = re.compile(r"postgres(ql)?(\+\w+)?://", re.I)
_OTHER_DATABASE = re.compile(
    r"(jdbc:|(mysql|mariadb|mssql|sqlserver|oracle|redshift|snowflake|clickhouse|trino|mongodb"
    r"|sqlite|duckdb)(\+\w+)?://)|([^/]*[\s;])?(password|pwd)\s*=",
    re.I,
)
_CASTS = {"money": "::numeric", "_money": "::numeric[]", "oid": "::int8", "record": "::text"}
_LOGIN = re.compile(r"[^:/@?]*(?::((?:[^/@?%]|%[0-9a-f]{2})*))?@", re.I)


@dataclass(frozen=True)
class DatabaseQuery:
    """What messages call a query, how to run it, and the `secrets` that they must not show."""

    name: str
    run: Callable[[], Iterable[Any]]
    secrets: tuple[str, ...] = ()

    def sources(self, parser: ValueParser) -> Iterator[Source]:
        """Run it, and yield its rows. A library's failure, of whatever type, is a `DataError`."""
        is_empty, cause = True, None
        try:
            for source in frame_sources(self.name, self.run(), parser):
                is_empty = False
                yield source
        except SketchError:
            raise
        except Exception as error:
            cause = str(error)
        if cause is not None:  # Raised out here, so that it has no context that shows a password.
            for secret in sorted(filter(None, self.secrets), key=len, reverse=True):
                cause = cause.replace(secret, "***")
            cause = " ".join(cause.split())[:300].rstrip(".")
            raise DataError(f"Cannot read {self.name}: {cause}.")
        if is_empty:
            raise DataError(
                f"{self.name} has no rows. If they have been read already, as for a spec, run the "
                "query again."
            )


def is_a(value: object, module: str, kind: str) -> bool:
    """Test for a class without importing its module."""
    return isinstance(value, getattr(sys.modules.get(module), kind, ()))


def query_of(source: Any) -> DatabaseQuery | None:
    """Return the query that a library's object stands for, if it is of a kind that is known."""
    if is_a(source, "polars", "LazyFrame"):
        return DatabaseQuery(
            "the LazyFrame", lambda: source.collect_batches(chunk_size=_BATCH_ROWS)
        )
    if is_a(source, "duckdb", "DuckDBPyRelation"):
        return DatabaseQuery("the DuckDB relation", lambda: source.to_arrow_reader(_BATCH_ROWS))
    if is_a(source, "pyarrow.dataset", "Dataset"):
        return DatabaseQuery("the dataset", lambda: _dataset_batches(source))
    if is_a(source, "pyarrow.dataset", "Scanner"):
        return DatabaseQuery("the dataset", source.to_batches)
    if is_a(source, "adbc_driver_manager.dbapi", "Cursor"):
        return DatabaseQuery(CURSOR, lambda: _adbc_batches(source))
    if callable(getattr(type(source), "fetchmany", None)) and hasattr(source, "description"):
        return DatabaseQuery(CURSOR, lambda: _cursor_batches(source))
    return None


def _dataset_batches(dataset: Any) -> Iterable[pa.RecordBatch]:
    from pyarrow.dataset import ParquetFileFormat, ParquetFragmentScanOptions

    options = None
    if isinstance(getattr(dataset, "format", None), ParquetFileFormat):
        options = dataset.format.default_fragment_scan_options
        # By default it would buffer a whole file.
        if not getattr(options, "parquet_decryption_config", None):
            options = ParquetFragmentScanOptions(pre_buffer=False, use_buffered_stream=True)
    return dataset.to_batches(  # type: ignore[no-any-return]
        batch_size=_BATCH_ROWS,
        batch_readahead=1,
        fragment_readahead=1,
        fragment_scan_options=options,
        use_threads=False,
    )


def _adbc_batches(cursor: Any) -> Iterator[pa.RecordBatch]:
    if cursor.rownumber:  # The rest of the batch that it has begun is out of reach.
        raise DataError("Rows have been fetched from the cursor already. Execute it again.")
    reader = cursor.fetch_record_batch()
    for column in reader.schema:
        if "numeric" in (cast := _postgresql_cast(column)):
            raise DataError(
                f'The cursor gives the money in "{column.name}" with no decimal point. '
                f'Select it as "{column.name}"{cast}.'
            )
    yield from reader


def _postgresql_cast(column: pa.Field) -> str:
    """Return the cast that a column needs, where ADBC would give PostgreSQL's own encoding."""
    own_type = (column.metadata or {}).get(b"POSTGRESQL:type", b"").decode()
    is_encoded = isinstance(column.type, pa.OpaqueType) and column.type.storage_type == pa.binary()
    return _CASTS.get(own_type, "::text" if is_encoded else "")


def _cursor_batches(cursor: Any) -> Iterator[pa.Table]:
    # A server-side cursor may have no description until its first fetch.
    while rows := cursor.fetchmany(block_rows(8 * len(cursor.description or range(64)))):
        names = [str(column[0]) for column in cursor.description]
        if isinstance(rows[0], Mapping):
            names, rows = list(rows[0]), [tuple(row.values()) for row in rows]
        yield pa.table([array_of(values) for values in zip(*rows, strict=True)], names=names)


def database_query(path: str, sql: str | None) -> DatabaseQuery | None:
    """Return the query on a database's URL or file, or None if this is neither."""
    if _OTHER_DATABASE.match(path):
        raise DataError(
            "This kind of database address is not read. Give a postgresql:// URL, or the path of a "
            "SQLite or DuckDB file; in Python, a cursor of any database will do."
        )
    is_postgresql = bool(_POSTGRESQL.match(path))
    kind = "PostgreSQL" if is_postgresql else _database_kind(path)
    if kind is None:
        return None
    # No part of a URL is shown, since a mistyped one may have its password anywhere.
    name = "the PostgreSQL database" if is_postgresql else path
    if sql is None:
        what = "A database's URL" if is_postgresql else f"{name} is a {kind} database, and"
        raise DataError(f"{what} needs a query. Give one with ", ReadOption("sql"), ".")
    if is_postgresql:
        url = _POSTGRESQL.sub("postgresql://", path, count=1)
        return DatabaseQuery(name, lambda: _postgresql(url, sql), _passwords(url))
    batches = _sqlite if kind == "SQLite" else _duckdb
    return DatabaseQuery(name, lambda: batches(Path(path).expanduser(), sql))


def _database_kind(path: str) -> str | None:
    try:
        if not (file := Path(path).expanduser()).is_file():
            return None
        with file.open("rb") as opened:
            head = opened.read(16)
    except (OSError, ValueError, RuntimeError):
        return None
    return next((kind for kind, mark in DATABASES.items() if re.match(mark, head)), None)


def _passwords(url: str) -> tuple[str, ...]:
    """Return a URL's passwords. Refuse one that libpq would cut up and quote in pieces."""
    rest = url.removeprefix("postgresql://")
    login = _LOGIN.match(rest)
    rest = rest[login.end() :] if login else rest
    settings = [each.partition("=") for each in rest.partition("?")[2].split("&") if each]
    if "@" in rest or any(not sign or "=" in value for _, sign, value in settings):
        raise DataError(
            "The PostgreSQL URL has a character such as @, /, ? or % where it cannot be. "
            "Percent-encode it, or give the password in the variable PGPASSWORD."
        )
    written = [value for key, _, value in settings if "password" in key.lower()]
    written += [login[1] or ""] if login else []
    return (*written, *map(unquote, written))


def _postgresql(url: str, sql: str) -> Iterator[pa.RecordBatch]:
    from sqlglot import tokenize

    driver = extra("adbc_driver_postgresql.dbapi", "postgresql", "This is a PostgreSQL database")
    with driver.connect(url) as connection, connection.cursor() as cursor:
        cursor.execute("SET TRANSACTION READ ONLY")  # A query may be run twice.
        # The driver puts the query in brackets, where a closing ; or comment would not do.
        words = [each for each in tokenize(sql, "postgres") if each.token_type.name != "SEMICOLON"]
        sql = sql[: words[-1].end + 1] if words else sql
        columns = cursor.adbc_execute_schema(sql)
        if any(casts := [_postgresql_cast(column) for column in columns]):
            names = ['"' + name.replace('"', '""') + '"' for name in columns.names]
            # As text, an address would gain a /32 that PostgreSQL does not print.
            values = (
                f"nullif(concat(c{at}), '')" if cast == "::text" else f"c{at}{cast}"
                for at, cast in enumerate(casts)
            )
            selected = ", ".join(map("{} AS {}".format, values, names))
            aliases = ", ".join(f"c{at}" for at in range(len(names)))
            sql = f"SELECT {selected} FROM ({sql}) AS result({aliases})"
        cursor.execute(sql)
        yield from cursor.fetch_record_batch()


def _sqlite(path: Path, sql: str) -> Iterator[pa.Table]:
    import sqlite3

    uri = f"{path.absolute().as_uri()}?mode=ro"
    with closing(sqlite3.connect(uri, uri=True, check_same_thread=False)) as connection:
        yield from _cursor_batches(connection.execute(sql))


def _duckdb(path: Path, sql: str) -> Iterator[pa.RecordBatch]:
    import duckdb

    # Left alone, DuckDB caches what it has read until it holds most of the machine's memory.
    settings: dict[str, Any] = {"autoinstall_known_extensions": False, "memory_limit": "512MB"}
    with closing(duckdb.connect(str(path), read_only=True, config=settings)) as connection:
        yield from connection.sql(sql).to_arrow_reader(_BATCH_ROWS)
