"""The one place from which the service reads tables by name."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from fastapi import HTTPException

from sketchcore.errors import DataError, SketchError
from sketchcore.tables import ReadOptions, Table, open_table


class DataRoot:
    def __init__(self, root: str | None) -> None:
        self._is_remote = bool(root and root.startswith("s3://"))
        if root and not self._is_remote:
            if not Path(root).is_dir():
                raise SketchError(f"The data root {root} is not a folder or an s3:// URL.")
            root = os.path.realpath(root)
        self._prefix = root.rstrip("/") + "/" if root else None

    def open(self, source: str, read: ReadOptions) -> Table:
        """Open a file, folder or glob, named from the root or in full."""
        if self._prefix is None:
            raise HTTPException(403, "This service reads no files. Start it with --data-root.")
        relative = source.removeprefix(self._prefix)
        if relative.startswith("/") or "://" in relative or ".." in relative.split("/"):
            raise _outside()
        with self.relative_errors():
            return open_table(self._prefix + relative, read, vet=self._vet)

    def shorten(self, message: str) -> str:
        """Name files in a message as the user does, from the root."""
        return (
            message.replace(self._prefix, "") if self._prefix and self._prefix != "/" else message
        )

    @contextmanager
    def relative_errors(self) -> Iterator[None]:
        try:
            yield
        except DataError as error:
            parts = (self.shorten(part) if isinstance(part, str) else part for part in error.args)
            raise DataError(*parts) from error

    def _vet(self, path: str) -> None:
        real = path if self._is_remote else os.path.realpath(path)
        if self._prefix is None or not f"{real}/".startswith(self._prefix):
            raise _outside()


def _outside() -> HTTPException:
    return HTTPException(
        403, "The source leads outside the data root. Name a file, folder or glob under it."
    )
