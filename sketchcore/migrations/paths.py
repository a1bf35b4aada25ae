"""Bringing whatever is at a path up to date."""

from __future__ import annotations

from pathlib import Path


def migrate(path: str) -> str:
    """Convert a store or a pickle in place, and return a sentence on what was done."""
    if Path(path).is_file():
        from sketchcore.migrations.pickles import migrate_pickle

        return migrate_pickle(Path(path))
    from sketchcore.migrations.stores import migrate_store

    migrate_store(path)
    return f"The store {path} is up to date."
