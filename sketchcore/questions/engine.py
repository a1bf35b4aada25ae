"""DuckDB, which evaluates expressions on levels, on the coreset's rows and on an answer's groups.

It only ever sees SQL that was generated from a checked syntax tree, and tables that are in memory.
"""

from __future__ import annotations

import re
import threading
from collections.abc import Mapping
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from sketchcore.errors import TaskError

if TYPE_CHECKING:
    import duckdb

MAX_SECONDS = 10
MAX_MEMORY = "512MB"
_SETTINGS: dict[str, Any] = {
    "enable_external_access": False,
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
    "memory_limit": MAX_MEMORY,
    "temp_directory": "",
    "threads": 1,
}


@lru_cache(maxsize=8)
def _database(zone: str) -> duckdb.DuckDBPyConnection:
    import duckdb  # A query of plain columns never needs it.

    database = duckdb.connect(config=_SETTINGS)
    database.execute("SET GLOBAL TimeZone = ?", [zone])
    return database.execute("SET lock_configuration = true")


def text_of(node: Any) -> str:
    """Return a checked expression as the engine is given it."""
    return f"({node.sql('duckdb', comments=False)})"


def run(sql: str, table: Mapping[str, pa.Array], zone: str, names: Mapping[str, str]) -> pa.Table:
    """Run a query on some columns, as the table t. An error calls them by their `names`."""
    import duckdb

    with _database(zone).cursor() as cursor:
        deadline = threading.Timer(MAX_SECONDS, cursor.interrupt)
        deadline.start()
        try:
            if table:
                cursor.register("t", pa.table(table))
            return cursor.sql(sql).to_arrow_table()
        except (duckdb.InterruptException, duckdb.OutOfMemoryException):
            raise TaskError(
                f"An expression needs over {MAX_SECONDS} seconds or {MAX_MEMORY}. Simplify it."
            ) from None
        except duckdb.Error as error:
            cause = str(error).partition("\n")[0].partition("Error: ")[2][:300].rstrip(".")
            cause = re.sub(r"\b[cka]\d+\b", lambda found: names.get(found[0], found[0]), cause)
            raise TaskError(f"An expression cannot be evaluated: {cause}.") from None
        finally:
            deadline.cancel()
